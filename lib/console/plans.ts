import { randomUUID } from 'node:crypto';
import type { OperationContext, Outcome } from '../operations/operation.js';

const MAX_PLANS = 8;
const PLAN_LIFE_MS = 600_000;

export interface Applied extends Outcome {
  /** The first few things that the user must know about single messages. */
  notices?: string[];
}

/** A change that has been previewed. It takes only the messages of its preview, whatever has arrived since. */
interface Plan {
  /** Says what is done, for the terminal. */
  title: string;
  total: number;
  apply: (context: OperationContext) => Promise<Applied>;
}

/** Keeps each plan here between its preview and its end, so that the page only ever names one. */
export class Plans {
  private readonly waiting = new Map<string, { plan: Plan; expiresAt: number; stop: AbortController }>();
  private readonly running = new Map<string, AbortController>();

  /** Returns what a preview tells the page of every plan. */
  add(title: string, total: number, apply: Plan['apply']): { plan: string; total: number } {
    const id = randomUUID();
    const plan = { title, total, apply };
    this.waiting.set(id, { plan, expiresAt: Date.now() + PLAN_LIFE_MS, stop: new AbortController() });
    const [oldest] = this.waiting.keys();
    if (this.waiting.size > MAX_PLANS) this.waiting.delete(oldest);
    return { plan: id, total };
  }

  /** A plan runs only once. The signal aborts when `stop` is called for it. */
  async run<Result>(id: string, use: (plan: Plan, stopped: AbortSignal) => Promise<Result>): Promise<Result> {
    const entry = this.waiting.get(id);
    this.waiting.delete(id);
    if (!entry || entry.expiresAt < Date.now())
      throw new Error('The preview is out of date. Nothing was changed.');
    this.running.set(id, entry.stop);
    return use(entry.plan, entry.stop.signal).finally(() => this.running.delete(id));
  }

  /** A stop also counts if it overtakes the start of its plan. */
  stop(id: string): void {
    (this.running.get(id) ?? this.waiting.get(id)?.stop)?.abort();
  }
}
