import { ignore } from '../connection/timing.js';
import { isTransient } from '../connection/translate-error.js';
import { encodeMessage } from '../message/encode.js';
import type { MessageOptions } from '../message/message.js';
import { writeReply } from '../message/reply.js';
import type { Reply, ReturnAddress } from '../message/reply.js';
import type { ReplySenders } from './reply-senders.js';

/** The replies to one request. Each waits for the one before, so that none overtakes a failed one. */
export class ReplyStream {
  private index = 0;
  private ended = false;
  /** Held for a turn, so that a last value and the end travel as one message. */
  private held?: { value: unknown; options?: MessageOptions };
  private flush?: NodeJS.Immediate;
  private sending: Promise<void> = Promise.resolve();

  constructor(
    private readonly senders: ReplySenders,
    private readonly address: ReturnAddress,
    /** Whether an outage is still worth waiting out. */
    private readonly callerWaits: () => boolean,
  ) {}

  next(value: unknown, options?: MessageOptions): void {
    this.sendHeld(true);
    this.held = { value, options };
    this.flush = setImmediate(() => this.sendHeld(true));
  }

  /** Resolves when the broker has accepted every reply. */
  end(): Promise<void> {
    if (this.held) this.sendHeld(false);
    else this.send({ kind: 'empty' });
    return this.sending;
  }

  fail(error: unknown): Promise<void> {
    this.sendHeld(true);
    this.send({ kind: 'error', error });
    return this.sending;
  }

  /** After `end()` or `fail()` has rejected: sends an error in place of the reply that could not go. */
  failInstead(error: unknown): Promise<void> {
    this.sending = Promise.resolve();
    this.ended = false;
    return this.fail(error);
  }

  /** For a request that will run again: what is still held is not sent. */
  async suspend(): Promise<void> {
    clearImmediate(this.flush);
    await this.sending.catch(ignore);
  }

  private sendHeld(more: boolean): void {
    clearImmediate(this.flush);
    if (this.held) this.send({ kind: 'value', ...this.held, more });
    this.held = undefined;
  }

  private send(reply: Reply): void {
    if (this.ended) return;
    this.ended = reply.kind !== 'value' || !reply.more;
    this.sending = this.sending.then(async () => {
      const message = encodeMessage(writeReply(this.address, this.index, reply));
      for (;;) {
        try {
          await this.senders.send(this.address.queue, message);
          this.index++;
          return;
        } catch (error) {
          if (!isTransient(error) || !this.callerWaits()) throw error;
        }
      }
    });
    this.sending.catch(ignore);
  }
}
