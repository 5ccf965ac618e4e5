import { z } from 'zod';
import { ConfigurationError } from '../../common/errors.js';
import { callback, milliseconds, objectWith, validate } from '../../common/validate.js';
import { entityName, pathOf, subscriptionName } from '../../connection/entity.js';
import type { MessageDeserializer, ReceivedMessage } from '../../message/message.js';
import {
  conflictIn,
  conflictWithParking,
  processingShape,
  type ProcessingOptions,
} from '../../processing/options.js';
import type { EntityOptions, RuleDeclaration } from '../../topology/declarations.js';
import { entityPropertiesSchema, rulesSchema } from '../../topology/options.js';
import { conflictWithTransactions } from '../../transactions/conflicts.js';
import { namespaceShape, type NamespaceOptions } from '../module/namespace.js';
import { DEFAULT_NAME } from '../module/tokens.js';
import { broadcastSubscriptionName, conflictWithBroadcast } from './broadcast-options.js';

export type UnhandledAction = 'retry' | 'dead-letter' | 'complete';
type UnhandledChooser = (message: ReceivedMessage, pattern: string | undefined) => UnhandledAction;

/** Set these on one endpoint, or at the top level as the default for all endpoints. */
export interface EndpointDefaults extends ProcessingOptions, EntityOptions {
  /** False starts the endpoint paused. Default true. */
  autoStart?: boolean;
  /** What to do with an event that has no handler. Default: `'retry'`, or `'dead-letter'` on a subscription none of whose rules names the pattern. */
  unhandled?: UnhandledAction | UnhandledChooser;
  /** True lets `*` in an event's pattern match one word, and `#` any number. False takes them literally. Unset, they fail the start. */
  wildcards?: boolean;
  /** The queues to which a caller may ask for its replies. Default: names that end in `replies`. */
  allowedReplyQueues?: (string | RegExp)[];
  /** How long a stream of replies may last if its caller cannot be asked whether it still reads. Default 5 minutes. */
  uncheckedStreamMs?: number;
  deserializer?: MessageDeserializer;
  /** Experimental. What a handler gives to `context.send`, its reply and the completion commit together. Default false. */
  transactional?: boolean;
  /** More rules for `provision` to give the subscription, by name. It adds those for the handled patterns by itself. */
  rules?: Record<string, RuleDeclaration>;
}

export interface EndpointOptions extends EndpointDefaults {
  queue?: string;
  topic?: string;
  subscription?: string;
  /** True gives each replica a subscription of its own on `topic`, so that every replica gets every event. Default false. */
  broadcast?: boolean;
}

/** For a single endpoint, set `queue`, or `topic` and `subscription`, at this level. For several, use `endpoints`. */
export interface ServiceBusServerOptions extends NamespaceOptions, EndpointOptions {
  endpoints?: Record<string, EndpointOptions>;
  /** How long `listen` waits for a broker that is unreachable or busy. Default 30 s. */
  startTimeoutMs?: number;
}

const endpointShape = {
  ...processingShape,
  queue: entityName.optional(),
  topic: entityName.optional(),
  subscription: subscriptionName.optional(),
  broadcast: z.boolean().default(false),
  wildcards: z.boolean().optional(),
  autoStart: z.boolean().default(true),
  unhandled: z
    .union(
      [z.enum(['retry', 'dead-letter', 'complete']), callback<UnhandledChooser>()],
      "Expected 'retry', 'dead-letter', 'complete' or a function",
    )
    .optional(),
  allowedReplyQueues: z.array(z.union([entityName, z.instanceof(RegExp)])).default([/replies$/i]),
  uncheckedStreamMs: milliseconds.default(300_000),
  deserializer: objectWith<MessageDeserializer>('deserialize').optional(),
  transactional: z.boolean().default(false),
  entity: entityPropertiesSchema.optional(),
  rules: rulesSchema.optional(),
};

const endpointSchema = z
  .strictObject(endpointShape)
  .refine(
    ({ queue, topic, subscription, broadcast }) =>
      broadcast ||
      (queue === undefined
        ? topic !== undefined && subscription !== undefined
        : topic === undefined && subscription === undefined),
    'Set either "queue", or "topic" and "subscription"',
  )
  .superRefine((settings, context) => {
    const conflict =
      (settings.broadcast ? conflictWithBroadcast(settings) : undefined) ??
      conflictIn(settings) ??
      conflictWithParking(settings) ??
      (settings.transactional ? conflictWithTransactions(settings) : undefined);
    if (conflict) context.addIssue(conflict);
  })
  .transform(({ queue, topic, subscription, ...settings }) => ({
    ...settings,
    address: { entity: (queue ?? topic) as string, subscription, subQueue: settings.subQueue },
  }));

const serverSchema = z.strictObject({
  ...namespaceShape,
  ...endpointShape,
  endpoints: z.record(z.string(), z.looseObject({})).optional(),
  startTimeoutMs: milliseconds.default(30_000),
});

export type EndpointConfig = z.output<typeof endpointSchema> & { name: string };

export interface ServerConfig {
  endpoints: EndpointConfig[];
  startTimeoutMs: number;
}

export function readServerOptions(options: ServiceBusServerOptions): ServerConfig {
  const { startTimeoutMs, queue, topic, subscription } = validate(
    serverSchema,
    options,
    'the Service Bus server',
  );
  const isOwnEndpoint = (queue ?? topic ?? subscription) !== undefined;
  if (isOwnEndpoint && options.endpoints) {
    throw new ConfigurationError('Set either "endpoints", or one "queue" or "topic" at the top level.');
  }

  const defaults = Object.fromEntries(Object.entries(options).filter(([key]) => key in endpointShape));
  const declared = Object.entries<EndpointOptions>(
    isOwnEndpoint ? { [DEFAULT_NAME]: {} } : (options.endpoints ?? {}),
  );
  const endpoints = declared.map(([name, own]) => {
    const merged = { ...defaults, ...defined(own), retry: { ...options.retry, ...defined(own.retry ?? {}) } };
    const config = { ...validate(endpointSchema, merged, `the endpoint "${name}"`), name };
    if (config.broadcast) config.address.subscription = broadcastSubscriptionName(name);
    return config;
  });
  refuseSharedEntities(endpoints);
  return { endpoints, startTimeoutMs };
}

function defined(options: object): object {
  return Object.fromEntries(Object.entries(options).filter(([, value]) => value !== undefined));
}

/** The paths that an endpoint receives from: its entity, and its retry queue if it has one. */
export function pathsOf({ address, retry }: EndpointConfig): string[] {
  return retry.queue === undefined ? [pathOf(address)] : [pathOf(address), retry.queue];
}

/** The same paths in lower case, which is how the broker compares them. */
export function pathsReadBy(endpoint: EndpointConfig): string[] {
  return pathsOf(endpoint).map((path) => path.toLowerCase());
}

function refuseSharedEntities(endpoints: EndpointConfig[]): void {
  const readers = new Map<string, string>();
  for (const endpoint of endpoints) {
    for (const path of pathsReadBy(endpoint)) {
      if (readers.has(path)) {
        throw new ConfigurationError(
          `"${path}" is read twice, by the endpoints "${readers.get(path)}" and "${endpoint.name}", and each would take the other's messages. Give every endpoint and retry queue an entity of its own.`,
        );
      }
      readers.set(path, endpoint.name);
    }
  }
}
