import { BrokerRefusedError, ClosedError, MessageTooLargeError } from '../connection/errors.js';
import { pauseAfterFailure } from '../connection/retry.js';
import type { SendLink } from '../connection/send-link.js';
import { Conditions, endsWithin } from '../connection/timing.js';
import { isTransient, sdkCodeOf } from '../connection/translate-error.js';
import type { WireMessage } from '../message/message.js';
import { BatchMeter, laneKeyOf, sizeOf } from './batch.js';
import { SendQueueFullError } from './errors.js';
import { Lanes } from './lanes.js';
import type { Lane, Parcel } from './lanes.js';
import type { SendQueueSettings } from './options.js';
import type { Outlet } from './outlet.js';

// With fewer, callers that are out of step wait for each other: 8 gave 0.8 of the rate at a 30 ms round trip.
const MAX_TRANSFERS = 64;

/** Batches what is sent in one turn of the event loop, and retries it in order. */
export class SendQueue {
  private readonly lanes = new Lanes();
  private readonly conditions = new Conditions();
  private queued = 0;
  private queuedBytes = 0;
  private transfers = 0;
  /** Drops to one after a failure, and grows back with each success. */
  private maxTransfers = MAX_TRANSFERS;
  private failures = 0;
  /** Set while a flush is already due: next turn, after a pause, or when the link has opened. */
  private flushDue = false;
  private pause?: NodeJS.Timeout;
  /** A partitioned entity with duplicate detection refuses batches without a key. */
  private batchKeyless = true;
  private closing?: Promise<void>;

  constructor(
    readonly outlet: Outlet,
    readonly settings: SendQueueSettings,
  ) {}

  get isIdle(): boolean {
    return this.queued === 0;
  }

  /** `onDone` is called once, when the broker has accepted the message or it has failed. */
  add(message: WireMessage, onDone: Parcel['onDone']): Parcel {
    const { sendTimeoutMs, maxQueuedMessages, maxQueuedBytes } = this.settings;
    const bytes = sizeOf(message);
    if (this.closing) throw this.closedError();
    if (this.queued >= maxQueuedMessages || (this.queued > 0 && this.queuedBytes + bytes > maxQueuedBytes)) {
      throw new SendQueueFullError(
        `${this.queued} messages (${this.queuedBytes} bytes) are waiting for ${JSON.stringify(this.outlet.path)}. Await your sends, or raise maxQueuedMessages or maxQueuedBytes.`,
      );
    }
    const parcel = {
      message,
      bytes,
      onDone,
      deadline: performance.now() + sendTimeoutMs,
      alone: false,
      done: false,
    };
    this.queued++;
    this.queuedBytes += bytes;
    this.lanes.add(laneKeyOf(message), parcel);
    this.flushSoon();
    return parcel;
  }

  /** Ends a parcel's wait. One that is already on the wire may still arrive. */
  finish(parcel: Parcel, error?: unknown): void {
    if (parcel.done) return;
    parcel.done = true;
    this.queued--;
    this.queuedBytes -= parcel.bytes;
    parcel.onDone(error);
    this.conditions.changed();
  }

  /** Sends what waits, for as long as a send may take. */
  close(): Promise<void> {
    this.closing ??= (async () => {
      await endsWithin(
        this.settings.sendTimeoutMs,
        this.conditions.until(() => this.isIdle),
      );
      this.failWaiting(this.closedError(), Infinity);
      clearTimeout(this.pause);
    })();
    return this.closing;
  }

  private flushSoon(): void {
    if (this.flushDue) return;
    this.flushDue = true;
    setImmediate(() => this.flush());
  }

  private flush(): void {
    this.flushDue = false;
    if (this.pause || !this.lanes.anyReady) return;
    const link = this.outlet.openLink;
    if (!link) return void this.openThenFlush();

    for (const lane of this.lanes.turns) {
      if (this.transfers >= this.maxTransfers) break;
      const meter = new BatchMeter(link.maxBatchBytes);
      const parcels = this.takeBatch(lane, link, meter);
      if (parcels.length > 0) void this.transfer(link, lane, parcels, meter.bytes);
      this.lanes.requeue(lane);
    }
  }

