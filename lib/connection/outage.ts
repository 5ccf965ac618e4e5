import { backoff } from './timing.js';

// A link that is lost this soon after it opened has not ended the trouble.
const STABLE_MS = 5_000;
const MAX_PAUSE_MS = 5_000;

export interface OutageListener {
  onOutage(reason: Error): void;
  onRecovery(): void;
}

/** Tells of an outage once, however many attempts fail, and paces those attempts. */
export class Outage {
  private reason?: Error;
  private failures = 0;
  private lastFailureAt = -Infinity;
  private retryAt = 0;

  constructor(private readonly listener: OutageListener) {}

  get isOn(): boolean {
    return this.reason !== undefined;
  }

  /** The name of the latest error. */
  get cause(): string | undefined {
    return this.reason?.name;
  }

  /** Returns how long to wait before the next attempt. */
  failed(reason: Error): number {
    // A new kind of cause is news: an operator must act on a missing entity, but not on a timeout.
    const isNews = reason.name !== this.reason?.name;
    const now = performance.now();
    if (!this.reason && now - this.lastFailureAt > STABLE_MS) this.failures = 0;
    this.reason = reason;
    this.lastFailureAt = now;
    // Links that fail together count once.
    if (now >= this.retryAt) this.retryAt = now + backoff(++this.failures, 50, MAX_PAUSE_MS);
    if (isNews) this.listener.onOutage(reason);
    return this.retryAt - now;
  }

  succeeded(): void {
    if (!this.reason) return;
    this.reason = undefined;
    this.listener.onRecovery();
  }
}
