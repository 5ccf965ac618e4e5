import { randomUUID } from 'node:crypto';
import { BrokerRefusedError, ConfigurationError, SessionLockedError } from './errors.js';
import type { SessionLink, Source } from './source.js';

/**
 * Takes a session that nobody has used, which works on any entity with sessions, even an empty one.
 * So a failure says that the entity cannot serve us, and why.
 */
export async function acceptFreshSession(source: Source, remedy: string): Promise<SessionLink> {
  try {
    return await source.acceptSession(randomUUID());
  } catch (cause) {
    const refused = cause instanceof BrokerRefusedError && cause.scope === 'request';
    if (!refused && !(cause instanceof SessionLockedError)) throw cause;
    // The SDK calls any refusal of a named session "locked". A peek finds the other causes.
    await source.probe();
    throw new ConfigurationError(`${JSON.stringify(source.path)} has no sessions. ${remedy}`, { cause });
  }
}
