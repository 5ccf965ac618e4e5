import type { EntityStatus, OperationOptions, ServiceBusAdministrationClient } from '@azure/service-bus';
import type { Connection } from '../connection/connection.js';
import { BrokerRefusedError, BrokerUnavailableError, UnauthorizedError } from '../connection/errors.js';
import { printable } from '../connection/log.js';
import { retryWhileUnavailable } from '../connection/retry.js';
import { redact, sdkCodeOf } from '../connection/translate-error.js';
import { TransportError } from '../message/errors.js';
import type { EntityProperties } from './declarations.js';
import type { EntityKind } from './properties.js';
import type { Rule } from './rules.js';
import type { WantedEntity } from './wanted-entity.js';

// Of the connection's timeout: 30 s by default, which outlasts a spell of throttling.
const PATIENCE = 3;

export interface FoundEntity {
  kind: EntityKind;
  properties: EntityProperties & { status?: EntityStatus };
}

type HttpFailure = Error & { code?: string; statusCode?: number };

/** The management API, with retries and our errors. The SDK's `…Exists` calls say "no" on any error. */
export class Admin {
  private readonly client: ServiceBusAdministrationClient;
  private readonly timeoutMs: number;

  constructor(connection: Connection) {
    this.client = connection.adminClient;
    this.timeoutMs = connection.operationTimeoutMs;
  }

  find(entity: string, subscription?: string): Promise<FoundEntity | undefined> {
    const what =
      subscription === undefined ? `"${entity}"` : `the subscription "${subscription}" of "${entity}"`;
    return this.call(`read ${what}`, async (options): Promise<FoundEntity> => {
      if (subscription !== undefined) {
        const properties = await this.client.getSubscription(entity, subscription, options);
        return { kind: 'subscription', properties };
      }
      // One URL serves both kinds. A queue can be read as a topic, but a topic not as a queue.
      try {
        return { kind: 'queue', properties: await this.client.getQueue(entity, options) };
      } catch (error) {
        if ((error as HttpFailure).code !== 'PARSE_ERROR') throw error;
        return { kind: 'topic', properties: await this.client.getTopic(entity, options) };
      }
    }).catch(tolerate('MessageEntityNotFoundError', undefined));
  }

  /** False if it exists by now. A subscription comes into being with its first rule. */
  create(wanted: WantedEntity, properties: EntityProperties, firstRule: Rule): Promise<boolean> {
    const { kind, entity, subscription = '' } = wanted;
    return this.call(`create the ${wanted.label}`, async (options) => {
      const all = { ...properties, ...options };
      if (kind === 'queue') await this.client.createQueue(entity, all);
      else if (kind === 'topic') await this.client.createTopic(entity, all);
      else
        await this.client.createSubscription(entity, subscription, { ...all, defaultRuleOptions: firstRule });
      return true;
    }).catch(tolerate('MessageEntityAlreadyExistsError', false));
  }

  rulesOf(wanted: WantedEntity): Promise<Rule[]> {
    const { entity, subscription = '' } = wanted;
    return this.call(`read the rules of the ${wanted.label}`, async (options) => {
      const rules: Rule[] = [];
      for await (const rule of this.client.listRules(entity, subscription, options)) rules.push(rule);
      return rules;
    });
  }

  /** False if one of that name exists by now. */
  addRule(wanted: WantedEntity, { name, filter, action = {} }: Rule): Promise<boolean> {
    const { entity, subscription = '' } = wanted;
    return this.call(`add the rule "${name}" to the ${wanted.label}`, async (options) => {
      await this.client.createRule(entity, subscription, name, filter, action, options);
      return true;
    }).catch(tolerate('MessageEntityAlreadyExistsError', false));
  }

  /** False also if the credential may not ask. */
  isBasicTier(): Promise<boolean> {
    return this.call('read the tier', (options) => this.client.getNamespaceProperties(options)).then(
      ({ messagingSku }) => messagingSku === 'Basic',
      () => false,
    );
  }

  /** Another replica's creation can be refused as a duplicate a moment before it can be read. */
  findCreated(wanted: WantedEntity): Promise<FoundEntity> {
    return retryWhileUnavailable(async () => {
      const found = await this.find(wanted.entity, wanted.subscription);
      if (found) return found;
      throw new BrokerUnavailableError(`The ${wanted.label} is said to exist, but cannot be read.`);
    }, this.timeoutMs);
  }

  private call<Result>(
    what: string,
    request: (options: OperationOptions) => Promise<Result>,
  ): Promise<Result> {
    const attempt = (): Promise<Result> =>
      request({ requestOptions: { timeout: this.timeoutMs } }).catch((error) => {
        throw translate(error, what);
      });
    return retryWhileUnavailable(attempt, PATIENCE * this.timeoutMs);
  }
}

function tolerate<Value>(code: string, value: Value): (error: unknown) => Value {
  return (error) => {
    if (sdkCodeOf(error) === code) return value;
    throw error;
  };
}

function translate(failure: HttpFailure, what: string): Error {
  if (failure instanceof TransportError) return failure;

  const { name, code, statusCode } = failure;
  const detail =
    name === 'AbortError' ? 'No answer came in time.' : printable(redact(failure.message || `${code}`));
  // A copy, because the SDK's error holds the request, and with it the token.
  const cause = Object.assign(new Error(detail), { name, code, statusCode });
  const message = `Could not ${what}: ${detail}`;
  if (statusCode === 401) {
    return new UnauthorizedError(
      `${message} "provision" needs a valid key with the Manage right, or the role Azure Service Bus Data Owner.`,
      { cause },
    );
  }
  const isConcurrentChange = statusCode === 409 && code !== 'MessageEntityAlreadyExistsError';
  const mayPass =
    statusCode === undefined ? name !== 'TypeError' : statusCode >= 500 || [408, 429].includes(statusCode);
  return mayPass || isConcurrentChange
    ? new BrokerUnavailableError(message, { cause })
    : new BrokerRefusedError(message, 'request', { cause });
}
