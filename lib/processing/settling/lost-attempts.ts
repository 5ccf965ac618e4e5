import type { Delivery } from '../delivery.js';

const MAX_REMEMBERED = 1_000;
const RETURNS_WITHIN_MS = 60_000;

/**
 * A crash or a lost lock uses up an attempt of every message that was locked, and says nothing about most of them.
 * This gives such attempts back to a message that has failed its last one. The broker's count cannot be lowered, and a
 * copy in a retry queue shows no lost attempts, so the failures are counted here.
 */
export class LostAttempts {
  private readonly failures = new Map<string, number>();
  /** By this time every message that was given an attempt should have come back. */
  private awaitedUntil = 0;

  constructor(private readonly retry: { maxAttempts: number; maxDelayMs: number }) {}

  /** Counts a failure, and returns whether the message has a lost attempt left. */
  giveBack(identity: string, { attempt, unexplainedDeliveries }: Delivery): boolean {
    const earlier = this.failures.get(identity);
    const failures = earlier === undefined ? attempt - unexplainedDeliveries : earlier + 1;
    this.failures.delete(identity);
    if (failures >= this.retry.maxAttempts || !this.makeRoom()) return false;
    this.failures.set(identity, failures);
    this.awaitedUntil = performance.now() + this.retry.maxDelayMs + RETURNS_WITHIN_MS;
    return true;
  }

  /** No count is dropped while its message may come back. That message would start anew, and could repeat for ever. */
  private makeRoom(): boolean {
    if (this.failures.size >= MAX_REMEMBERED && performance.now() > this.awaitedUntil) this.failures.clear();
    return this.failures.size < MAX_REMEMBERED;
  }
}
