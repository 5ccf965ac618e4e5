/** Questions to the management API that an operation can do without, as it must where it has no Manage right. */
import { ConfigurationError } from '../common/errors.js';
import { pathOf, type SourceAddress } from '../connection/entity.js';
import { noneIfMissing, noneIfTopic } from '../topology/admin/management-api.js';
import type { OperationContext } from './operation.js';

const SHORT_TIMEOUT_MS = 3000;

/** The management API may be unreachable where AMQP is not. */
function withShortTimeout({ connection }: OperationContext): { abortSignal: AbortSignal } {
  return { abortSignal: AbortSignal.timeout(Math.min(SHORT_TIMEOUT_MS, connection.operationTimeoutMs)) };
}

/** Whether the management API is within reach, and answers about this queue or topic. */
export async function mayManage(context: OperationContext, entity: string): Promise<boolean> {
  try {
    await context.connection.adminClient
      .getQueue(entity, withShortTimeout(context))
      .catch(noneIfTopic)
      .catch(noneIfMissing);
    return true;
  } catch {
    return false;
  }
}

/**
 * A topic looks like an empty queue, which would wrongly suggest that all is well. This throws for a topic, and
 * resolves with false if it cannot tell, as happens without the Manage right.
 */
export async function ruleOutTopic(
  context: OperationContext,
  { entity, subscription }: SourceAddress,
  sought: 'messages' | 'dead letters',
): Promise<boolean> {
  if (subscription !== undefined) return true;
  const paths: string[] = [];
  try {
    const subscriptions = context.connection.adminClient.listSubscriptions(entity, withShortTimeout(context));
    for await (const each of subscriptions)
      paths.push(pathOf({ entity, subscription: each.subscriptionName }));
  } catch (error) {
    return [400, 404].includes((error as { statusCode?: number }).statusCode ?? 0);
  }
  if (paths.length === 0) return true;
  throw new ConfigurationError(`"${entity}" is a topic. Its ${sought} are in: ${paths.join(', ')}.`);
}
