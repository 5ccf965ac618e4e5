import type { QueueRuntimeProperties, SubscriptionRuntimeProperties } from '@azure/service-bus';
import { ignore } from '../common/timers.js';
import { pathOf } from '../connection/entity.js';
import { ManagementApi, noneIfMissing } from '../topology/admin/management-api.js';
import type { OperationContext } from './operation.js';

const ATTEMPTS = 3;

const throttledCalls = new WeakMap<object, { count: number }>();

/** A count that a kind of entity does not have is left out. */
export interface Entity {
  path: string;
  kind: 'queue' | 'topic' | 'subscription';
  active?: number;
  scheduled?: number;
  deadLetters?: number;
  transferDeadLetters?: number;
  /** The counts that are only lower bounds, because they come from peeks that did not reach the end. */
  atLeast?: ('active' | 'scheduled' | 'deadLetters')[];
  /** Why an entity that was asked for by name has no counts. */
  error?: string;
  /** How the counts have changed since an earlier listing. */
  growth?: { active: number; deadLetters: number };
}

export interface Listing {
  entities: Entity[];
  /** The namespace was throttled during the listing, so a count may read 0 although there are messages. */
  wasThrottled: boolean;
  /** The management API could not be used, so the messages were counted by peeking. A topic then looks like a queue. */
  wasPeeked?: boolean;
}

/**
 * Lists every entity, which needs the Manage right. A throttled namespace may report counts of 0 instead of an error.
 * Other calls do fail, so a listing is repeated if any call was throttled while it ran.
 */
export async function listAll(context: OperationContext): Promise<Listing> {
  const api = new ManagementApi(context.connection, context.signal);
  const throttled = throttledCallsOf(api.client);
  for (let attempt = 1; ; attempt++) {
    const countBefore = throttled.count;
    const entities: Entity[] = [];
    for await (const entity of entitiesOf(api)) {
      entities.push(entity);
      context.onProgress?.({ step: 'listed', done: entities.length });
    }
    // This call has no counts to omit, so throttling shows as a refusal. Any other failure of it does not matter.
    await api.client.getNamespaceProperties(api.options).catch(ignore);
    context.signal.throwIfAborted();
    const wasThrottled = throttled.count > countBefore;
    if (!wasThrottled || attempt === ATTEMPTS) return { entities, wasThrottled };
  }
}

/** A client has one counter, however often it lists. */
function throttledCallsOf(client: ManagementApi['client']): { count: number } {
  const known = throttledCalls.get(client);
  if (known) return known;
  const calls = { count: 0 };
  throttledCalls.set(client, calls);
  client.pipeline.addPolicy(
    {
      name: 'countThrottling',
      async sendRequest(request, next) {
        const response = await next(request);
        if (response.status === 503 || response.status === 429) calls.count++;
        return response;
      },
    },
    // The policy runs below the SDK's own retries, which would hide a refusal.
    { afterPhase: 'Retry' },
  );
  return calls;
}

async function* entitiesOf(api: ManagementApi): AsyncIterable<Entity> {
  const { client } = api;
  const queues = await api.list(
    'list the queues',
    (options) => client.listQueuesRuntimeProperties(options),
    ({ name }) => name,
  );
  for (const queue of queues) {
    yield { path: queue.name, kind: 'queue', scheduled: queue.scheduledMessageCount, ...countsOf(queue) };
  }
  const topics = await api.list(
    'list the topics',
    (options) => client.listTopicsRuntimeProperties(options),
    ({ name }) => name,
  );
  for (const { name, scheduledMessageCount } of topics) {
    const subscriptions = await api
      .list(
        `list the subscriptions of "${name}"`,
        (options) => client.listSubscriptionsRuntimeProperties(name, options),
        ({ subscriptionName }) => subscriptionName,
      )
      .catch(noneIfMissing);
    // The topic has been deleted since it was listed.
    if (!subscriptions) continue;
    yield { path: name, kind: 'topic', scheduled: scheduledMessageCount };
    for (const each of subscriptions) {
      const path = pathOf({ entity: name, subscription: each.subscriptionName });
      yield { path, kind: 'subscription', ...countsOf(each) };
    }
  }
}

function countsOf(counts: QueueRuntimeProperties | SubscriptionRuntimeProperties): Partial<Entity> {
  return {
    active: counts.activeMessageCount,
    deadLetters: counts.deadLetterMessageCount,
    transferDeadLetters: counts.transferDeadLetterMessageCount,
  };
}
