import { Condition } from '../common/condition.js';
import { SessionLockedError } from '../common/errors.js';
import { ignore } from '../common/timers.js';
import type { Link } from '../connection/links.js';
import { retryWhileUnavailable } from '../connection/retry.js';
import { COMPLETE, RELEASE } from '../connection/settlement.js';
import { isTransient } from '../connection/translate-error.js';
import { keyOf } from '../message/key.js';
import type { ReceivedMessage } from '../message/message.js';
import { allOrFirstError } from '../processing/reprocessing/scan-matches.js';

export interface RemoveOptions {
  pageSize: number;
  /** How long to wait for a page, before the rest count as gone. */
  waitMs: number;
  /** How long the broker may be unavailable while no message is removed. */
  retryMs: number;
  signal: AbortSignal;
  onRemoved(): void;
}

/**
 * Removes the messages with these sequence numbers, which lie at the front of a queue or session. It resolves with
 * false if another receiver holds the session.
 */
export async function removeMessages(
  openLink: () => Promise<Link>,
  keys: Iterable<string>,
  options: RemoveOptions,
): Promise<boolean> {
  const left = new Set(keys);
  const attempt = async (): Promise<void> => {
    options.signal.throwIfAborted();
    const link = await openLink();
    await completeAll(link, left, options).finally(() => link.close());
  };
  // Throttling refuses or ends the link, so the work goes on for as long as it advances.
  for (;;) {
    const sizeBefore = left.size;
    try {
      await retryWhileUnavailable(attempt, options.retryMs, options.signal);
      return true;
    } catch (error) {
      if (error instanceof SessionLockedError) return false;
      if (!isTransient(error) || left.size === sizeBefore) throw error;
    }
  }
}

/** Works on `count` items at a time. After a failure it begins no more, and throws when those under way have ended. */
export function forEachConcurrently<Item>(
  items: Iterable<Item>,
  count: number,
  work: (item: Item) => Promise<unknown>,
): Promise<void> {
  const waiting = [...items];
  const worker = async (): Promise<void> => {
    while (waiting.length > 0) await work(waiting.pop()!);
  };
  const dropRest = (error: unknown): never => {
    waiting.length = 0;
    throw error;
  };
  return allOrFirstError(Array.from({ length: count }, () => worker().catch(dropRest)));
}

/** Deletes each completed message from `left`. It ends with the first page that has any other message, which it releases. */
async function completeAll(link: Link, left: Set<string>, options: RemoveOptions): Promise<void> {
  const { pageSize, waitMs, signal } = options;
  const arrived: ReceivedMessage[] = [];
  const condition = new Condition();
  let loss: Error | undefined;
  link.listen({
    onMessage(message) {
      arrived.push(message);
      condition.changed();
    },
    onLost(reason) {
      loss = reason;
      condition.changed();
    },
  });
  const settle = async (message: ReceivedMessage): Promise<void> => {
    if (!left.has(keyOf(message))) return link.settle(message, RELEASE).catch(ignore);
    await link.settle(message, COMPLETE);
    left.delete(keyOf(message));
    options.onRemoved();
  };
  while (left.size > 0 && !signal.aborted) {
    const [sizeBefore, expected] = [left.size, Math.min(left.size, pageSize)];
    link.grant(expected);
    await condition.until(() => arrived.length >= expected || loss !== undefined, { ms: waitMs });
    // Unused credit would lock a message that comes later.
    if (link.credit > 0 && !loss) await link.drain();
    const outcomes = await Promise.allSettled(arrived.splice(0).map(settle));
    if (loss && isTransient(loss)) throw loss;
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
    if (sizeBefore - left.size < expected) return;
  }
}
