import { detached } from '../../common/detached.js';
import { UnauthorizedError } from '../../common/errors.js';
import { endsWithin, ignore } from '../../common/timers.js';
import { encodeMessage } from '../../message/encode.js';
import { writeReply, type ReturnAddress } from '../../message/reply.js';
import { SendLinkHolder } from '../queue/link-holder.js';
import { SendQueue } from '../queue/send-queue.js';
import { Sender } from '../sender.js';
import type { ReplyQueue } from './reply-receiver.js';
import { sharedAttempt } from './shared-attempt.js';

const CLOSE_WAIT_MS = 1_000;

/** The caller's side of stream checks, which tells a server whether a stream is still read. */
export class StreamAnswers {
  /**
   * Whether our credential may send to the reply queue. A server ends a stream whose checks go
   * unanswered, so a request must not invite checks before this is known.
   */
  areAllowed?: boolean;
  private sendQueue?: SendQueue;
  private readonly closed = new AbortController();
  /** Tries to set `areAllowed`. It rejects if the queue could take no reply from a server either. */
  readonly tryToCheckSendRight = sharedAttempt(() => this.checkSendRight(), this.closed.signal);

  constructor(private readonly replyQueue: ReplyQueue) {}

  /** After "yes" the server keeps listening, so that "no" can follow without another check. */
  answer(check: ReturnAddress, isReading: boolean): void {
    const reply = { kind: 'value', value: isReading, more: isReading } as const;
    // A lost answer is made up for by the next check, or by the server's timeout.
    detached(async () => {
      this.sendQueue ??= new SendQueue(this.createLink());
      const message = encodeMessage(writeReply(check, isReading ? 0 : 1, reply));
      await new Sender(this.sendQueue).enqueue(message, undefined, { unordered: true });
    }).catch(ignore);
  }

  async close(): Promise<void> {
    this.closed.abort();
    if (!this.sendQueue) return;
    await endsWithin(CLOSE_WAIT_MS, this.sendQueue.close());
    await this.sendQueue.link.close();
  }

  private async checkSendRight(): Promise<void> {
    try {
      const link = this.createLink();
      await link.open();
      this.areAllowed = true;
      // Most callers never read a stream, and need not keep the link.
      void link.close();
    } catch (error) {
      if (!(error instanceof UnauthorizedError)) throw error;
      this.areAllowed = false;
    }
  }

  private createLink(): SendLinkHolder {
    return new SendLinkHolder(this.replyQueue.provider(), this.replyQueue.name);
  }
}
