import type { ReceivedMessage } from '../message/message.js';

export const SHORTEST_LOCK_MS = 5_000;
export const LONGEST_LOCK_MS = 300_000;

const AGREEMENT_MS = 1_500;

/**
 * What messages reveal about the broker's clock, which ours may miss by minutes. The broker never
 * tells its time, but no message can arrive before it was enqueued.
 */
export class BrokerClock {
  /** The least apparent age seen: our clock's lead, plus the shortest wait in a queue. */
  private leastAgeMs = Infinity;
  private sawImpossibleLock = false;

  /** Call as a message arrives, with the expiry of a lock that was just taken. */
  observe(enqueuedTime: Date | undefined, lockedUntil: Date | undefined): void {
    const now = Date.now();
    if (enqueuedTime) this.leastAgeMs = Math.min(this.leastAgeMs, now - enqueuedTime.getTime());
    if (!lockedUntil) return;
    const lockMs = lockedUntil.getTime() - now;
    this.sawImpossibleLock = lockMs < AGREEMENT_MS || lockMs > LONGEST_LOCK_MS + AGREEMENT_MS;
  }

  /** True once a fresh message has shown that both clocks agree, and none has shown otherwise. */
  get agrees(): boolean {
    return Math.abs(this.leastAgeMs) < AGREEMENT_MS;
  }

  /** Our own time, unless that is proved wrong; then the earliest that the broker's can be. */
  now(): number {
    const provedWrong = this.leastAgeMs < 0 || (this.sawImpossibleLock && this.leastAgeMs !== Infinity);
    return provedWrong ? Date.now() - this.leastAgeMs : Date.now();
  }

  ageOf(message: ReceivedMessage): number {
    return message.enqueuedTimeUtc ? this.now() - message.enqueuedTimeUtc.getTime() : 0;
  }
}
