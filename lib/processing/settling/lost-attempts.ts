import type { Delivery } from '../delivery.js';

const MAX_REMEMBERED = 1_000;

/**
 * A crash or a lost lock uses up an attempt of every message that was locked, and says nothing about most of them.
 * This gives such attempts back to a message that has failed its last one. The broker's count cannot be lowered, so
 * the repeats are counted here.
 */
export class LostAttempts {
  private readonly repeats = new Map<string, number>();

  constructor(private readonly maxAttempts: number) {}

  /** Returns whether the message has a lost attempt left, and counts that as given. */
  giveBack(identity: string, { attempt, unexplainedDeliveries }: Delivery): boolean {
    const repeats = this.repeats.get(identity) ?? 0;
    if (attempt - unexplainedDeliveries + repeats >= this.maxAttempts) {
      this.repeats.delete(identity);
      return false;
    }
    if (repeats === 0 && this.repeats.size >= MAX_REMEMBERED) this.repeats.clear();
    this.repeats.set(identity, repeats + 1);
    return true;
  }
}
