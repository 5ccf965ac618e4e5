import { amqp, type Typed } from '../../amqp/types.js';
import { bigintOf, flagOf, numberOf, required, textOf, timeOf } from '../../amqp/values.js';
import { invalidArgument } from '../../broker/errors.js';
import { LIMITS, TIERS } from '../../broker/limits.js';
import type { Consumer } from '../../broker/messages/delivery-queue.js';
import { peekable } from '../../broker/messages/peek.js';
import { encodeMessage } from '../content.js';
import type { Response } from '../requests.js';
import { NO_CONTENT, ok, type Call } from './call.js';

export function peek(call: Call): Response {
  const { args, store, namespace } = call;
  const from = bigintOf(args.get('from-sequence-number')) ?? 0n;
  const count = Math.min(
    required(numberOf(args.get('message-count')), 'message-count'),
    LIMITS.messagesPerPeek,
  );
  const sessionId = textOf(args.get('session-id'));
  const options = { withLock: false, withBody: !flagOf(args.get('omit-message-body')) };
  admitReceive(call);
  const messages: Typed[] = [];
  let room = TIERS[namespace.tier].batchBytes;
  for (const message of peekable(namespace, store, from, sessionId)) {
    if (messages.length >= count || room <= 0) break;
    const bytes = encodeMessage(message, options);
    room -= bytes.length;
    messages.push(amqp.map({ message: amqp.binary(bytes) }));
  }
  namespace.throttle.spend(messages.length);
  return messages.length > 0 ? ok({ messages: amqp.list(messages) }) : NO_CONTENT;
}

export function receiveDeferred(call: Call): Response {
  const { args, store } = call;
  const session = call.sessionIfRequired();
  const sequenceNumbers = call.sequenceNumbers();
  const messages: Typed[] = [];
  const consumer: Consumer = {
    mode: numberOf(args.get('receiver-settle-mode')) === 0 ? 'receiveAndDelete' : 'peekLock',
    deliver: (message) => {
      call.namespace.meter.countMessage('receive', message.content.size);
      const token = message.lock && { 'lock-token': amqp.uuid(message.lock.token) };
      messages.push(amqp.map({ message: amqp.binary(encodeMessage(message)), ...token }));
    },
  };
  admitReceive(call, sequenceNumbers.length);
  store.receiveDeferred(sequenceNumbers, consumer, session);
  return ok({ messages: amqp.list(messages) });
}

export function deleteMessages(call: Call): Response {
  const { args, store } = call;
  const session = call.sessionIfRequired();
  const count = required(numberOf(args.get('message-count')), 'message-count');
  const before = timeOf(args.get('enqueued-time-utc')) ?? Infinity;
  if (count < 1 || count > LIMITS.messagesPerDelete) {
    throw invalidArgument(`The message count must be from 1 to ${LIMITS.messagesPerDelete}.`);
  }
  admitReceive(call);
  const { length } = store.takeWhile(
    session?.session ?? store.queue,
    (message, taken) => taken < count && message.arrival.enqueuedAt <= before,
  );
  return { ...ok({ 'message-count': amqp.int(length) }), status: length > 0 ? 200 : 204 };
}

function admitReceive(call: Call, cost = 1): void {
  const { entity } = call.store;
  entity.checkEnabled('Receive');
  call.admit('receive', cost);
  entity.touch();
}
