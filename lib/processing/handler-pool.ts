import { setImmediate, setTimeout } from 'node:timers';
import { detached } from '../common/detached.js';
import { HandlerTimeoutError } from '../common/errors.js';
import { Semaphore } from '../common/semaphore.js';
import { ShortLivedSet } from '../common/short-lived-map.js';
import type { Delivery } from './delivery.js';
import type { HandlerResult } from './handler-result.js';
import type { Next } from './middleware.js';

// This file avoids the global timers. If a test's fake timers dropped a callback, every later app would stall.
const nextTick = process.nextTick.bind(process);

const MAX_BLOCK_MS = 50;
// A lock renewal takes several exchanges with the broker, so the pause must outlast one pass of the event loop.
const PAUSE_SHARE = 0.1;
const MAX_PAUSE_MS = 100;

/** Runs the handlers of one endpoint, and knows which are running. */
export class HandlerPool {
  readonly slots: Semaphore;
  readonly running = new ShortLivedSet<Delivery>();
  /** The running messages whose handlers have outlived their timeout. */
  readonly stuck = new Set<Delivery>();
  private shutdown?: Error;

  constructor(
    /** What runs the first attempt at a message, and what runs the later ones. */
    private readonly handlers: { first: Next<Delivery>; later: Next<Delivery> },
    concurrency: number,
    private readonly timeoutMs: number,
  ) {
    this.slots = new Semaphore(concurrency);
  }

  /** The caller must hold a slot. This never rejects. */
  run(delivery: Delivery): Promise<HandlerResult> {
    return detached(() => this.track(delivery));
  }

  runInSlot(delivery: Delivery): Promise<HandlerResult> {
    return this.slots.run(() => this.run(delivery));
  }

  /** Starts work that serves several running messages as a handler would: in an empty async context, and in its turn. */
  start<Result>(work: () => Promise<Result>): Promise<Result> {
    return detached(() => eventLoopShare.untilHandlerMayStart().then(work));
  }

  /** Aborts the handlers that have just run past their timeout, and returns their messages. */
  abortOverdue(): Delivery[] {
    const limit = performance.now() - this.timeoutMs;
    const overdue = [...this.running].filter((each) => each.startedAt <= limit && !this.stuck.has(each));
    for (const delivery of overdue) {
      this.stuck.add(delivery);
      delivery.abort(new HandlerTimeoutError(`The handler has run for more than ${this.timeoutMs} ms.`));
    }
    return overdue;
  }

  /** Interrupts the running handlers, and starts no more. */
  shutDown(reason: Error): void {
    this.shutdown = reason;
    for (const delivery of this.running) delivery.interrupt(reason);
  }

  private async track(delivery: Delivery): Promise<HandlerResult> {
    if (this.shutdown) delivery.interrupt(this.shutdown);
    delivery.startedAt = performance.now();
    this.running.add(delivery);
    try {
      await eventLoopShare.untilHandlerMayStart();
      if (delivery.interruption) return { kind: 'failed', error: delivery.interruption };
      return await this.handlers[delivery.attempt === 1 ? 'first' : 'later'](delivery);
    } catch (error) {
      return { kind: 'failed', error };
    } finally {
      this.running.delete(delivery);
      this.stuck.delete(delivery);
    }
  }
}

/**
 * Starts handlers one after another, and pauses when they have kept the event loop busy for long. Otherwise sixteen
 * synchronous handlers would run back to back, and no lock would be renewed and no message settled meanwhile.
 */
class EventLoopShare {
  private readonly waiting: (() => void)[] = [];
  private isStarting = false;
  /** Handlers have been starting since this time, and the event loop has not moved on. */
  private busySince?: number;

  untilHandlerMayStart(): Promise<void> {
    return new Promise((start) => {
      this.waiting.push(start);
      if (!this.isStarting) this.startNext();
    });
  }

  private readonly startNext = (): void => {
    this.isStarting = this.waiting.length > 0;
    if (!this.isStarting) return;
    const now = performance.now();
    if (this.busySince === undefined) {
      this.busySince = now;
      setImmediate(() => (this.busySince = undefined));
    } else if (now - this.busySince > MAX_BLOCK_MS) {
      return void setTimeout(this.resume, Math.min((now - this.busySince) * PAUSE_SHARE, MAX_PAUSE_MS));
    }
    this.waiting.shift()?.();
    // A tick that a microtask asks for comes after all microtasks, so the handler has by then run as far as it can.
    void Promise.resolve().then(this.startNextSoon);
  };

  private readonly startNextSoon = (): void => nextTick(this.startNext);

  private readonly resume = (): void => {
    this.busySince = undefined;
    this.startNext();
  };
}

/** All endpoints share this one, because they share the event loop. */
const eventLoopShare = new EventLoopShare();
