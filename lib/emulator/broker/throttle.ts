import { isWithin } from './address.js';
import type { Clock } from './environment.js';
import { serverBusy } from './errors.js';
import { SECOND } from './limits.js';

export type Operation = 'send' | 'receive' | 'settle' | 'renew' | 'attach' | 'management';

export interface ServerBusyOptions {
  /** How many operations to refuse. Default: all, until healed. */
  times?: number;
  /** Default: every kind. */
  operations?: Operation[];
  /** Only this entity and what lies below it. Default: all entities. */
  path?: string;
}

/** Decides which operations are answered with server-busy: those past the credits, and those a test picks. */
export class Throttle {
  private readonly outages = new Set<ServerBusyOptions & { times: number }>();
  private spent = 0;
  private refill = 0;

  constructor(
    private readonly clock: Clock,
    private readonly creditsPerSecond = Infinity,
  ) {}

  get refillsAt(): number {
    return this.refill;
  }

  /** Throws server-busy, or takes the credits. */
  admit(operation: Operation, path: string, cost = 0): void {
    for (const outage of this.outages) {
      if (outage.operations && !outage.operations.includes(operation)) continue;
      if (!isWithin(path, outage.path ?? '')) continue;
      if (--outage.times <= 0) this.outages.delete(outage);
      throw serverBusy();
    }
    if (cost > 0 && !this.spend(cost)) throw serverBusy();
  }

  /** The last operation of a second may overdraw, or a large batch could never pass. */
  spend(cost: number): boolean {
    if (this.creditsPerSecond === Infinity) return true;
    const now = this.clock.now();
    if (now >= this.refill) {
      this.spent = 0;
      this.refill = now + SECOND;
    }
    if (this.spent >= this.creditsPerSecond) return false;
    this.spent += cost;
    return true;
  }

  refuse(options: ServerBusyOptions): () => void {
    const outage = { ...options, times: options.times ?? Infinity };
    if (outage.times > 0) this.outages.add(outage);
    return () => void this.outages.delete(outage);
  }

  reset(): void {
    this.outages.clear();
    this.spent = 0;
  }
}
