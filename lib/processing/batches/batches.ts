import { Semaphore } from '../../common/semaphore.js';
import type { Admission, AdmissionHost } from '../admission.js';
import type { Delivery } from '../delivery.js';
import type { HandlerResult } from '../handler-result.js';
import type { BatchHandler, BatchMember } from './batch-run.js';
import { Batcher, MAX_BATCH_BYTES } from './batcher.js';
import type { BatchSettings } from './options.js';

/** A link is replaced when 1,024 messages have come after an unsettled one, and that should stay rare. */
const MAX_HELD = 800;
const MAX_HELD_BYTES = 2 * MAX_BATCH_BYTES;
/** In a test, a batch that has got no message for this long is taken to be complete. */
const QUIET_IN_TEST_MS = 100;

/**
 * The batch handlers of one endpoint. Each message takes the usual way on its own, and only waits for the others at
 * the handler. So it is decoded, retried and settled like any other, and the processor knows nothing of batches.
 */
export class Batches implements Admission {
  endpoint!: AdmissionHost;
  private readonly batchers: Pick<Batcher<never>, 'held' | 'wanted' | 'flush'>[] = [];
  /**
   * Batches and the endpoint's other handlers take turns here. A batch cannot wait for a slot of the pool instead:
   * the messages in those slots may be waiting for something that its members hold, such as a database connection.
   */
  readonly turns: Semaphore;
  /** A moving average over the members. */
  private bodyBytes = 0;

  constructor(private readonly concurrency: number) {
    this.turns = new Semaphore(concurrency);
  }

  attach(host: AdmissionHost): void {
    this.endpoint = host;
  }

  /** Returns the function that takes a message to this handler, and resolves with that message's result. */
  add<Member extends BatchMember>(
    settings: BatchSettings,
    handler: BatchHandler<Member>,
  ): (member: Member) => Promise<HandlerResult> {
    const batcher = new Batcher(settings, this.concurrency, this, handler);
    this.batchers.push(batcher);
    return (member) => {
      const { delivery, bytes } = member;
      // A message that has been here before may be the one that fails batches, or that crashes the process.
      if (delivery.attempt > 1 || delivery.isReprocessed)
        return this.runSingly(delivery, () => batcher.runAlone(member));
      // The wait does not count towards the handler's timeout.
      delivery.startedAt = Infinity;
      this.bodyBytes = this.bodyBytes ? this.bodyBytes + (bytes - this.bodyBytes) / 16 : bytes;
      return batcher.join(member);
    };
  }

  /** Runs the handler of one message in its turn. A message that another handler waits for runs in the turn of that one. */
  runSingly<Result>(delivery: Delivery, run: () => Promise<Result>): Promise<Result | HandlerResult> {
    if (delivery.isNested) return run();
    delivery.startedAt = Infinity;
    return this.turns.run<Result | HandlerResult>(async () => {
      delivery.startedAt = performance.now();
      return delivery.interruption ? { kind: 'failed', error: delivery.interruption } : run();
    });
  }

  /** The messages of a retry queue run alone, so it needs no more of them than usual. */
  permits(room: number, isRetryQueue = false): number {
    if (isRetryQueue) return room;
    // While too many messages wait for a retry, those in batches are not replaced by even more.
    const isOverflowing = this.endpoint.settler.overflow > 0;
    let extra = 0;
    for (const { wanted, held } of this.batchers) extra += isOverflowing ? Math.min(wanted, held) : wanted;
    return room + Math.min(extra, MAX_HELD, Math.floor(MAX_HELD_BYTES / (this.bodyBytes || 1)));
  }

  onReceivingStopped(): void {
    for (const batcher of this.batchers) batcher.flush();
  }

  skipWaits(): void {
    for (const batcher of this.batchers) batcher.flush(QUIET_IN_TEST_MS);
  }
}
