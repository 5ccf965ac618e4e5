/** The cap on running handlers, shared by all that feed one endpoint. Waiters are served in turn. */
export class Slots {
  private readonly waiters: (() => void)[] = [];

  constructor(private free: number) {}

  tryTake(): boolean {
    if (this.free === 0) return false;
    this.free--;
    return true;
  }

  /** Calls back once, when a slot is free. The slot is not reserved beyond that call. */
  whenFree(waiter: () => void): void {
    this.waiters.push(waiter);
  }

  async take(): Promise<void> {
    if (this.tryTake()) return;
    await new Promise<void>((taken) => this.whenFree(() => taken(void this.tryTake())));
  }

  give(): void {
    this.free++;
    while (this.free > 0 && this.waiters.length > 0) this.waiters.shift()?.();
  }
}
