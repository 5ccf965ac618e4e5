import { pathOf } from '../../connection/entity.js';
import type { Context } from '../namespace.js';

/** A count that a kind of entity does not have is left out. */
interface Entity {
  path: string;
  kind: 'queue' | 'topic' | 'subscription';
  active?: number;
  scheduled?: number;
  deadLetters?: number;
  transferDeadLetters?: number;
}

interface RestError extends Error {
  statusCode?: number;
  code?: string;
}

interface SourceCounts {
  activeMessageCount: number;
  deadLetterMessageCount: number;
  transferDeadLetterMessageCount: number;
}

export async function list(context: Context): Promise<void> {
  const { terminal } = context;
  const entities: Entity[] = [];
  try {
    for await (const entity of entitiesOf(context))
      terminal.progress(`Listed ${entities.push(entity)} entities`);
  } catch (cause) {
    context.signal.throwIfAborted();
    throw new Error(explain(cause as RestError, context.connection.operationTimeoutMs), { cause });
  }
  context.report(entities, () =>
    terminal.table(
      ['ENTITY', 'KIND', 'ACTIVE', 'SCHEDULED', 'DEAD LETTERS', 'TRANSFER DEAD LETTERS'],
      entities.map((each) => [
        each.path,
        each.kind,
        each.active,
        each.scheduled,
        each.deadLetters,
        each.transferDeadLetters,
      ]),
    ),
  );
}

async function* entitiesOf({ connection, signal }: Context): AsyncIterable<Entity> {
  const admin = connection.adminClient;
  const options = { abortSignal: signal, requestOptions: { timeout: connection.operationTimeoutMs } };
  for await (const queue of admin.listQueuesRuntimeProperties(options)) {
    yield { path: queue.name, kind: 'queue', scheduled: queue.scheduledMessageCount, ...countsOf(queue) };
  }
  for await (const topic of admin.listTopicsRuntimeProperties(options)) {
    yield { path: topic.name, kind: 'topic', scheduled: topic.scheduledMessageCount };
    for await (const each of admin.listSubscriptionsRuntimeProperties(topic.name, options)) {
      const path = pathOf({ entity: topic.name, subscription: each.subscriptionName });
      yield { path, kind: 'subscription', ...countsOf(each) };
    }
  }
}

function explain({ name, statusCode, code, message }: RestError, timeoutMs: number): string {
  if (name === 'AbortError') return `The namespace did not answer within ${timeoutMs} ms.`;
  if (statusCode !== 401) return `The entities could not be listed: ${message || code}`;
  return 'Listing was refused. Check the key, and that it has the Manage right (role: Azure Service Bus Data Owner).';
}

function countsOf(counts: SourceCounts): Partial<Entity> {
  return {
    active: counts.activeMessageCount,
    deadLetters: counts.deadLetterMessageCount,
    transferDeadLetters: counts.transferDeadLetterMessageCount,
  };
}
