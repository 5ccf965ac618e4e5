import { detached } from '../../common/detached.js';
import { BrokerRefusedError, InvalidMessageError, UnauthorizedError } from '../../common/errors.js';
import type { SendLink } from '../../connection/links.js';
import { pauseAfterFailure } from '../../connection/retry.js';
import { isAboutSize, isBusy, isTransient } from '../../connection/translate-error.js';
import type { TransferObserver } from '../observers.js';
import { sendQueueSchema } from '../options.js';
import { Backlog } from './backlog.js';
import { Batch, exceeds } from './batch.js';
import { KeyedQueues, type KeyedQueue } from './keyed-queues.js';
import type { SendLinkHolder } from './link-holder.js';
import type { QueuedMessage } from './queued-message.js';

// With fewer transfers at once, callers wait for each other: 8 gave 0.8 of the rate at a 30 ms round trip.
const MAX_TRANSFERS = 64;
// Each flush sends only a share of the backlog, so that this process, the network and the broker work at the same time.
const SHARES = 4;
// With 64 callers at a 10 ms round trip, 16 sends 2% faster for 30% more CPU, and 64 is 9% slower.
const MIN_SHARE = 32;
// Batching is tried again after this long, since the refusal may have been over one bad message or a passing state.
const UNBATCHED_MS = 30_000;

const DEFAULT_SETTINGS = sendQueueSchema.parse({});

/** Batches the messages that are sent in one tick of the event loop, and retries them in order. */
export class SendQueue {
  readonly backlog: Backlog;
  /** It aborts when `close()` has stopped waiting for unfinished sends. */
  readonly closed = new AbortController();
  private readonly queues = new KeyedQueues({
    whenReady: (queued) => queued.whenReady(this.link.openLink && this.link, this.closed.signal),
    onReady: () => this.flushSoon(),
    onFailed: (queued, error) => this.finish(queued, error),
  });
  private transfers = 0;
  /** It drops to one after a failure, and grows back with each success. */
  private maxTransfers = MAX_TRANSFERS;
  private failures = 0;
  private acceptedAt = -Infinity;
  /** A flush will come in the next tick, or when the link has opened. */
  private flushDue = false;
  private pause?: { timer: NodeJS.Timeout; cause: unknown };
  /** Messages without a key go singly until then. A partitioned entity with duplicate detection refuses their batches. */
  private batchKeylessFrom = 0;
  private closing?: Promise<void>;

  constructor(
    readonly link: SendLinkHolder,
    private readonly observers: TransferObserver[] = [],
    readonly settings = DEFAULT_SETTINGS,
  ) {
    this.backlog = new Backlog(link.entityPath, settings);
  }

  /** The error after which the queue waits to try again. It is undefined while anything is on the wire. */
  get retryCause(): unknown {
    return this.transfers === 0 ? this.pause?.cause : undefined;
  }

  get isIdle(): boolean {
    return this.backlog.size === 0;
  }

  checkRoomFor(bytes: number): void {
    if (this.closing) throw this.link.closedError();
    this.backlog.checkRoomFor(bytes);
  }

  /** The caller must have checked for room. */
  add(queued: QueuedMessage, countsTowardLimits = true): void {
    if (countsTowardLimits) queued.countedBytes = queued.bytes;
    this.backlog.count(1, queued.countedBytes);
    this.queues.add(queued);
    this.flushSoon();
  }

  /** Ends the wait for a message. If it is already on the wire, it may still arrive. */
  finish(queued: QueuedMessage, error?: unknown): void {
    if (queued.done) return;
    this.backlog.count(-1, queued.countedBytes);
    queued.end(error);
  }

  /** Counts work that is not queued, such as scheduling, so that the limits bound it and `close()` waits for it. */
  async include<Result>(bytes: number, work: () => Promise<Result>): Promise<Result> {
    this.checkRoomFor(bytes);
    this.backlog.count(1, bytes);
    try {
      return await work();
    } finally {
      this.backlog.count(-1, bytes);
    }
  }

  /** Shows an attempt at a transfer to the middleware. */
  observed<Result>(operation: 'send' | 'schedule', count: number, answer: Promise<Result>): Promise<Result> {
    for (const observe of this.observers) observe(operation, count, answer);
    return answer;
  }

  /** Goes on sending for up to `sendTimeoutMs`, and then fails what still waits. */
  close(): Promise<void> {
    this.closing ??= this.backlog.untilEmpty(this.settings.sendTimeoutMs).then(() => {
      this.closed.abort(this.link.closedError());
      this.failWaiting(this.closed.signal.reason);
      clearTimeout(this.pause?.timer);
      this.pause = undefined;
    });
    return this.closing;
  }

  private flushSoon(): void {
    if (this.flushDue) return;
    this.flushDue = true;
    detached(() => setImmediate(() => this.flush()));
  }

