import { AbortWatch } from '../../common/abort-watch.js';
import { detached } from '../../common/detached.js';
import { backoff, sleep } from '../../common/timers.js';
import type { Admission, AdmissionHost } from '../admission.js';
import type { Delivery } from '../delivery.js';
import type { HandlerResult } from '../handler-result.js';
import type { ProcessingSettings } from '../options.js';
import type { LocalRateLimit, SharedRateLimit } from './options.js';
import { TokenBucket } from './token-bucket.js';

const FIRST_RETRY_MS = 100;
const LONGEST_RETRY_MS = 5_000;

/**
 * Spaces out the starts of an endpoint's handlers. A message takes its token at the start itself, because credit that
 * stands on an idle queue is used all at once. Credit only follows the tokens, so that the backlog stays unlocked.
 */
export class RateLimiter implements Admission {
  private host!: AdmissionHost;
  private readonly tokens: SharedRateLimit;
  /** This is absent when the app keeps the limit, and nothing is known of its next tokens. */
  private readonly bucket?: TokenBucket;
  private readonly waiting = new Map<Delivery, AbortController>();
  /**
   * The messages that need none of the upcoming tokens: those that have had theirs, and those of a replay. A message
   * may stay in the pool after its handlers, as when it waits for the breaker, and must not hold up the next ones then.
   */
  private readonly exempt = new WeakSet<Delivery>();
  private readonly aborts = new AbortWatch();
  /** How many calls of `acquire` have failed since the last that succeeded. */
  private failures = 0;

  constructor(
    options: Required<LocalRateLimit> | SharedRateLimit,
    private readonly concurrency: number,
  ) {
    if ('acquire' in options) this.tokens = options;
    else this.tokens = this.bucket = new TokenBucket(options, () => this.host.onPermits());
  }

  static of({ rateLimit, sessions, ...settings }: ProcessingSettings): RateLimiter | undefined {
    if (!rateLimit) return undefined;
    return new RateLimiter(
      rateLimit,
      sessions ? settings.maxConcurrentSessions : settings.maxConcurrentCalls,
    );
  }

  attach(host: AdmissionHost): void {
    this.host = host;
  }

  permits(room: number): number {
    let unstarted = 0;
    for (const delivery of this.host.pool.running) if (!this.exempt.has(delivery)) unstarted++;
    return Math.min(room, (this.bucket?.upcoming ?? this.concurrency) - unstarted);
  }

  onReceivingStopped(): void {
    for (const [delivery, wait] of this.waiting) if (this.mayGiveUp(delivery)) wait.abort();
  }

  skipWaits(): void {
    this.bucket?.refill();
  }

  /** Calls `start` when the message has its token. One that gets none is released, which costs it no attempt. */
  async run<Result>(delivery: Delivery, start: () => Promise<Result>): Promise<Result | HandlerResult> {
    // If the messages of a long replay counted, the endpoint would ask for no live message until it had ended.
    if (delivery.isRequested) this.exempt.add(delivery);
    // A message whose link was lost may be here for the second time.
    else this.exempt.delete(delivery);
    // The wait does not count towards the handler's timeout.
    delivery.startedAt = Infinity;
    const hasToken = await this.awaitToken(delivery);
    delivery.startedAt = performance.now();
    if (delivery.interruption) return { kind: 'failed', error: delivery.interruption };
    if (!hasToken) return { kind: 'postponed' };
    this.exempt.add(delivery);
    detached(() => this.host.onPermits());
    return start();
  }

  private async awaitToken(delivery: Delivery): Promise<boolean> {
    if (delivery.interruption || (this.host.phase() !== 'running' && this.mayGiveUp(delivery))) return false;
    const wait = new AbortController();
    const stopWatching = this.aborts.watch(delivery.signal, (reason) => wait.abort(reason));
    this.waiting.set(delivery, wait);
    try {
      while (!(await this.tryAcquire(delivery, wait.signal))) {
        // After a failure of the app's limiter, the message is better off with a replica whose limiter works.
        if (wait.signal.aborted || this.mayGiveUp(delivery)) return false;
      }
      return true;
    } finally {
      this.waiting.delete(delivery);
      stopWatching();
    }
  }

  /** A failure is followed by a pause, so that the same message does not come back without end. */
  private async tryAcquire(delivery: Delivery, signal: AbortSignal): Promise<boolean> {
    try {
      // The app's limiter may ignore the signal, and it serves all messages, so it must not see this one's context.
      await this.aborts.race(signal, async () => detached(() => this.tokens.acquire(signal)));
      this.failures = 0;
      return true;
    } catch (error) {
      if (signal.aborted) return false;
      if (++this.failures === 1) {
        const what = 'cannot start, nor can any other, for as long as rateLimit.acquire() fails';
        this.host.observer.onTrouble(delivery, what, error);
      }
      await sleep(backoff(this.failures, FIRST_RETRY_MS, LONGEST_RETRY_MS), signal);
      return false;
    }
  }

  /** With `receiveAndDelete` the message exists nowhere else. A replay goes on while the endpoint is paused. */
  private mayGiveUp(delivery: Delivery): boolean {
    return delivery.isRequested ? this.host.phase() === 'stopped' : delivery.origin.settle !== undefined;
  }
}