  private async openThenFlush(): Promise<void> {
    this.flushDue = true;
    try {
      await this.outlet.open();
    } catch (error) {
      if (isTransient(error)) this.pauseAfter(error);
      else this.failWaiting(error, Infinity);
    }
    this.flush();
  }

  private takeBatch(lane: Lane, link: SendLink, meter: BatchMeter): Parcel[] {
    const batching = this.settings.batching && (lane.key !== '' || this.batchKeyless);
    const parcels: Parcel[] = [];
    for (let parcel = lane.peek(); parcel; parcel = lane.peek()) {
      // The service may end the link over such a message, and with it everyone's transfers.
      if (parcel.message.body.length > (link.maxMessageBytes ?? Infinity)) {
        if (parcels.length > 0) break;
        this.finish(parcel, this.tooLarge(parcel, link));
        continue;
      }
      if (parcels.length > 0 && (!batching || parcel.alone || parcels[0].alone)) break;
      if (!meter.add(parcel)) break;
      parcels.push(parcel);
      lane.shift();
    }
    return parcels;
  }

  private async transfer(link: SendLink, lane: Lane, parcels: Parcel[], bytes: number): Promise<void> {
    this.transfers++;
    lane.inFlight++;
    try {
      await link.send(
        parcels.map((parcel) => parcel.message),
        bytes,
      );
      this.failures = 0;
      this.maxTransfers = Math.min(this.maxTransfers + 1, MAX_TRANSFERS);
      for (const parcel of parcels) this.finish(parcel);
    } catch (error) {
      this.recover(link, lane, parcels, error);
    }
    this.transfers--;
    lane.inFlight--;
    this.lanes.requeue(lane);
    if (this.lanes.anyReady) this.flushSoon();
  }

  private recover(link: SendLink, lane: Lane, parcels: Parcel[], error: unknown): void {
    const aboutMessage = error instanceof BrokerRefusedError && error.scope === 'request';
    const tooLarge = sdkCodeOf(error) === 'MessageSizeExceeded';
    if (isTransient(error)) {
      lane.putBack(parcels);
      this.pauseAfter(error);
    } else if (aboutMessage && parcels.length > 1) {
      // Sent singly, only the message at fault fails.
      for (const parcel of parcels) parcel.alone = true;
      lane.putBack(parcels);
      if (lane.key === '' && !tooLarge) this.batchKeyless = false;
    } else {
      for (const parcel of parcels)
        this.finish(parcel, tooLarge ? this.tooLarge(parcel, link, error) : error);
    }
  }

  private pauseAfter(error: unknown): void {
    if (this.pause) return;
    this.failWaiting(error, performance.now());
    this.failures++;
    this.maxTransfers = 1;
    if (this.isIdle) return;
    this.pause = setTimeout(() => {
      this.pause = undefined;
      this.flush();
    }, pauseAfterFailure(this.failures));
  }

  private failWaiting(error: unknown, dueBy: number): void {
    for (const lane of this.lanes.all) {
      for (let parcel = lane.peek(); parcel && parcel.deadline <= dueBy; parcel = lane.peek()) {
        this.finish(parcel, error);
      }
      this.lanes.requeue(lane);
    }
  }

  private tooLarge(parcel: Parcel, link: SendLink, error?: unknown): Error {
    const limit = link.maxMessageBytes ?? link.maxBatchBytes;
    return new MessageTooLargeError(link.path, parcel.bytes, limit, { cause: (error as Error)?.cause });
  }

  private closedError(): Error {
    return new ClosedError(`The sender for ${JSON.stringify(this.outlet.path)} is closed.`);
  }
}
