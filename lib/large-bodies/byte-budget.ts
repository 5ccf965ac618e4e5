import { Condition } from '../common/condition.js';

/** Limits how many bytes are in use at once. Callers are served in order, and one that is alone may exceed the limit. */
export class ByteBudget {
  private usedBytes = 0;
  private readonly waiting = new Set<object>();
  private readonly condition = new Condition();

  constructor(private readonly maxBytes: number) {}

  /** Rejects if the signal aborts before the work has started. */
  async run<Result>(bytes: number, signal: AbortSignal, work: () => Promise<Result>): Promise<Result> {
    const waiter = {};
    const mayStart = (): boolean =>
      this.waiting.values().next().value === waiter &&
      (this.usedBytes === 0 || this.usedBytes + bytes <= this.maxBytes);
    this.waiting.add(waiter);
    await this.condition.until(mayStart, { signal });
    this.waiting.delete(waiter);
    this.usedBytes += bytes;
    this.condition.changed();
    try {
      signal.throwIfAborted();
      return await work();
    } finally {
      this.usedBytes -= bytes;
      this.condition.changed();
    }
  }
}
