import type { SourceAddress } from '../connection/entity.js';
import type { Source } from '../connection/links.js';
import { isAboutSessions } from '../connection/translate-error.js';
import { keyOf } from '../message/key.js';
import { browse } from './browse.js';
import { ruleOutTopic } from './management.js';
import type { OperationContext, Outcome } from './operation.js';
import { forEachConcurrently, removeMessages, type RemoveOptions } from './remove-messages.js';

const PAGE = 100;
const QUIET_MS = 2_000;
const CONCURRENT_SESSIONS = 8;

/** The active messages that an entity held at one moment. Those that come later are not purged. */
export interface ActiveMessages {
  source: Source;
  count: number;
  /** The sequence numbers, by session id. */
  bySession: Map<string | undefined, Set<string>>;
}

export async function findActive(context: OperationContext, address: SourceAddress): Promise<ActiveMessages> {
  const source = context.connection.openSource(address);
  const found: ActiveMessages = { source, count: 0, bySession: new Map() };
  for await (const message of browse(context, address)) {
    if (message.state !== 'active') continue;
    const keys = found.bySession.get(message.sessionId) ?? new Set();
    found.bySession.set(message.sessionId, keys.add(keyOf(message)));
    found.count++;
  }
  if (found.count === 0) await ruleOutTopic(context, address, 'messages');
  return found;
}

/** Messages and sessions that a consumer holds are left to it. */
export async function purgeActive(
  context: OperationContext,
  { source, count: total, bySession }: ActiveMessages,
): Promise<Outcome> {
  let done = 0;
  const options: RemoveOptions = {
    pageSize: PAGE,
    waitMs: QUIET_MS,
    retryMs: context.connection.operationTimeoutMs,
    signal: context.signal,
    onRemoved() {
      done++;
      context.onProgress?.({ step: 'removed', done, total });
    },
  };
  if (total === 0) return { done };
  const all = [...bySession.values()].flatMap((keys) => [...keys]);
  try {
    // A message may have a session id in an entity without sessions, so only the broker can tell which kind this is.
    await removeMessages(() => source.openLink(), all, options).catch((error) => {
      if (!isAboutSessions(error)) throw error;
      return forEachConcurrently(bySession, CONCURRENT_SESSIONS, ([id = '', keys]) =>
        removeMessages(() => source.acceptSession(id), keys, options),
      );
    });
    return { done };
  } catch (error) {
    return { done, error: error as Error };
  }
}
