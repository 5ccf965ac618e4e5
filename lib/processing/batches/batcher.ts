import { detached } from '../../common/detached.js';
import type { Semaphore } from '../../common/semaphore.js';
import type { AdmissionHost } from '../admission.js';
import type { HandlerResult } from '../handler-result.js';
import { BatchRun, type BatchHandler, type BatchMember } from './batch-run.js';
import type { BatchSettings } from './options.js';

/** This is half of what an endpoint holds at most, so that one batch can fill while another runs. */
export const MAX_BATCH_BYTES = 32 * 1024 * 1024;

interface Batch<Member> {
  /** Each member, with the function that gives it its result. */
  readonly members: Map<Member, (result: HandlerResult) => void>;
  bytes: number;
  lastJoinedAt: number;
  /** This is absent once the batch is due. */
  timer?: NodeJS.Timeout;
}

/** Collects the messages of one handler into batches. */
export class Batcher<Member extends BatchMember> {
  /** How many messages are in its batches, whether those fill, wait or run. */
  held = 0;
  private filling?: Batch<Member>;
  /** How many batches to ask the broker for. It grows while batches come out full, which is the sign of a backlog. */
  private ahead = 1;

  constructor(
    private readonly settings: BatchSettings,
    private readonly concurrency: number,
    /** Each batch takes one of `turns` while it runs. */
    private readonly host: { readonly endpoint: AdmissionHost; readonly turns: Semaphore },
    private readonly handler: BatchHandler<Member>,
  ) {}

  /** How many messages it would like to hold. An idle one wants none, since they may be meant for other handlers. */
  get wanted(): number {
    if (this.held === 0) return 0;
    const { maxSize } = this.settings;
    const closed = this.held - (this.filling?.members.size ?? 0);
    return Math.min(closed + this.ahead * maxSize, (this.concurrency + 1) * maxSize);
  }

  /** Resolves with the member's own result. The message's slot serves the next messages meanwhile. */
  async join(member: Member): Promise<HandlerResult> {
    const { slots } = this.host.endpoint.pool;
    this.held++;
    // Timers and the next messages must not inherit the async context of this one.
    const result = await new Promise<HandlerResult>((end) =>
      detached(() => {
        this.add(member, end);
        slots.release();
      }),
    );
    this.held--;
    slots.reclaim();
    return result;
  }

  /** Runs a batch of one. The caller must have its turn. */
  runAlone(member: Member): Promise<HandlerResult> {
    return new Promise((end) => void this.run(new Map([[member, end]])));
  }

  /** Stops waiting for more messages, if none has come for `quietMs`. */
  flush(quietMs = 0): void {
    const { filling } = this;
    if (filling && performance.now() - filling.lastJoinedAt >= quietMs) this.start(filling);
  }

  private add(member: Member, end: (result: HandlerResult) => void): void {
    const batch = (this.filling ??= this.open());
    batch.members.set(member, end);
    batch.bytes += member.bytes;
    batch.lastJoinedAt = performance.now();
    if (batch.members.size < this.settings.maxSize && batch.bytes < MAX_BATCH_BYTES) return;
    this.filling = undefined;
    this.ahead++;
    this.host.endpoint.onPermits();
    this.start(batch);
  }

  private open(): Batch<Member> {
    const { endpoint } = this.host;
    // Once the endpoint has stopped receiving, only the messages that it has already can still join.
    const waitMs = endpoint.isReceiving() ? this.settings.maxWaitMs : 0;
    const timer = setTimeout(() => this.start(batch), waitMs);
    const batch: Batch<Member> = { members: new Map(), bytes: 0, lastJoinedAt: 0, timer };
    endpoint.onPermits();
    return batch;
  }

  /** A batch that is not full goes on filling until it has its turn. */
  private start(batch: Batch<Member>): void {
    if (!batch.timer) return;
    clearTimeout(batch.timer);
    batch.timer = undefined;
    void this.host.turns.run(() => {
      // A batch that has its turn before it is full shows that there is no backlog.
      if (this.filling === batch) {
        this.filling = undefined;
        this.ahead = 1;
      }
      return this.run(batch.members);
    });
  }

  private run(members: Batch<Member>['members']): Promise<unknown> {
    const end = (member: Member, result: HandlerResult): void => members.get(member)?.(result);
    return new BatchRun(this.host.endpoint, this.handler, end).start([...members.keys()]);
  }
}
