// The official SDK, used the way its README and samples show.
import { randomUUID } from 'node:crypto';
import { ServiceBusClient } from '@azure/service-bus';
import { CONCURRENCY, PAYLOAD, callInLoops, meteredHandler, timeBurst } from './meter.mjs';

const IDLE_WAIT_MS = 1_000;
const message = () => ({ subject: 'work', contentType: 'application/json', body: PAYLOAD });
const processError = async ({ error }) => console.error(error);

function connect({ noDelay }) {
  const client = new ServiceBusClient(process.env.SERVICE_BUS_CONNECTION_STRING);
  // The SDK has no option for it.
  if (noDelay) client._connectionContext.connection._connection.options.tcp_no_delay = true;
  return client;
}

/** No SDK and no broker. */
export function limit(settings) {
  const { handle } = meteredHandler({ handlerMs: settings.handlerMs });
  return callInLoops({ ...settings, callers: CONCURRENCY, warmUp: 500 }, handle);
}

export function receive({ queue, ...settings }) {
  const { handle, result } = meteredHandler(settings);
  connect(settings)
    .createReceiver(queue)
    .subscribe({ processMessage: handle, processError }, { maxConcurrentCalls: CONCURRENCY });
  return result;
}

/** Accepts a session, subscribes, and moves on when it has been idle for a second. */
export function receiveSessions({ queue, ...settings }) {
  const { handle, result } = meteredHandler(settings);
  const client = connect(settings);
  const work = async () => {
    for (;;) {
      const receiver = await client.acceptNextSession(queue);
      await new Promise((idle) => {
        const timer = setTimeout(idle, IDLE_WAIT_MS);
        receiver.subscribe({ processMessage: () => (timer.refresh(), handle()), processError });
      });
      await receiver.close();
    }
  };
  return Promise.race([result, ...Array.from({ length: CONCURRENCY }, work)]);
}

export function send({ queue, ...settings }) {
  const sender = connect(settings).createSender(queue);
  return callInLoops(settings, () => sender.sendMessages(message()));
}

/** Packs batches by hand, and sends each as soon as it is full. */
export function burst({ queue, count, ...settings }) {
  const sender = connect(settings).createSender(queue);
  return timeBurst(async () => {
    const sending = [];
    for (let packed = 0; packed < count;) {
      const batch = await sender.createMessageBatch();
      while (packed < count && batch.tryAddMessage(message())) packed++;
      sending.push(sender.sendMessages(batch));
    }
    await Promise.all(sending);
  });
}

export function respond({ queue, replyQueue, ...settings }) {
  const client = connect(settings);
  const replies = client.createSender(replyQueue);
  const processMessage = ({ body, replyToSessionId }) =>
    replies.sendMessages({ body, sessionId: replyToSessionId });
  client
    .createReceiver(queue)
    .subscribe({ processMessage, processError }, { maxConcurrentCalls: CONCURRENCY });
}

/** A reply session for each request. */
export function request({ queue, replyQueue, ...settings }) {
  const client = connect(settings);
  const sender = client.createSender(queue);
  return callInLoops(settings, async () => {
    const replyToSessionId = randomUUID();
    const receiver = await client.acceptSession(replyQueue, replyToSessionId, {
      receiveMode: 'receiveAndDelete',
    });
    await sender.sendMessages({ ...message(), replyToSessionId });
    const [reply] = await receiver.receiveMessages(1);
    if (!reply) throw new Error('No reply came.');
    await receiver.close();
  });
}
