import type { BodyStoreError } from '../../common/errors.js';
import { pauseAfterFailure, retry } from '../../connection/retry.js';
import type { LargeBodyReader } from '../../large-bodies/reader.js';
import { isStoreOutage } from '../../large-bodies/store.js';
import { hasLargeBody } from '../../message/large-body.js';
import type { ReceivedMessage } from '../../message/message.js';

/** Restores the large replies of one call. Its later replies wait behind them, and those of other calls do not. */
export class LargeReplies {
  /** The failure of the store after which a download is being tried again. */
  outage?: BodyStoreError;
  private readonly ended = new AbortController();
  private latest = Promise.resolve();

  constructor(
    private readonly reader: LargeBodyReader,
    private readonly onReply: (message: ReceivedMessage) => void,
    private readonly onError: (error: unknown) => void,
  ) {}

  add(message: ReceivedMessage): void {
    this.latest = this.latest.then(() => this.pass(message)).catch(this.onError);
  }

  end(): void {
    this.ended.abort();
  }

  private async pass(message: ReceivedMessage): Promise<void> {
    const { signal } = this.ended;
    if (hasLargeBody(message) && !signal.aborted) message = await this.restore(message, signal);
    if (!signal.aborted) this.onReply(message);
  }

  /** A reply is delivered only once, so an outage of the store is waited out until the call ends. */
  private async restore(message: ReceivedMessage, signal: AbortSignal): Promise<ReceivedMessage> {
    const attempt = (): Promise<ReceivedMessage> =>
      this.reader.withRoomFor(message, signal, () => this.reader.restore(message, signal));
    const pauseAfter = (error: unknown, failures: number): number | undefined => {
      this.outage = isStoreOutage(error) ? error : undefined;
      return this.outage && pauseAfterFailure(failures);
    };
    const restored = await retry(attempt, pauseAfter, signal);
    this.outage = undefined;
    return restored;
  }
}
