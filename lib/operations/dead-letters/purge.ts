import { COMPLETE } from '../../connection/settlement.js';
import { keyOf } from '../../message/key.js';
import type { LockedDelivery } from '../../processing/delivery.js';
import { DeadLetterScan } from '../../processing/reprocessing/dead-letter-scan.js';
import { allOrFirstError } from '../../processing/reprocessing/scan-matches.js';
import type { OperationContext, Outcome } from '../operation.js';
import type { Found } from './find.js';

export async function purge(context: OperationContext, { source, keys }: Found): Promise<Outcome> {
  let done = 0;
  const visit = async (page: LockedDelivery[]): Promise<void> => {
    await allOrFirstError(page.map((letter) => letter.settle(COMPLETE).then(() => done++)));
    context.onProgress?.({ step: 'purged', done, total: keys.size });
  };
  try {
    const scan = new DeadLetterScan(source, context.connection.locks, context.signal);
    await scan.run((message) => keys.has(keyOf(message)), visit, keys.size);
    return { done };
  } catch (error) {
    return { done, error: error as Error };
  }
}
