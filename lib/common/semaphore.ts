/** Limits how many callers do something at once. Those who wait are served in the order of their arrival. */
export class Semaphore {
  private readonly waiters = new Set<() => void>();

  constructor(private free: number) {}

  tryAcquire(): boolean {
    if (this.free <= 0) return false;
    this.free--;
    return true;
  }

  /** Calls back once, when a permit is free. The callback must take it with `tryAcquire` at once, or the next waiter gets it. */
  whenFree(waiter: () => void): void {
    this.waiters.add(waiter);
  }

  async acquire(): Promise<void> {
    if (this.tryAcquire()) return;
    await new Promise<void>((acquired) => this.whenFree(() => acquired(void this.tryAcquire())));
  }

  /** Takes back a permit that its holder released for a while. It never waits, even if that exceeds the limit. */
  reclaim(): void {
    this.free--;
  }

  release(): void {
    this.free++;
    for (const waiter of this.waiters) {
      if (this.free <= 0) return;
      this.waiters.delete(waiter);
      waiter();
    }
  }

  /** Runs `work` with a permit. If one is free, the work starts synchronously. */
  async run<Result>(work: () => Promise<Result>): Promise<Result> {
    if (!this.tryAcquire()) await this.acquire();
    try {
      return await work();
    } finally {
      this.release();
    }
  }
}
