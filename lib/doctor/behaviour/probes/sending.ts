import { isDeepStrictEqual } from 'node:util';
import type Long from 'long';
import { decodeBody } from '../../../message/decode.js';
import { sizeOf } from '../../../message/limits.js';
import { differs, fails, ok, okIf } from '../../result.js';
import { bodiesOf, numbers, type Probe } from '../context.js';
import type { ProbeQueue } from '../queue.js';
import { duringUpdate } from './during-update.js';

const BATCH_SIZE = 50;
/** A message that sets no time to live gets at least 14 days, on any tier. */
const DAY_MS = 86_400_000;
const SOON_MS = 2_000;
/** A scheduled message keeps its queue from being deleted as idle, so this is not much later than needed. */
const LATER_MS = 180_000;

const batch: Probe = {
  id: 'sending.batch',
  expected: 'A batch arrives whole and in order, and each message keeps its own id.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('plain');
    const sent = numbers(BATCH_SIZE).map((body) => queue.message(body));
    await queue.sendEncoded(...sent);
    const receiver = await queue.receiver();
    const messages = await receiver.take(BATCH_SIZE);
    await receiver.complete(...messages);
    const inPlace = messages.filter(
      (message, index) => decodeBody(message) === index && message.messageId === sent[index].messageId,
    );
    return okIf(
      inPlace.length === BATCH_SIZE,
      `${inPlace.length} of ${BATCH_SIZE} messages were in their place.`,
    );
  },
};

const batchEnvelope: Probe = {
  id: 'sending.batch-envelope',
  expected: "The schedule and the time to live of a batch's first message do not affect the other messages.",
  guarantee: 8,
  async run(context) {
    const queue = await context.queue('plain');
    const scheduledEnqueueTimeUtc = new Date((await queue.brokerTime()) + LATER_MS);
    const timeToLive = 2 * LATER_MS;
    const first = queue.message('first', { scheduledEnqueueTimeUtc, timeToLive });
    await queue.sendEncoded(first, queue.message('second'));
    const second = (await queue.peekAtLeast(2)).find((message) => decodeBody(message) === 'second');
    const taken = [
      second?.state === 'scheduled' && 'schedule',
      (second?.timeToLive ?? Infinity) < DAY_MS && 'time to live',
    ];
    // The transport batches only messages that agree in both, so it works either way.
    return taken.some(Boolean)
      ? differs(`The second message got the first one's ${taken.filter(Boolean).join(' and ')}.`)
      : ok('The second message was not affected.');
  },
};

const duplicates: Probe = {
  id: 'sending.duplicates',
  expected: 'Duplicate detection accepts and drops a second message with the same id, scheduled or not.',
  guarantee: 3,
  async run(context) {
    const queue = await context.queue('duplicates');
    const scheduledEnqueueTimeUtc = new Date((await queue.brokerTime()) + LATER_MS);
    for (const body of ['first', 'repeat']) {
      await queue.send([body], { messageId: context.id });
      await queue.send([body], { messageId: `${context.id}.scheduled`, scheduledEnqueueTimeUtc });
    }
    const bodies = bodiesOf(await queue.peekAtLeast(2));
    return okIf(
      isDeepStrictEqual(bodies, ['first', 'first']),
      `Two ids were each sent twice, and the queue held ${bodies.length} messages.`,
    );
  },
};

const schedule: Probe = {
  id: 'sending.schedule',
  expected: 'A scheduled message arrives when its time has come, and not before.',
  guarantee: 3,
  async run(context) {
    const queue = await context.queue('plain');
    const now = await queue.brokerTime();
    await scheduleOne(queue, 'later', now + LATER_MS);
    await scheduleOne(queue, 'soon', now + SOON_MS);
    const message = await queue.consume();
    return decodeBody(message) === 'soon'
      ? ok('The message that was due arrived, and the other one waited.')
      : fails('A message arrived minutes before its time.');
  },
};

const cancel: Probe = {
  id: 'sending.cancel',
  expected: 'Cancelling a scheduled message removes it, and no other.',
  guarantee: 3,
  async run(context) {
    const queue = await context.queue('plain');
    const dueAt = (await queue.brokerTime()) + LATER_MS;
    await scheduleOne(queue, 'kept', dueAt);
    const cancelled = await scheduleOne(queue, 'cancelled', dueAt);
    await (await queue.sendLink()).cancelScheduled(cancelled);
    const bodies = bodiesOf(await queue.peek(1));
    if (bodies.includes('cancelled')) return fails('The cancelled message was still there.');
    return bodies.includes('kept')
      ? ok('Only the other message was left.')
      : fails('The other message was gone too.');
  },
};

async function scheduleOne(queue: ProbeQueue, body: string, at: number): Promise<Long[]> {
  const message = queue.message(body);
  return (await queue.sendLink()).schedule([message], new Date(at), sizeOf(message));
}

export const SENDING_PROBES = [batch, batchEnvelope, duplicates, schedule, cancel, duringUpdate];
