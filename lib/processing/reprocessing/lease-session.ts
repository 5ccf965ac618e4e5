import { SessionLockedError } from '../../common/errors.js';
import { sleep } from '../../common/timers.js';
import { pauseAfterFailure } from '../../connection/retry.js';
import { isTransient } from '../../connection/translate-error.js';
import { LockedSession, type SessionLease } from '../sessions/locked-session.js';
import type { ReprocessRun } from './run.js';

// This is long enough for a busy session to reach the end of its time slice.
const MAX_LOCK_WAIT_MS = 10_000;
// A handler of this process gets longer to end. It may be waiting for whoever asks, so this wait has a limit too.
const MAX_HANDLER_WAIT_MS = 60_000;

/** How many sessions a replay, or all resumes together, may hold at once. */
export function mostLeases({ entity, services }: ReprocessRun): number {
  const { maxConcurrentSessions } = services.settings;
  // A transactional endpoint can hold only so many sessions, and its workers need one more than they serve.
  const spareSessions = Math.max(entity.maxSessions - maxConcurrentSessions - 1, 1);
  return Math.min(maxConcurrentSessions, spareSessions);
}

/**
 * Gets the use of one session: from the handler that asked, from this process between two of its messages, or from
 * the broker. Resolves with nothing if it stays locked, or if the endpoint stops.
 */
export async function leaseSession(run: ReprocessRun, sessionId: string): Promise<SessionLease | undefined> {
  const { entity, services, stopped, caller } = run;
  const callerSession = caller?.origin.session;
  // `Delivery.runNested` already passes the loss of the caller's session on, so `adopt` has nothing to do.
  if (callerSession?.sessionId === sessionId)
    return { link: callerSession, adopt: (delivery) => delivery, end: async () => {} };

  // Two handlers may each ask for the other's session, so a handler gives up sooner.
  const handlerWaitMs = caller ? MAX_LOCK_WAIT_MS : MAX_HANDLER_WAIT_MS;
  let deadline = performance.now() + MAX_LOCK_WAIT_MS;
  let outage: unknown;
  for (let failures = 1; performance.now() < deadline && !stopped.aborted; failures++) {
    const locked = services.lockedSessions.get(sessionId);
    if (locked) {
      const lease = await locked.lease(handlerWaitMs, stopped);
      if (lease || locked.isUsable) return lease;
      deadline = performance.now() + MAX_LOCK_WAIT_MS;
    }
    try {
      return await leaseAccepted(
        new LockedSession(await entity.acceptSession(sessionId), entity, services),
        stopped,
      );
    } catch (error) {
      outage = isTransient(error) ? error : undefined;
      if (!outage && !(error instanceof SessionLockedError)) throw error;
      // A session that keeps getting messages is free only for moments, so the pause for a locked one stays short.
      await sleep(pauseAfterFailure(outage ? failures : 1), stopped);
    }
  }
  if (outage && !stopped.aborted) throw outage;
  return undefined;
}

/** Nothing else receives from this session, so it is closed when the lease ends. */
async function leaseAccepted(
  session: LockedSession,
  stopped: AbortSignal,
): Promise<SessionLease | undefined> {
  const lease = await session.lease(MAX_LOCK_WAIT_MS, stopped);
  const end = async (): Promise<void> => {
    await lease?.end();
    await session.close();
  };
  if (!lease) await end();
  return lease && { ...lease, end };
}
