import { ignore } from '../../../common/timers.js';
import { encodeMessage } from '../../../message/encode.js';
import { returnAddressOf, writeReply } from '../../../message/reply.js';
import { request } from '../../../operations/request.js';
import { EarlyVerdict, fails, ok } from '../../result.js';
import type { Probe } from '../context.js';
import type { ProbeQueue } from '../queue.js';

const reply: Probe = {
  id: 'requests.reply',
  expected: "A request keeps its return address, and the reply reaches the caller's own session.",
  guarantee: 8,
  async run(context) {
    const [queue, replyQueue] = [await context.queue('plain'), await context.queue('sessions')];
    const ended = new AbortController();
    const caller = {
      connection: context.connect(),
      signal: AbortSignal.any([context.stopped, ended.signal]),
    };
    const values: string[] = [];
    const question = { subject: context.id, body: 'question' };
    const calling = request(caller, queue.name, question, {
      replyQueue: replyQueue.name,
      timeoutMs: context.patienceMs,
      onValue: (json) => values.push(json),
    });
    try {
      await Promise.all([calling, answer(queue, replyQueue)]);
    } finally {
      // Without an answer, the call would wait for its timeout.
      ended.abort();
      await calling.catch(ignore);
    }
    return values.join() === '"answer"'
      ? ok('The caller got its reply.')
      : fails('The caller got something other than the reply.');
  },
};

/** Does the server's part. */
async function answer(queue: ProbeQueue, replyQueue: ProbeQueue): Promise<void> {
  const address = returnAddressOf(await queue.consume());
  if (address?.queue !== replyQueue.name || !address.sessionId || !address.timeoutMs) {
    throw new EarlyVerdict(fails('The request arrived without its whole return address.'));
  }
  const reply = writeReply(address, 0, { kind: 'value', value: 'answer', more: false });
  await replyQueue.sendEncoded(encodeMessage(reply));
}

export const REQUEST_PROBES = [reply];
