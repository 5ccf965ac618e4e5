import { z } from 'zod';
import { callback, milliseconds } from '../common/validate.js';
import { entityName, type SourceAddress, type SubQueue } from '../connection/entity.js';
import type { ReceiveMode } from '../connection/links.js';
import { rateLimitSchema, type RateLimitOptions } from './rate-limit/options.js';

export interface RetryOptions {
  /** Attempts before the message is dead-lettered. Default 10. */
  maxAttempts?: number;
  /** The first delay; each further one is twice as long. Default 1 s. */
  delayMs?: number;
  /** Default 60 s, or `delayMs` if that is longer. */
  maxDelayMs?: number;
  /** Return false for an error that no retry will mend. */
  shouldRetry?: (error: unknown) => boolean;
  /** A queue that this endpoint alone reads. Retries wait there, unlocked, so they may wait for hours. */
  queue?: string;
  /** Messages, or sessions, that may wait under lock before the endpoint receives fewer new ones. Default 256. */
  maxWaiting?: number;
}

export interface BreakerOptions {
  /** How many messages of one pattern must fail, with no success between, to open it. Default 5. */
  after?: number;
  /** How long it stays open with no success. Default: 15 times all retry delays together, and at most 1 hour. */
  maxHoldMs?: number;
}

export interface ProcessingOptions {
  /** Handlers running at once, without sessions. Default 16. */
  maxConcurrentCalls?: number;
  /** Whether the entity has sessions. Default false. */
  sessions?: boolean;
  /** Sessions handled at once. Default 16. */
  maxConcurrentSessions?: number;
  /** `'park-session'` stops a session at a message that has failed for good, until `resumeSession`. Default `'continue'`. */
  onDeadLetter?: 'continue' | 'park-session';
  /** Messages locked beyond those running. Default `'auto'`. */
  prefetchCount?: number | 'auto';
  /** Spaces out the starts of handlers. False removes a limit that is set for all endpoints. */
  rateLimit?: RateLimitOptions | false;
  retry?: RetryOptions;
  /** Keeps an outage from using up the attempts of healthy messages. False turns it off. */
  breaker?: BreakerOptions | false;
  /** When a handler's signal aborts and it counts as stuck. Default 1 hour. */
  handlerTimeoutMs?: number;
  /** Default `'peekLock'`. With `'receiveAndDelete'` a message whose handler fails is gone. */
  receiveMode?: ReceiveMode;
  subQueue?: SubQueue;
  /** How long shutdown waits for running handlers, in ms. Default 20 s. */
  gracePeriod?: number;
}

// Concurrency and prefetch together must stay well below the 2,048 deliveries that rhea tracks on a link.
const MAX_CONCURRENCY = 1_000;

const retrySchema = z
  .strictObject({
    maxAttempts: z.int().min(1).default(10),
    delayMs: milliseconds.default(1_000),
    maxDelayMs: milliseconds.optional(),
    shouldRetry: callback<(error: unknown) => boolean>().optional(),
    queue: entityName.optional(),
    maxWaiting: z.int().min(0).max(10_000).default(256),
  })
  .refine(({ delayMs, maxDelayMs = delayMs }) => maxDelayMs >= delayMs, 'maxDelayMs is less than delayMs')
  .transform((retry) => ({ ...retry, maxDelayMs: retry.maxDelayMs ?? Math.max(60_000, retry.delayMs) }));

const breakerSchema = z.strictObject({
  after: z.int().min(1).max(10_000).default(5),
  maxHoldMs: milliseconds.optional(),
});

export const processingShape = {
  maxConcurrentCalls: z.int().min(1).max(MAX_CONCURRENCY).default(16),
  sessions: z.boolean().default(false),
  maxConcurrentSessions: z.int().min(1).max(MAX_CONCURRENCY).default(16),
  onDeadLetter: z.enum(['continue', 'park-session']).default('continue'),
  prefetchCount: z
    .union([z.literal('auto'), z.int().min(0).max(500)], "Expected 'auto' or a whole number from 0 to 500")
    .default('auto'),
  rateLimit: rateLimitSchema.default(false),
  retry: retrySchema.prefault({}),
  breaker: z.union([z.literal(false), breakerSchema], 'Expected false or { after, maxHoldMs }').prefault({}),
  handlerTimeoutMs: milliseconds.min(1).default(3_600_000),
  receiveMode: z.enum(['peekLock', 'receiveAndDelete']).default('peekLock'),
  subQueue: z.enum(['deadLetter', 'transferDeadLetter']).optional(),
  gracePeriod: milliseconds.default(20_000),
};

export type ProcessingSettings = z.output<z.ZodObject<typeof processingShape>>;

export type EndpointSettings = ProcessingSettings & {
  address: SourceAddress;
  transactional?: boolean;
  /** The last delivery of a message on which its handlers may run. Only an endpoint that parks sessions has one. */
  lastRunDelivery?: number;
};

/** The reason why an endpoint with these options cannot park sessions, if it is asked to. */
export function conflictWithParking(settings: ProcessingSettings): string | undefined {
  const { onDeadLetter, sessions, receiveMode, prefetchCount } = settings;
  if (onDeadLetter !== 'park-session') return undefined;
  if (!sessions)
    return '"onDeadLetter" can park only sessions: set it on the endpoints that have "sessions: true"';
  if (receiveMode === 'receiveAndDelete')
    return '"onDeadLetter" cannot be used with "receiveAndDelete", which leaves no message to park';
  if (prefetchCount !== 'auto' && prefetchCount > 0)
    return 'With "onDeadLetter", "prefetchCount" would let a message pass an unsettled one of its session: remove it';
  return undefined;
}

/** The reason why these options cannot go together, if there is one. */
export function conflictIn({
  sessions,
  subQueue,
  receiveMode,
  retry,
}: ProcessingSettings): string | undefined {
  if (sessions && subQueue) return 'A sub-queue has no sessions: remove "sessions"';
  if (!retry.queue) return undefined;
  if (sessions) return '"retry.queue" would break the order of a session: remove it';
  if (subQueue) return '"retry.queue" cannot be used with "subQueue"';
  if (receiveMode === 'receiveAndDelete') return '"retry.queue" cannot be used with "receiveAndDelete"';
  return undefined;
}
