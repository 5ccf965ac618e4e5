import { detached } from '../../common/detached.js';
import { stallTolerantTimeout } from '../../common/timers.js';

export interface LivenessOptions {
  /** How long the broker may be silent while we wait for it. */
  timeoutMs: number;
  /** How much longer it may be silent, because it may still be reading something large from us. */
  allowanceMs: () => number;
  /** Asks for an answer that costs nothing and that no entity can delay. */
  ping: (onAnswer: () => void) => void;
  onSilence: () => void;
}

/**
 * Tells a slow operation from a slow network, and both from a dead one.
 *
 * A ping queues behind all that we have written, and its answer behind all that the broker has
 * written. So until it is back, an operation may only be waiting for the network, so its timeout
 * is paused. The connection is dead if a ping is unanswered and no bytes at all arrive.
 */
export class Liveness {
  lastHeardAt = -Infinity;
  private awaitingNextPing = new Set<() => void>();
  /** It is set while a ping is unanswered. */
  private stopWatchingSilence?: () => void;
  private pingedAt = 0;
  private stopped = false;

  constructor(private readonly options: LivenessOptions) {}

  /** Calls back after `ms`, not counting the wait for the network. Returns the function that cancels it. */
  deadline(ms: number, onTimeout: () => void): () => void {
    const beforePingMs = Math.min(ms, this.options.timeoutMs) / 2;
    let timer: NodeJS.Timeout | undefined;
    const resume = (): void => {
      if (timer) timer = setTimeout(onTimeout, ms - beforePingMs);
    };
    timer = setTimeout(() => {
      this.awaitingNextPing.add(resume);
      this.check();
    }, beforePingMs);
    return () => {
      clearTimeout(timer);
      timer = undefined;
    };
  }

  /** Call this whenever bytes arrive. */
  readonly heard = (): void => {
    this.lastHeardAt = performance.now();
  };

  /** Sends a ping, unless one is unanswered. */
  check(): void {
    if (this.stopWatchingSilence || this.stopped) return;
    const waiting = this.awaitingNextPing;
    this.awaitingNextPing = new Set();
    this.pingedAt = performance.now();
    detached(() => {
      this.watchSilence(this.options.timeoutMs / 2);
      this.options.ping(() => {
        this.stopWatchingSilence?.();
        this.stopWatchingSilence = undefined;
        for (const resume of waiting) resume();
        if (this.awaitingNextPing.size > 0) this.check();
      });
    });
  }

  stop(): void {
    this.stopped = true;
    this.stopWatchingSilence?.();
  }

  private watchSilence(ms: number): void {
    let pendingCheck: NodeJS.Immediate | undefined;
    // After a blocked event loop, timers run before the socket is read.
    const cancel = stallTolerantTimeout(ms, () => (pendingCheck = setImmediate(() => this.checkSilence())));
    this.stopWatchingSilence = () => {
      cancel();
      clearImmediate(pendingCheck);
    };
  }

  private checkSilence(): void {
    const { timeoutMs, allowanceMs, onSilence } = this.options;
    // Silence from before we asked for anything does not count.
    const silentSince = Math.max(this.lastHeardAt, this.pingedAt - timeoutMs / 2);
    const leftMs = silentSince + timeoutMs + allowanceMs() - performance.now();
    if (leftMs > 0) this.watchSilence(leftMs);
    else onSilence();
  }
}
