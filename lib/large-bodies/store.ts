import { createHash } from 'node:crypto';
import { AbortWatch } from '../common/abort-watch.js';
import { summarizeError } from '../common/error-text.js';
import { BodyStoreError, ConfigurationError } from '../common/errors.js';
import { stallTolerantTimeout } from '../common/timers.js';

/**
 * Where the claim check keeps bodies. A name is always a UUID. Throw a `ConfigurationError` for a failure that
 * trying again cannot mend, such as a missing right. Any other error counts as an outage.
 */
export interface BodyStore {
  /** Stores the bytes whole or not at all. A name that is stored again comes with the same bytes. */
  put(name: string, bytes: Buffer, signal: AbortSignal): Promise<void>;
  /** Resolves with the first `maxBytes` bytes, or with undefined if nothing has that name. */
  get(name: string, maxBytes: number, signal: AbortSignal): Promise<Buffer | undefined>;
  /** Runs as the app starts. A `ConfigurationError` fails the start. */
  check?(signal: AbortSignal): Promise<void>;
}

const aborts = new AbortWatch();

/** Runs one call of a store. It ends at the timeout or the signal, even if the store ignores its own signal. */
export async function callStore<Result>(
  action: string,
  { timeoutMs, signal }: { timeoutMs: number; signal?: AbortSignal },
  call: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const timeout = new AbortController();
  const cancelTimeout = stallTolerantTimeout(timeoutMs, () =>
    timeout.abort(new Error(`It did not finish within ${timeoutMs} ms.`)),
  );
  try {
    return await aborts.raceAny([signal, timeout.signal], async (ended) => call(ended));
  } catch (cause) {
    signal?.throwIfAborted();
    throw new BodyStoreError(`The store of "claimCheck" could not ${action}. ${summarizeError(cause)}`, {
      cause,
    });
  } finally {
    cancelTimeout();
  }
}

export function isStoreOutage(error: unknown): error is BodyStoreError {
  return error instanceof BodyStoreError && !(error.cause instanceof ConfigurationError);
}

export function sha256Of(data: Buffer | string): string {
  return createHash('sha256').update(data).digest('hex');
}
