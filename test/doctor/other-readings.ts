// For each probe, an emulator that answers its question the other way. Where Azure's behaviour is open, that is an
// option of the emulator. Where it is documented, the emulator rightly has no such option, so one is altered here.
import { DEFAULT_RULE } from '../../lib/emulator/broker/entities/topic.js';
import { notAllowed, tooLarge } from '../../lib/emulator/broker/errors.js';
import { outcomeIn } from '../../lib/emulator/gateway/transactions.js';
import type { EmulatorOptions } from '../../lib/emulator/index.js';

export interface Reading {
  probe: string;
  if: string;
  status: 'differs' | 'fails';
  seen: RegExp;
  options?: EmulatorOptions;
  alter?: (bus) => void;
}

/** Replaces a method of one object. `replacement` gets the original method, and then the arguments. */
function wrap(object, method: string, replacement: (original, ...args) => unknown) {
  const original = object[method].bind(object);
  object[method] = (...args) => replacement(original, ...args);
}

const eachQueue = (alter: (queue, bus) => void) => (bus) =>
  wrap(bus.namespace, 'createQueue', (create, ...args) => {
    const queue = create(...args);
    alter(queue, bus);
    return queue;
  });

const inQueues = (method: string, replacement) => eachQueue((queue) => wrap(queue, method, replacement));
const inStores = (method: string, replacement) =>
  eachQueue(({ messages }) => wrap(messages, method, replacement));
const inSessions = (method: string, replacement) =>
  eachQueue(({ messages: { sessions } }) => sessions && wrap(sessions, method, replacement));

const eachReceiver = (alter: (receiver) => void) =>
  eachQueue(({ messages }) => {
    const seen = new WeakSet();
    wrap(messages.queue, 'addCredit', (add, receiver, count) => {
      if (!seen.has(receiver)) alter(receiver);
      seen.add(receiver);
      add(receiver, count);
    });
  });

const returning = (from: string, as: string) =>
  inStores('returnMessage', (give, lock, why) => give(lock, why === from ? as : why));
const settling = (change) =>
  inStores('settle', (settle, lock, settlement) => settle(lock, change(settlement)));
const changing = (changes) =>
  inQueues('accept', (accept, content, ...rest) => accept(content.with(changes), ...rest));

const abandonEndsDeferral = inStores('returnMessage', (give, lock, why) => {
  if (why === 'abandoned') lock.message.state = 'active';
  give(lock, why);
});

const ignoresTransactions = (bus) =>
  wrap(bus.clients, 'add', (add, client) => {
    client.transactions.of = () => undefined;
    return add(client);
  });

const refusesAfterUpdate = (words: string) =>
  eachQueue((queue, bus) =>
    wrap(queue, 'update', (update, settings) => {
      update(settings);
      bus.namespace.throttle.refusals.add({ times: 1, operations: ['send'] }, () => notAllowed(words));
    }),
  );

/**
 * A burst begins late in one second, which ends after 900 operations. The next second lasts until its credits are used
 * up, however slow this machine is.
 */
const charging = (kind: string): Partial<Reading> => ({
  options: { throttle: true, assume: { lockOperations: 'charged' } },
  alter({ namespace: { throttle } }) {
    let refusedAt: number | undefined;
    let count = 0;
    wrap(throttle, 'admitLockOperation', (admit, operation, path) => {
      if (operation === kind && ++count <= 900) throttle.reset();
      if (operation === kind && !refusedAt) throttle.refill = Infinity;
      try {
        admit(operation, path);
      } catch (error) {
        throttle.refill = (refusedAt ??= Date.now()) + 1000;
        throw error;
      }
    });
  },
});

const fails = (probe: string, condition: string, seen: RegExp, how): Reading => ({
  probe,
  if: condition,
  status: 'fails',
  seen,
  ...(typeof how === 'function' ? { alter: how } : how),
});
const differs = (...args: Parameters<typeof fails>): Reading => ({ ...fails(...args), status: 'differs' });
const assuming = (assume: EmulatorOptions['assume']) => ({ options: { assume } });

