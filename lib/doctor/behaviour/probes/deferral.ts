import { isDeepStrictEqual } from 'node:util';
import { COMPLETE } from '../../../connection/settlement.js';
import { decodeBody } from '../../../message/decode.js';
import type { ReceivedMessage } from '../../../message/message.js';
import { differs, fails, inconclusive, ok, okIf } from '../../result.js';
import { bodiesOf, numbers, type Probe } from '../context.js';

/** How long a receiver waits for a session before one with work appears. */
const OFFER_MS = 2_000;

const isDeferred = ({ state }: ReceivedMessage): boolean => state === 'deferred';

const bySequenceNumber: Probe = {
  id: 'deferral.by-sequence-number',
  expected:
    'A deferred message can be fetched by its sequence number, and stays deferred when it is abandoned.',
  guarantee: 3,
  async run(context) {
    const queue = await context.queue('plain', [1]);
    const receiver = await queue.receiver();
    const message = await receiver.next();
    await receiver.link.settle(message, { kind: 'defer' });

    const fetched = await queue.source.receiveDeferred(message.sequenceNumber!);
    if (!fetched) return fails('The deferred message was not found.');
    await queue.source.settleByToken(fetched, { kind: 'abandon' });
    const again = await queue.source.receiveDeferred(message.sequenceNumber!);
    if (!again) return fails('After an abandon, the message was no longer deferred.');
    await queue.source.settleByToken(again, COMPLETE);
    return ok('It was fetched, abandoned, fetched again and completed.');
  },
};

const inSession: Probe = {
  id: 'deferral.in-session',
  expected:
    'A session goes on past its deferred messages. They keep their order and their added properties, and stay deferred until a holder completes them.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('sessions', numbers(3));
    const first = await queue.session();
    for (const message of await first.take(2)) {
      await first.link.settle(message, { kind: 'defer', properties: { added: true } });
    }
    await first.link.close();

    const second = await queue.session();
    const next = await second.next();
    if (decodeBody(next) !== 2) return fails('A deferred message was delivered again.');
    await second.complete(next);
    const peeked = await queue.peek(2);
    if (!isDeepStrictEqual(bodiesOf(peeked.filter(isDeferred)), numbers(2))) {
      return fails('A peek did not show both messages, in order and as deferred.');
    }
    if (!peeked.every(({ applicationProperties }) => applicationProperties?.added)) {
      return fails('The properties that were added with the deferral were gone.');
    }

    const [abandoned, unsettled] = await Promise.all(
      peeked.map(({ sequenceNumber }) => second.link.receiveDeferred(sequenceNumber!)),
    );
    if (!abandoned || !unsettled) return fails('The next holder could not fetch a deferred message.');
    await second.link.settle(abandoned, { kind: 'abandon' });
    await second.link.close();
    const third = await queue.session();
    for (const { sequenceNumber } of peeked) {
      const message = await third.link.receiveDeferred(sequenceNumber!);
      if (!message) return fails('A message that was fetched but not completed was no longer deferred.');
      await third.complete(message);
    }
    return ok('The session went on, and a later holder fetched and completed both deferred messages.');
  },
};

const receiveAndDelete: Probe = {
  id: 'deferral.receive-and-delete',
  expected: 'The holder of a session can fetch and delete a deferred message in one step.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('sessions', [1]);
    const session = await queue.session();
    const message = await session.next();
    await session.link.settle(message, { kind: 'defer' });
    const fetched = await session.link.receiveDeferred(message.sequenceNumber!, 'receiveAndDelete');
    if (!fetched) return fails('The deferred message was not found.');
    return (await queue.peek(0)).length === 0
      ? ok('The message was gone.')
      : fails('The message was still there, so a parked session would run it again.');
  },
};

const deliveryCount: Probe = {
  id: 'deferral.delivery-count',
  expected: 'Deferring a message of a session counts as one delivery.',
  guarantee: 7,
  async run(context) {
    const queue = await context.queue('sessions', [1]);
    const session = await queue.session();
    const message = await session.next();
    await session.link.settle(message, { kind: 'defer' });
    const fetched = await session.link.receiveDeferred(message.sequenceNumber!);
    if (!fetched) return fails('The deferred message was not found.');
    await session.complete(fetched);
    const counted = (fetched.deliveryCount ?? 0) - (message.deliveryCount ?? 0);
    return okIf(counted === 1, `The delivery count rose by ${counted}.`, differs);
  },
};

const nextSession: Probe = {
  id: 'deferral.next-session',
  expected:
    'A session that has only deferred messages is not offered to a receiver that asks for the next session.',
  guarantee: 7,
  async run(context) {
    const queue = await context.queue('nextSession', [1]);
    const session = await queue.session();
    await session.link.settle(await session.next(), { kind: 'defer' });
    await session.link.close();

    const offerAnother = async (): Promise<void> => {
      await context.wait(OFFER_MS);
      await queue.send([2], { sessionId: 'another' });
    };
    const [offered] = await Promise.all([queue.source.acceptNextSession(), offerAnother()]);
    if (!offered) return inconclusive('No session was offered, not even one with a waiting message.');
    return offered.sessionId !== 'another'
      ? fails(
          'The session was offered, so receivers would take it again and again instead of those with work.',
        )
      : ok('The receiver waited until another session had a message.');
  },
};

export const DEFERRAL_PROBES = [bySequenceNumber, inSession, receiveAndDelete, deliveryCount, nextSession];
