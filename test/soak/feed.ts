import { setTimeout as sleep } from 'node:timers/promises';
import type { ServiceBusEmulator } from 'nestjs-servicebus/emulator';
import { STORES } from './setup.js';
import type { Settings } from './setup.js';
import type { Supervised } from './supervised.js';

const POLL_MS = 10;
const STALL_MS = 45_000;
const MAX_BACKLOG = 6_000;

/** Paces the producer, so that there is always a backlog when a fault strikes, and never a large one. */
export class Feed {
  /** Nothing has moved for a long time. All waits then end, and the checker reports what is left. */
  stalled = false;
  private ordered = 0;
  private accepted = 0;
  private readonly window: number;

  constructor(
    private readonly bus: ServiceBusEmulator,
    private readonly producer: Supervised,
    private readonly settings: Settings,
  ) {
    this.window = Math.min(MAX_BACKLOG, Math.ceil((2 * settings.messages) / (settings.faults + 1)));
    producer.child.on('message', (count) => {
      if (typeof count === 'number') this.accepted += count;
    });
  }

  /** Messages that have been accepted and have left the broker, or are dead letters. */
  get done(): number {
    let backlog = 0;
    for (const [, path] of STORES) {
      const { active, locked, scheduled, deferred } = this.bus.counts(path);
      backlog += active + locked + scheduled + deferred;
    }
    return this.accepted - backlog;
  }

  async until(count: number): Promise<void> {
    let [best, movedAt] = [-Infinity, 0];
    for (let { done } = this; done < count && !this.stalled; { done } = this) {
      this.topUp(done);
      if (done > best) [best, movedAt] = [done, performance.now()];
      this.stalled = performance.now() - movedAt > STALL_MS;
      await sleep(POLL_MS);
    }
  }

  private topUp(done: number): void {
    const batch = Math.ceil(this.window / 6);
    while (this.ordered < this.settings.messages && this.ordered - done + batch <= this.window) {
      const count = Math.min(batch, this.settings.messages - this.ordered);
      this.producer.tell(count);
      this.ordered += count;
    }
  }
}
