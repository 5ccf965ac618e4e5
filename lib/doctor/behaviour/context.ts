import { sleep } from '../../common/timers.js';
import type { Connection } from '../../connection/connection.js';
import type { NamedKeyCredential } from '../../connection/credential.js';
import { decodeBody } from '../../message/decode.js';
import type { ReceivedMessage } from '../../message/message.js';
import type { Question, Verdict } from '../result.js';
import type { Target } from '../target.js';
import { SHORT_LOCK_MS, type EntityRole, type TemporaryEntities } from './entities.js';
import { ProbeQueue } from './queue.js';

// Sending and receiving at this pace uses at most 400 of the 1,000 credits that a Standard namespace has per second.
const BATCH_SIZE = 100;
const BATCH_INTERVAL_MS = 500;

export interface Probe extends Question {
  /** It may use up the namespace's credits for a moment, so no other probe runs beside it. */
  runsAlone?: boolean;
  run(context: ProbeContext): Promise<Verdict>;
}

export const bodiesOf = (messages: ReceivedMessage[]): unknown[] => messages.map(decodeBody);

export const numbers = (count: number): number[] => Array.from({ length: count }, (_, index) => index);

/** What one probe works with. It has its own connections, so that it can drop them. */
export class ProbeContext {
  /** How long to wait for something that should come. That includes the expiry of a short lock. */
  readonly patienceMs: number;
  private mainConnection?: Connection;
  private readonly connections: Connection[] = [];
  private readonly releases: (() => void)[] = [];

  constructor(
    /** It differs between two attempts of one probe. */
    readonly id: string,
    private readonly target: Target,
    readonly entities: TemporaryEntities,
    readonly stopped: AbortSignal,
  ) {
    this.patienceMs = 2 * target.timeoutMs + SHORT_LOCK_MS;
  }

  get connection(): Connection {
    return (this.mainConnection ??= this.connect());
  }

  connect(key?: NamedKeyCredential): Connection {
    this.stopped.throwIfAborted();
    const connection = this.target.connect(key);
    this.connections.push(connection);
    return connection;
  }

  /** The probe has the entity until it ends. A message is sent to it for each of the bodies. */
  async queue(role: EntityRole, bodies: unknown[] = []): Promise<ProbeQueue> {
    const { name, hasSessions, release } = await this.entities.acquire(role);
    this.releases.push(release);
    const queue = new ProbeQueue(this, name, hasSessions);
    if (bodies.length > 0) await queue.send(bodies);
    return queue;
  }

  /** Hands the numbers below `count` to `work`, a batch at a time, and slowly enough not to be throttled. */
  async inBatches(count: number, work: (batch: number[]) => Promise<void>): Promise<void> {
    const all = numbers(count);
    for (let start = 0; start < count; start += BATCH_SIZE) {
      await Promise.all([work(all.slice(start, start + BATCH_SIZE)), this.wait(BATCH_INTERVAL_MS)]);
    }
  }

  async wait(ms: number): Promise<void> {
    await sleep(ms, this.stopped);
    this.stopped.throwIfAborted();
  }

  /** Fails whatever the probe is waiting for. */
  async disconnect(): Promise<void> {
    await Promise.all(this.connections.map((connection) => connection.close()));
  }

  async end(): Promise<void> {
    await this.disconnect();
    for (const release of this.releases) release();
  }
}
