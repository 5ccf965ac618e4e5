import type Long from 'long';
import { peekOne } from '../processing/reprocessing/peek-all.js';
import type { OperationContext } from './operation.js';
import { withSender } from './send.js';

/** The message is looked at first, so that a wrong number gets the same clear answer from every broker. */
export async function cancelScheduled(
  context: OperationContext,
  entity: string,
  sequenceNumber: Long,
): Promise<void> {
  const message = await peekOne(context.connection.openSource({ entity }), sequenceNumber);
  if (message?.state !== 'scheduled') {
    throw new Error(
      `"${entity}" has no scheduled message ${sequenceNumber.toString()}. It may have come due, or been cancelled.`,
    );
  }
  await withSender(context, entity, (sender) =>
    sender.cancelScheduled({ entityPath: entity, sequenceNumber: sequenceNumber.toString() }),
  );
}