export const OTHER_READINGS: Reading[] = [
  fails('deliveries.release', 'a release counts', /0, and then 1/, returning('released', 'abandoned')),
  fails('deliveries.abandon', 'an abandon is free', /0, and then 0/, returning('abandoned', 'released')),
  fails(
    'deliveries.lock-expiry',
    'an expiry is free',
    /0, and then 0/,
    returning('lock-expired', 'released'),
  ),

  fails(
    'settlement.last-error',
    'properties are dropped',
    /without the error/,
    settling(({ outcome }) => ({ outcome })),
  ),
  fails(
    'settlement.dead-letter',
    'descriptions are cut',
    /its description\./,
    settling((each) => ({ ...each, description: 'é' })),
  ),
  fails(
    'settlement.mixed',
    'an abandon completes',
    /abandon: gone/,
    settling((each) => (each.outcome === 'abandon' ? { outcome: 'complete' } : each)),
  ),
  fails(
    'settlement.link-replacement',
    'a new link ends the locks of the old',
    /lost its lock/,
    eachReceiver(({ store }) => store.loseLocks()),
  ),
  differs('settlement.release-before-close', 'the close overtakes it', /^0 of 50/, {
    ...assuming({ releaseBeforeClose: 'lost' }),
    // With this clock stopped, the close wins the race also on a slow machine.
    alter: (bus) => bus.networkClock.stop(),
  }),

  fails(
    'locks.message-renewal',
    'a renewal does nothing',
    /renewed in time/,
    inStores('renew', (_, lock) => lock.until),
  ),
  fails(
    'locks.session-renewal',
    'a renewal does nothing',
    /renewed in time/,
    inSessions('renew', (renew, lock) => lock.until || renew(lock)),
  ),
  differs(
    'locks.message-of-lost-connection',
    'locks end with the socket',
    /ended with its connection/,
    eachReceiver(({ link, store }) => link.onEnd.push((how) => how === 'lost' && store.loseLocks())),
  ),
  differs(
    'locks.session-of-lost-connection',
    'it is freed at once',
    /rose by 0/,
    assuming({ sessionOfLostConnection: 'released' }),
  ),

  fails(
    'sessions.one-holder',
    'the later receiver wins',
    /got the same session/,
    inSessions('open', (open, id) => Object.assign(open(id), { lock: undefined })),
  ),
  fails(
    'sessions.order',
    'returned messages go to the back',
    /order was 3, 0, 1, 2/,
    inSessions('open', (open, id) => Object.assign(open(id), { putBack: open(id).append })),
  ),
  fails(
    'sessions.order',
    'closing a session counts',
    /counts were 1, 1, 1, 0/,
    returning('released', 'abandoned'),
  ),
  fails(
    'sessions.state',
    'state is not kept',
    /did not get the state/,
    inSessions('setState', () => {}),
  ),
  fails(
    'sessions.state',
    'state cannot be cleared',
    /still there/,
    inSessions('setState', (set, session, state) => state && set(session, state)),
  ),
  fails(
    'sessions.peek',
    'locked messages are hidden',
    /1 of 2/,
    eachQueue(({ messages }) =>
      wrap(messages.log, 'from', (from, at) => [...from(at)].filter(({ lock }) => !lock)),
    ),
  ),
  fails(
    'sessions.peek-one',
    'the session is ignored',
    /not give .* alone/,
    eachQueue(({ messages: { log } }) => (log.ofSession = (_, at) => log.from(at))),
  ),
  fails(
    'sessions.listing',
    'the list is empty',
    /with a message was not/,
    inSessions('sortedById', () => []),
  ),
  differs(
    'sessions.listing',
    'state is not enough',
    /only state was not/,
    inSessions('sortedById', (all) => all().filter(({ messageCount }) => messageCount > 0)),
  ),
  differs(
    'sessions.expiry',
    'messages expire singly',
    /^1 of 2/,
    inStores('expireSession', () => false),
  ),

  fails(
    'deferral.by-sequence-number',
    'an abandon ends a deferral',
    /no longer deferred/,
    abandonEndsDeferral,
  ),
  fails('deferral.in-session', 'an abandon ends a deferral', /no longer deferred/, abandonEndsDeferral),
  fails(
    'deferral.in-session',
    'properties are dropped',
    /properties .* were gone/,
    settling(({ outcome }) => ({ outcome })),
  ),
  fails(
    'deferral.in-session',
    'a deferral is an abandon',
    /delivered again/,
    returning('deferred', 'abandoned'),
  ),
  fails(
    'deferral.receive-and-delete',
    'the mode is ignored',
    /still there/,
    inStores('receiveDeferred', (receive, numbers, consumer, session) =>
      receive(numbers, { ...consumer, mode: 'peekLock' }, session),
    ),
  ),
  differs(
    'deferral.delivery-count',
    'a deferral is free',
    /rose by 0/,
    inStores('returnMessage', (give, lock, why) => {
      give(lock, why);
      lock.message.deliveryCount = 0;
    }),
  ),
  fails(
    'deferral.next-session',
    'any session is offered',
    /was offered/,
    eachQueue(({ messages: { sessions } }) => {
      sessions.acceptNext = (holder) => sessions.accept(sessions.all()[0].id, holder);
    }),
  ),

  fails(
    'messages.peek-without-bodies',
    'the wish is ignored',
    /with its body/,
    inQueues('accept', (accept, content, ...rest) => {
      wrap(content, 'encode', (encode, message, options) => encode(message, { ...options, withBody: true }));
      return accept(content, ...rest);
    }),
  ),
  fails(
    'messages.encoding',
    'fields change',
    /: correlationId, whole\./,
    changing({ system: { correlationId: 'other' }, set: new Map([['whole', '7']]) }),
  ),
  fails(
    'messages.size-limit',
    'the limit is lower than stated',
    /refused a step .*MessageSizeExceeded/,
    inQueues('checkMessage', (_, { size }) => {
      if (size > 200_000) throw tooLarge(size, 200_000);
    }),
  ),
  fails(
    'messages.copy',
    'a whole double becomes a long',
    /: double\./,
    changing({ set: new Map([['double', 1n]]) }),
  ),

  fails(
    'sending.batch',
    'a batch is reversed',
    /^0 of 50/,
    inQueues('send', (send, contents) => send(contents.toReversed())),
  ),
  differs(
    'sending.batch-envelope',
    'the envelope applies',
    /schedule and time to live/,
    assuming({ batchEnvelope: 'applied' }),
  ),
  fails(
    'sending.duplicates',
    'scheduled messages are exempt',
    /held 3/,
    inQueues('isDuplicate', (isDuplicate, fields) => !fields.scheduledEnqueueTimeUtc && isDuplicate(fields)),
  ),
  fails(
    'sending.schedule',
    'schedules are ignored',
    /before its time/,
    changing({ system: { scheduledEnqueueTimeUtc: undefined } }),
  ),
  fails(
    'sending.cancel',
    'cancelling does nothing',
    /still there/,
    inQueues('cancelScheduled', () => {}),
  ),
  differs(
    'sending.during-update',
    'a refusal passes',
    /tries such a send again/,
    refusesAfterUpdate('The state is not valid.'),
  ),
  fails(
    'sending.during-update',
    'a refusal passes that sounds final',
    /blame the message/,
    refusesAfterUpdate('It is not supported.'),
  ),

  fails('provision.first-rule', '$Default is added too', /had the rule \$Default/, (bus) =>
    wrap(bus.namespace, 'createSubscription', (create, topic, name, settings, rules) =>
      create(topic, name, settings, [DEFAULT_RULE, ...rules]),
    ),
  ),
  fails('provision.verify', 'a setting is ignored', /described them differently/, (bus) =>
    wrap(bus.namespace, 'createQueue', (create, path, settings) =>
      create(path, { ...settings, lockDuration: 60_000 }),
    ),
  ),
  fails(
    'requests.reply',
    'the reply session is dropped',
    /return address/,
    changing({ system: { replyToSessionId: undefined } }),
  ),

  fails(
    'transactions.commit',
    'a completion is confirmed plainly',
    /without naming/,
    eachReceiver((receiver) => wrap(receiver, 'settle', (settle, ...args) => outcomeIn(settle(...args)))),
  ),
  fails('transactions.rollback', 'work takes effect at once', /failed attempt arrived/, ignoresTransactions),
  fails('transactions.deferred', 'work takes effect at once', /gone after a rollback/, ignoresTransactions),
  fails(
    'transactions.order',
    'a result is overtaken',
    /^28 of 30/,
    eachQueue((queue) => {
      const calls: unknown[][] = [];
      wrap(queue, 'transfer', (transfer, ...args) => {
        if (calls.push(args) > 1) transfer(...args);
        if (calls.length === 2) transfer(...calls[0]);
      });
    }),
  ),

  differs(
    'partitions.peek-beyond',
    'the peek is empty',
    /with 0 messages/,
    assuming({ peekOfUnknownPartition: 'empty' }),
  ),
  fails(
    'partitions.paging',
    'one partition never answers',
    /gave 45 of 48/,
    eachQueue(({ deadLetters: { log }, partitions }) =>
      wrap(log, 'ofPartition', (of, partition, from) =>
        of(partition === partitions[3] ? -1 : partition, from),
      ),
    ),
  ),

  fails(
    'rights.listen-only',
    'requests need Send',
    /the peek and the renewal/,
    assuming({ managementRights: 'listen-and-send' }),
  ),
  differs('rights.passing-through', 'it needs Send', /needs Send/, assuming({ viaEntityRight: 'send' })),

  differs('credits.renewals', 'they are charged', /throttled after \d+ renewals/, charging('renew')),
  differs('credits.settlements', 'they are charged', /throttled after \d+ settlements/, charging('settle')),
];
