import { MessageTooLargeError } from '../connection/errors.js';
import { Conditions } from '../connection/timing.js';
import type { WireMessage } from '../message/message.js';
import { laneKeyOf } from './batch.js';
import { PartialSendError } from './errors.js';
import type { SendFailure } from './errors.js';
import type { Parcel } from './lanes.js';
import type { SendQueue } from './send-queue.js';

// What one call keeps unconfirmed: enough to fill the link, and little enough to leave room for others.
const WINDOW_MESSAGES = 10_000;
const WINDOW_BYTES = 32 * 1024 * 1024;

/** One call that sends many messages. A failure never lets a later message of the same session through. */
export class BulkSend {
  private readonly pending = new Map<Parcel, number>();
  private pendingBytes = 0;
  private taken = 0;
  private stopped = false;
  private readonly failures: SendFailure[] = [];
  private readonly brokenLanes = new Map<string, unknown>();
  private readonly conditions = new Conditions();

  constructor(private readonly queue: SendQueue) {}

  async run(
    messages: Iterable<WireMessage> | AsyncIterable<WireMessage>,
    signal?: AbortSignal,
  ): Promise<void> {
    const abort = (): void => {
      this.stopped = true;
      for (const parcel of this.pending.keys()) this.queue.finish(parcel, signal?.reason);
    };
    signal?.addEventListener('abort', abort);
    try {
      await this.feed(messages, signal);
    } catch (error) {
      this.failures.push({ index: this.taken, error });
    }
    await this.conditions.until(() => this.pending.size === 0);
    signal?.removeEventListener('abort', abort);
    if (this.failures.length > 0) throw this.error();
  }

  private async feed(
    messages: Iterable<WireMessage> | AsyncIterable<WireMessage>,
    signal: AbortSignal | undefined,
  ): Promise<void> {
    // An array joins the queue in this very tick, ahead of whatever the caller sends next.
    if (Symbol.iterator in messages) {
      for (const message of messages) {
        if (this.isFull) await this.conditions.until(() => !this.isFull);
        if (!this.take(message, signal)) return;
      }
      return;
    }
    for await (const message of messages) {
      if (!this.take(message, signal)) return;
      if (this.isFull) await this.conditions.until(() => !this.isFull);
    }
  }

  private get isFull(): boolean {
    const { maxQueuedMessages, maxQueuedBytes } = this.queue.settings;
    return (
      this.pending.size >= Math.min(WINDOW_MESSAGES, maxQueuedMessages / 2) ||
      this.pendingBytes >= Math.min(WINDOW_BYTES, maxQueuedBytes / 4)
    );
  }

  private take(message: WireMessage, signal: AbortSignal | undefined): boolean {
    if (this.stopped && this.failures.length > 0) return false;
    signal?.throwIfAborted();
    const laneKey = laneKeyOf(message);
    if (this.brokenLanes.has(laneKey)) {
      this.failures.push({ index: this.taken++, error: this.brokenLanes.get(laneKey) });
      return true;
    }
    const parcel = this.queue.add(message, (error) => this.onDone(parcel, error));
    this.pending.set(parcel, this.taken++);
    this.pendingBytes += parcel.bytes;
    return true;
  }

  private onDone(parcel: Parcel, error: unknown): void {
    const index = this.pending.get(parcel) as number;
    this.pending.delete(parcel);
    this.pendingBytes -= parcel.bytes;
    if (error !== undefined) {
      this.failures.push({ index, error });
      this.stopped ||= !(error instanceof MessageTooLargeError);
      this.breakLane(laneKeyOf(parcel.message), error);
    }
    this.conditions.changed();
  }

  private breakLane(laneKey: string, error: unknown): void {
    if (laneKey === '' || this.brokenLanes.has(laneKey)) return;
    this.brokenLanes.set(laneKey, error);
    for (const parcel of this.pending.keys()) {
      if (laneKeyOf(parcel.message) === laneKey) this.queue.finish(parcel, error);
    }
  }

  private error(): unknown {
    const failed = this.failures.sort((a, b) => a.index - b.index);
    const failedIndexes = new Set(failed.map(({ index }) => index));
    const sent = Array.from({ length: this.taken }, (_, index) => index).filter(
      (index) => !failedIndexes.has(index),
    );
    return sent.length === 0 ? failed[0].error : new PartialSendError(this.queue.outlet.path, sent, failed);
  }
}