  private flush(): void {
    this.flushDue = false;
    if (this.pause || this.queues.ready.size === 0) return;
    const link = this.link.openLink;
    if (!link) {
      // The link is not opened for a message that cannot go yet, because it may be waiting for its entity to be created.
      this.queues.postponeUnready();
      if (this.queues.ready.size > 0) void this.openThenFlush();
      return;
    }

    const share = Math.max(MIN_SHARE, this.backlog.size / SHARES);
    let taken = 0;
    for (const queue of this.queues.ready) {
      // One transfer is always allowed, because the end of a transfer is what causes the next flush.
      if (this.transfers >= this.maxTransfers || (this.transfers > 0 && !link.hasRoom)) break;
      if (taken >= share) return this.flushSoon();
      const batch = this.takeBatch(queue, link, queue.ordered ? Infinity : share);
      taken += batch.items.length;
      if (batch.items.length > 0) void this.transfer(link, queue, batch);
      this.queues.requeue(queue);
    }
  }

  private async openThenFlush(): Promise<void> {
    this.flushDue = true;
    try {
      await this.link.open();
    } catch (error) {
      if (isTransient(error)) this.pauseAfter(error);
      else this.failWaiting(error);
    }
    this.flush();
  }

  private takeBatch(queue: KeyedQueue, link: SendLink, maxCount: number): Batch {
    const batching =
      this.settings.batching && (queue.key !== '' || performance.now() >= this.batchKeylessFrom);
    const batch = new Batch(link.maxBatchBytes, batching ? maxCount : 1);
    const next = (): QueuedMessage | undefined => this.queues.nextToGo(queue, batch.items.length === 0);
    for (let queued = next(); queued; queued = next()) {
      // A message that is too large is never sent, because the service may end the link and everyone's transfers with it.
      if (exceeds(queued.message, queued.bytes, link.maxMessageBytes)) {
        if (batch.items.length > 0) break;
        this.finish(queued, link.tooLarge(queued.bytes));
      } else if (batch.tryAdd(queued)) queue.shift();
      else break;
    }
    return batch;
  }

  private async transfer(link: SendLink, queue: KeyedQueue, { items, bytes }: Batch): Promise<void> {
    this.transfers++;
    queue.inFlight++;
    try {
      const messages = items.map((queued) => queued.message);
      await this.observed('send', messages.length, link.send(messages, bytes));
      this.failures = 0;
      this.acceptedAt = performance.now();
      this.maxTransfers = Math.min(this.maxTransfers + 1, MAX_TRANSFERS);
      for (const queued of items) this.finish(queued);
    } catch (error) {
      this.recover(link, queue, items, error);
    }
    this.transfers--;
    queue.inFlight--;
    this.queues.requeue(queue);
    if (this.queues.ready.size > 0) this.flushSoon();
  }

  private recover(link: SendLink, queue: KeyedQueue, items: QueuedMessage[], error: unknown): void {
    const refused = error instanceof BrokerRefusedError && error.scope === 'request';
    const tooLarge = isAboutSize(error);
    const mayBeTooLarge = items.length === 1 && items[0].bytes > link.sizeLimit;
    // When a link ends over another large message or an expired token, all its transfers fail, and may be tried again.
    const failedWithLink = !link.isOpen && (tooLarge ? !mayBeTooLarge : error instanceof UnauthorizedError);
    if (isTransient(error) || failedWithLink) {
      const failedAt = isBusy(error) ? Infinity : performance.now();
      for (const queued of items) queued.failingSince = Math.min(queued.failingSince, failedAt);
      queue.putBack(items);
      this.pauseAfter(error);
    } else if ((refused || error instanceof InvalidMessageError) && items.length > 1) {
      // The messages are sent again one by one, so that only the one at fault fails.
      for (const queued of items) queued.alone = true;
      queue.putBack(items);
      if (queue.key === '' && refused && !tooLarge) this.batchKeylessFrom = performance.now() + UNBATCHED_MS;
    } else {
      for (const queued of items) this.finish(queued, tooLarge ? link.tooLarge(queued.bytes, error) : error);
    }
  }

  private pauseAfter(cause: unknown): void {
    if (this.pause) return;
    // Time spent behind messages that the broker accepts does not count toward `sendTimeoutMs`.
    const cutOff = performance.now() - this.settings.sendTimeoutMs;
    this.failWaiting(
      cause,
      ({ queuedAt, failingSince }) => Math.min(failingSince, Math.max(queuedAt, this.acceptedAt)) <= cutOff,
    );
    this.failures = this.isIdle ? 0 : this.failures + 1;
    this.maxTransfers = 1;
    if (this.isIdle) return;
    const timer = setTimeout(() => {
      this.pause = undefined;
      this.flush();
    }, pauseAfterFailure(this.failures));
    this.pause = { timer, cause };
  }

  private failWaiting(error: unknown, isDue: (queued: QueuedMessage) => boolean = () => true): void {
    for (const queue of this.queues.all) {
      for (let queued = queue.peek(); queued && isDue(queued); queued = queue.peek())
        this.finish(queued, error);
      this.queues.requeue(queue);
    }
  }
}
