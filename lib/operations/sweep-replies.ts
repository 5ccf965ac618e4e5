import { keyOf } from '../message/key.js';
import type { ReceivedMessage } from '../message/message.js';
import { isReply } from '../message/reply.js';
import { browse } from './browse.js';
import type { OperationContext, Outcome } from './operation.js';
import { forEachConcurrently, removeMessages } from './remove-messages.js';

/** The sessions of a reply queue that are old enough to be swept, whether or not somebody holds them. */
export type StaleSessions = Map<string, { keys: Set<string>; hasExpired: boolean }>;

export interface Swept extends Outcome {
  sessions: number;
  sessionsInUse: number;
}

// Together they ask for 800 replies at a time, which fits into the 1,000 credits of a second on Standard.
const CONCURRENT_SESSIONS = 32;
const PAGE = 25;
// A session may be refused, without any progress, for this many operation timeouts.
const RETRY_TIMEOUTS = 3;

// Asking for the messages of an expired session makes the broker drop them all, so none will come.
const EXPIRY_WAIT_MS = 500;

/** Finds the sessions that hold nothing but old replies. In a queue of orders, named by mistake, it finds none. */
export async function findStaleSessions(
  context: OperationContext,
  entity: string,
  olderThanMs: number,
): Promise<StaleSessions> {
  const before = Date.now() - olderThanMs;
  // A reply from another language has no mark of ours, and is trusted only in a queue that is named for replies.
  const isAnyReply = (message: ReceivedMessage): boolean =>
    isReply(message) || (/replies$/i.test(entity) && message.correlationId !== undefined);
  const stale: StaleSessions = new Map();
  const spared = new Set<string>();
  for await (const message of browse(context, { entity })) {
    const { sessionId: id, enqueuedTimeUtc, expiresAtUtc, state } = message;
    if (id === undefined)
      throw new Error(`${entity} is not a reply queue: it has a message with no session.`);
    if (!isAnyReply(message) || state !== 'active' || enqueuedTimeUtc!.getTime() > before) spared.add(id);
    const session = stale.get(id) ?? { keys: new Set(), hasExpired: false };
    stale.set(id, session);
    session.keys.add(keyOf(message));
    session.hasExpired ||= expiresAtUtc!.getTime() < Date.now();
  }
  for (const id of spared) stale.delete(id);
  return stale;
}

export function repliesIn(sessions: StaleSessions): number {
  return [...sessions.values()].reduce((sum, { keys }) => sum + keys.size, 0);
}

/** A session that a client holds is left, because the client is alive. */
export async function sweepReplies(
  context: OperationContext,
  entity: string,
  stale: StaleSessions,
): Promise<Swept> {
  const source = context.connection.openSource({ entity });
  const { operationTimeoutMs } = context.connection;
  const emptied: StaleSessions = new Map();
  let [done, sessionsInUse] = [0, 0];
  let error: Error | undefined;
  try {
    await forEachConcurrently(stale, CONCURRENT_SESSIONS, async ([id, session]) => {
      const wasFree = await removeMessages(() => source.acceptSession(id), session.keys, {
        pageSize: PAGE,
        waitMs: session.hasExpired ? EXPIRY_WAIT_MS : operationTimeoutMs,
        retryMs: RETRY_TIMEOUTS * operationTimeoutMs,
        signal: context.signal,
        onRemoved: () => done++,
      });
      if (wasFree) emptied.set(id, session);
      else sessionsInUse++;
      context.onProgress?.({ step: 'swept', done: emptied.size + sessionsInUse, total: stale.size });
    });
    // The broker does not report what it dropped as expired, so count what remains.
    let left = 0;
    for await (const message of browse(context, { entity })) {
      if (emptied.get(message.sessionId ?? '')?.keys.has(keyOf(message))) left++;
    }
    done = repliesIn(emptied) - left;
    if (left > 0) error = new Error(`${left} old replies could not be removed.`);
  } catch (cause) {
    error = cause as Error;
  }
  return { done, sessions: emptied.size, sessionsInUse, error };
}
