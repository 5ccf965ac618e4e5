import { isDeepStrictEqual } from 'node:util';
import Long from 'long';
import { SessionLockedError } from '../../../common/errors.js';
import { differs, fails, ok, okIf, skipped } from '../../result.js';
import { bodiesOf, numbers, type Probe } from '../context.js';

const TIME_TO_LIVE_MS = 1_000;
const EXPIRY_WAIT_MS = 2_000;

const oneHolder: Probe = {
  id: 'sessions.one-holder',
  expected: 'While one receiver holds a session, no other can accept it.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('sessions');
    const { link } = await queue.session();
    const rival = queue.through(context.connect().openSource({ entity: queue.name }));
    const refusal = await rival.source.acceptSession(context.id).catch((error: unknown) => error);
    if (!(refusal instanceof Error)) return fails('A second receiver got the same session.');
    if (!(refusal instanceof SessionLockedError)) throw refusal;
    // The SDK calls any refusal "locked" if the reason has not arrived, so we check that the lock was the cause.
    await link.close();
    await rival.session();
    return ok('A second receiver was refused until the first had closed the session.');
  },
};

const order: Probe = {
  id: 'sessions.order',
  expected:
    'After an abandon and a new accept, the messages come in their old order, and only the abandoned one has a delivery counted.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('sessions', numbers(4));
    const first = await queue.session();
    const [head] = await first.take(3);
    await first.link.settle(head, { kind: 'abandon' });
    await first.link.close();

    const messages = await (await queue.session()).take(4);
    const [bodies, counts] = [bodiesOf(messages), messages.map(({ deliveryCount = 0 }) => deliveryCount)];
    return okIf(
      isDeepStrictEqual(bodies, numbers(4)) && isDeepStrictEqual(counts, [1, 0, 0, 0]),
      `The order was ${bodies.join(', ')}, and the delivery counts were ${counts.join(', ')}.`,
    );
  },
};

const state: Probe = {
  id: 'sessions.state',
  expected: 'An empty session can be accepted, its state outlives its holder, and the state can be cleared.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('sessions');
    const value = { step: 'é☃' };
    const first = await queue.session();
    await first.link.setState(value);
    await first.link.close();

    const { link } = await queue.session();
    if (!isDeepStrictEqual(await link.getState(), value))
      return fails('The next holder did not get the state.');
    await link.setState(null);
    return (await link.getState()) === undefined
      ? ok('The next holder read the state, and cleared it.')
      : fails('The state was still there after it was cleared.');
  },
};

const peek: Probe = {
  id: 'sessions.peek',
  expected: 'The messages of a session can be peeked without its lock, even while a receiver holds it.',
  guarantee: 5,
  async run(context) {
    const queue = await context.queue('sessions', numbers(2));
    await (await queue.session()).next();
    const outsider = queue.through(context.connect().openSource({ entity: queue.name }));
    const { length } = await outsider.peek(2);
    return okIf(length === 2, `Another connection saw ${length} of 2 messages.`);
  },
};

const peekOne: Probe = {
  id: 'sessions.peek-one',
  expected: 'A peek can ask for the messages of one session without holding it, and gets no others.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('sessions', ['own']);
    await queue.send(['other'], { sessionId: `${context.id}.other` });
    await queue.peekAtLeast(2);
    const bodies = bodiesOf(await queue.source.peek(Long.ZERO, 2, { sessionId: context.id }));
    return isDeepStrictEqual(bodies, ['own'])
      ? ok("It gave only that session's message.")
      : fails("It did not give that session's message alone, so resumeSession() could not skip safely.");
  },
};

const listing: Probe = {
  id: 'sessions.listing',
  expected: 'The list of sessions has those with messages, and those that have only state.',
  guarantee: 5,
  async run(context) {
    const queue = await context.queue('sessions');
    const amqp = context.connection.providerFor(queue.name)();
    // The cast is for SDK 7.9.5, which lacks the method.
    const client = amqp.client as { listMessageSessions?(queue: string): AsyncIterable<string> };
    if (!client.listMessageSessions) return skipped('Listing sessions needs @azure/service-bus 7.10.');
    const withMessage = `${context.id}.message`;
    await queue.send([1], { sessionId: withMessage });
    const { link } = await queue.session();
    await link.setState(1);
    await link.close();

    const listed = new Set<string>();
    await amqp.runOn(queue.name, 'Listen', async () => {
      for await (const id of client.listMessageSessions!(queue.name)) listed.add(id);
    });
    if (!listed.has(withMessage)) return fails('A session with a message was not listed.');
    return listed.has(context.id)
      ? ok('Both were listed.')
      : differs('A session with only state was not listed.');
  },
};

const expiry: Probe = {
  id: 'sessions.expiry',
  expected: 'When one message of a session expires, all of its messages expire.',
  guarantee: 7,
  async run(context) {
    const queue = await context.queue('sessions', ['lasting']);
    await queue.send(['brief'], { timeToLive: TIME_TO_LIVE_MS });
    await context.wait(TIME_TO_LIVE_MS + EXPIRY_WAIT_MS);
    const { length } = await (await queue.session()).takeUpTo(2, EXPIRY_WAIT_MS);
    // Requests in a session get no time to live, which is safe either way.
    if (length > 0) return differs(`${length} of 2 messages were still delivered.`);
    await queue.deadLetters.peekAtLeast(2);
    return ok('Both messages became dead letters.');
  },
};

export const SESSION_PROBES = [oneHolder, order, state, peek, peekOne, listing, expiry];
