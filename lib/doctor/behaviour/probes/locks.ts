import { LockLostError } from '../../../common/errors.js';
import { ignore } from '../../../common/timers.js';
import { COMPLETE } from '../../../connection/settlement.js';
import { differs, fails, inconclusive, ok, type Verdict } from '../../result.js';
import type { Probe, ProbeContext } from '../context.js';
import { SHORT_LOCK_MS } from '../entities.js';

const HOLD_MS = SHORT_LOCK_MS + 2_000;
const RENEW_EVERY_MS = 1_000;
/** The broker needs a moment to notice that a socket has ended. */
const NOTICE_MS = 1_000;

const messageRenewal: Probe = {
  id: 'locks.message-renewal',
  expected: 'Renewals keep a message locked for longer than one lock lasts.',
  guarantee: 7,
  async run(context) {
    const queue = await context.queue('shortLock', [1]);
    const receiver = await queue.receiver();
    const lockedAt = performance.now();
    const message = await receiver.next();
    const renew = (): Promise<Date> => queue.source.renewLock(message);
    return holdByRenewing(context, lockedAt, renew, () => receiver.complete(message));
  },
};

const sessionRenewal: Probe = {
  id: 'locks.session-renewal',
  expected: 'Renewals keep a session and its message locked for longer than one lock lasts.',
  guarantee: 2,
  async run(context) {
    const queue = await context.queue('shortLockSessions', [1]);
    const lockedAt = performance.now();
    const session = await queue.session();
    const message = await session.next();
    const renew = (): Promise<Date> => session.link.renewLock();
    return holdByRenewing(context, lockedAt, renew, () => session.complete(message));
  },
};

async function holdByRenewing(
  context: ProbeContext,
  lockedAt: number,
  renew: () => Promise<Date>,
  complete: () => Promise<void>,
): Promise<Verdict> {
  const until = performance.now() + HOLD_MS;
  const expiries: Date[] = [];
  try {
    while (performance.now() < until) {
      const askedAt = performance.now();
      expiries.push(await renew());
      lockedAt = askedAt;
      await context.wait(RENEW_EVERY_MS);
    }
    await complete();
  } catch (error) {
    if (!(error instanceof LockLostError)) throw error;
    if (performance.now() - lockedAt < SHORT_LOCK_MS)
      return fails('The lock was lost although it was renewed in time.');
    const seen = 'This machine or its network was too slow to renew the lock in time.';
    return { ...inconclusive(seen), isTemporary: true };
  }
  const gainedMs = Number(expiries.at(-1)) - Number(expiries[0]);
  return gainedMs > 0
    ? ok(`A lock of ${SHORT_LOCK_MS / 1000} s held for ${HOLD_MS / 1000} s.`)
    : fails('The renewals did not move the end of the lock.');
}

const messageOfLostConnection: Probe = {
  id: 'locks.message-of-lost-connection',
  expected:
    "A message's lock outlives its connection, so another connection can renew it and complete the message.",
  guarantee: 7,
  async run(context) {
    const queue = await context.queue('plain', [1]);
    const message = await (await queue.receiver()).next();
    queue.dropConnection();
    // The peek opens the new connection, because the SDK gives a renewal only 5 s.
    await Promise.all([queue.source.probe(), context.wait(NOTICE_MS)]);
    try {
      await queue.source.renewLock(message);
      await queue.source.settleByToken(message, COMPLETE);
      return ok('Another connection renewed the lock and completed the message.');
    } catch (error) {
      if (!(error instanceof LockLostError)) throw error;
      return differs('The lock ended with its connection, so a handler that was running then runs again.');
    }
  },
};

const sessionOfLostConnection: Probe = {
  id: 'locks.session-of-lost-connection',
  expected:
    'The session of a killed process stays locked until its lock expires, which counts as a delivery.',
  guarantee: 7,
  async run(context) {
    const queue = await context.queue('shortLockSessions', [1]);
    const first = await (await queue.session()).next();
    queue.dropConnection();
    const droppedAt = performance.now();
    const session = await queue.session();
    const waited = ((performance.now() - droppedAt) / 1000).toFixed(1);
    const second = await session.next();
    await session.complete(second).catch(ignore);

    const counted = (second.deliveryCount ?? 0) - (first.deliveryCount ?? 0);
    const seen = `With a lock of ${SHORT_LOCK_MS / 1000} s, the session was free after ${waited} s, and its message's delivery count rose by ${counted}.`;
    // Where the broker counts no delivery, the transport counts the crashes itself.
    return counted === 1 ? ok(seen) : counted === 0 ? differs(seen) : fails(seen);
  },
};

export const LOCK_PROBES = [messageRenewal, sessionRenewal, messageOfLostConnection, sessionOfLostConnection];
