import { InvalidMessageError } from '../common/errors.js';
import type { Log } from '../common/log.js';
import { Semaphore } from '../common/semaphore.js';
import { pauseAfterFailure, retry } from '../connection/retry.js';
import { LargeBodyProperty } from '../message/large-body.js';
import { checkHeaderSize } from '../message/limits.js';
import { idToText, type WireMessage } from '../message/message.js';
import type { ClaimCheckSettings } from './options.js';
import { callStore, isStoreOutage, sha256Of } from './store.js';

const MAX_UPLOADS = 16;
const CHECK_TIMEOUT_MS = 5_000;

/** Puts the bodies of outgoing messages in the store, and leaves a claim in each message. */
export class ClaimCheck {
  private readonly uploads = new Semaphore(MAX_UPLOADS);

  constructor(private readonly settings: ClaimCheckSettings) {}

  /** Rejects if the store can never work. An outage is only logged, since the app may have other work. */
  async checkStore(log: Log): Promise<void> {
    const { store } = this.settings;
    try {
      await callStore('be checked', { timeoutMs: CHECK_TIMEOUT_MS }, async (signal) => store.check?.(signal));
    } catch (error) {
      if (!isStoreOutage(error)) throw (error as Error).cause;
      log.warn(error.message);
    }
  }

  /** Returns an error if the store would have deleted the body by the time for which the message is scheduled. */
  retentionErrorFor({ scheduledEnqueueTimeUtc: at }: WireMessage): Error | undefined {
    const { retentionMs = Infinity } = this.settings;
    if (!at || at.getTime() - Date.now() < retentionMs) return undefined;
    return new InvalidMessageError(
      `The message is scheduled for ${at.toISOString()}, but its body would be deleted before then: "claimCheck.retentionMs" is ${retentionMs}.`,
    );
  }

  async store(message: WireMessage, signal: AbortSignal): Promise<WireMessage> {
    const retentionError = this.retentionErrorFor(message);
    if (retentionError) throw retentionError;
    const hash = sha256Of(message.body);
    const name = nameFor(message.messageId, hash);
    const claim: WireMessage = {
      ...message,
      // The text is for people who look into the queue. It must not be JSON; see `LARGE_BODY_TYPE`.
      body: Buffer.from(`The body of this message is in the blob ${name}.`),
      applicationProperties: {
        ...message.applicationProperties,
        [LargeBodyProperty.claim]: name,
        [LargeBodyProperty.claimSize]: message.body.length,
        [LargeBodyProperty.claimHash]: hash,
      },
    };
    checkHeaderSize(claim);
    await this.upload(name, message.body, signal);
    return claim;
  }

  private upload(name: string, bytes: Buffer, signal: AbortSignal): Promise<void> {
    const { store, timeoutMs } = this.settings;
    const deadline = performance.now() + timeoutMs;
    const attempt = (): Promise<void> =>
      this.uploads.run(() =>
        callStore(`take the blob ${name}`, { timeoutMs, signal }, (ended) => store.put(name, bytes, ended)),
      );
    const pauseAfter = (error: unknown, failures: number): number | undefined =>
      isStoreOutage(error) && performance.now() < deadline ? pauseAfterFailure(failures) : undefined;
    return retry(attempt, pauseAfter, signal);
  }
}

/**
 * The name follows from the message, so an outbox row that is relayed again leaves no second blob. It follows from
 * the bytes too, so a message can never replace the body of another that has the same id.
 */
function nameFor(messageId: string, hash: string): string {
  const bytes = Buffer.from(sha256Of(hash + messageId), 'hex').subarray(0, 16);
  // These bits mark a UUID of version 8, which is the version for names that are made from a SHA-256 hash.
  bytes[6] = (bytes[6] & 0x0f) | 0x80;
  bytes[8] = (bytes[8] & 0x3f) | 0x80;
  return idToText(bytes);
}
