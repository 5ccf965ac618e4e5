import type { QueueProperties } from '@azure/service-bus';
import { BrokerRefusedError } from '../../../common/errors.js';
import { isBusy, isTransient, mayPass, sdkCodeOf } from '../../../connection/translate-error.js';
import { ManagementApi } from '../../../topology/admin/management-api.js';
import { differs, fails, kindOf, ok } from '../../result.js';
import type { Probe, ProbeContext } from '../context.js';
import type { ProbeQueue } from '../queue.js';

const CHANGES: Partial<QueueProperties>[] = [
  { maxDeliveryCount: 7 },
  { status: 'SendDisabled' },
  { status: 'Active' },
];
const SEND_EVERY_MS = 50;
const SENDS_AFTER_UPDATE = 15;

export const duringUpdate: Probe = {
  id: 'sending.during-update',
  expected: 'While a queue is updated, disabled and enabled again, no send is refused as "not allowed".',
  guarantee: 7,
  async run(context) {
    const refusals = await refusalsDuringUpdates(context, await context.queue('updated'));
    const seen = `The sends met ${[...new Set(refusals.map(kindOf))].join(', ') || 'no refusal'}.`;
    const notAllowed = refusals.filter(
      (error) => error instanceof BrokerRefusedError && error.scope === 'request',
    );
    if (notAllowed.length === 0) return ok(seen);
    return notAllowed.every(mayPass)
      ? differs(`${seen} The transport tries such a send again.`)
      : fails(`${seen} The transport would blame the message for that.`);
  },
};

async function refusalsDuringUpdates(context: ProbeContext, queue: ProbeQueue): Promise<Error[]> {
  const { name } = queue;
  const api = new ManagementApi(context.connection, context.stopped);
  const properties = await api.call('read a queue', (options) => api.client.getQueue(name, options));
  const update = (change: Partial<QueueProperties>): Promise<unknown> =>
    api.call('update a queue', (options) => api.client.updateQueue({ ...properties, ...change }, options));
  const amqp = context.connection.providerFor(name)();
  // This is the SDK's sender, because our own would hide a passing refusal by trying again.
  const sender = amqp.client.createSender(name);
  const send = (): Promise<void> =>
    amqp.runOn(name, 'Send', (abortSignal) => sender.sendMessages(queue.message(1), { abortSignal }), {
      link: name,
    });

  const refusals: Error[] = [];
  const sendAndNote = async (): Promise<void> => {
    await send().catch((error: Error) => {
      if (amqp.ended || !isAnswer(error)) throw error;
      refusals.push(error);
    });
    await context.wait(SEND_EVERY_MS);
  };
  await send();
  for (const change of CHANGES) {
    let isUpdating = true;
    const sendSteadily = async (): Promise<void> => {
      while (isUpdating) await sendAndNote();
      for (let count = 0; count < SENDS_AFTER_UPDATE; count++) await sendAndNote();
    };
    await Promise.all([update(change).finally(() => (isUpdating = false)), sendSteadily()]);
  }
  return refusals;
}

/** An update may end a link, and that is an answer too. A timeout is not; our own has no cause. */
function isAnswer(error: Error): boolean {
  if (!isTransient(error)) return error instanceof BrokerRefusedError;
  return error.cause !== undefined && !isBusy(error) && sdkCodeOf(error) !== 'ServiceTimeout';
}
