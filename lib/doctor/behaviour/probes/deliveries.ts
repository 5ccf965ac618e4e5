import { ignore } from '../../../common/timers.js';
import { RELEASE, type Settlement } from '../../../connection/settlement.js';
import { okIf, type Verdict } from '../../result.js';
import type { Probe, ProbeContext } from '../context.js';
import type { EntityRole } from '../entities.js';

export const DELIVERY_PROBES: Probe[] = [
  {
    id: 'deliveries.release',
    expected: 'A message that is released without having run keeps its delivery count.',
    guarantee: 7,
    run: (context) => expectCountToRise(context, 0, 'plain', RELEASE),
  },
  {
    id: 'deliveries.abandon',
    expected: 'An abandoned message comes again, and its delivery count is higher by 1.',
    guarantee: 1,
    run: (context) => expectCountToRise(context, 1, 'plain', { kind: 'abandon' }),
  },
  {
    id: 'deliveries.lock-expiry',
    expected: 'A message whose lock expires comes again, and its delivery count is higher by 1.',
    guarantee: 3,
    run: (context) => expectCountToRise(context, 1, 'shortLock'),
  },
];

async function expectCountToRise(
  context: ProbeContext,
  expected: number,
  role: EntityRole,
  settlement?: Settlement,
): Promise<Verdict> {
  const queue = await context.queue(role, [1]);
  const receiver = await queue.receiver();
  const first = await receiver.next();
  if (settlement) await receiver.link.settle(first, settlement);
  const second = await receiver.next();
  // This only tidies up, so a short lock that has expired again does not matter.
  await receiver.complete(second).catch(ignore);
  const [before, after] = [first.deliveryCount ?? 0, second.deliveryCount ?? 0];
  return okIf(after - before === expected, `The delivery count was ${before}, and then ${after}.`);
}
