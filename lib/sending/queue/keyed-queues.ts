import { ignore } from '../../common/timers.js';
import { queueKeyOf } from './batch.js';
import type { QueuedMessage } from './queued-message.js';

/** The waiting messages of one session or partition key, or those that have neither, in call order. */
export class KeyedQueue {
  /** Its transfers under way, and its postponed messages. */
  inFlight = 0;
  private items: QueuedMessage[] = [];
  private head = 0;

  constructor(
    readonly key: string,
    readonly ordered: boolean,
  ) {}

  push(queued: QueuedMessage): void {
    this.items.push(queued);
  }

  putBack(items: QueuedMessage[]): void {
    this.items = items.concat(this.items.slice(this.head));
    this.head = 0;
  }

  /** Returns the first message that still waits. */
  peek(): QueuedMessage | undefined {
    while (this.items[this.head]?.done) this.shift();
    return this.items[this.head];
  }

  shift(): void {
    // Array.shift() would move every item of a large array, so the array is only cut when half of it is used up.
    if (++this.head * 2 >= this.items.length) this.putBack([]);
  }
}

export interface KeyedQueuesOwner {
  /** Returns what the message must wait for before it can go, if anything. */
  whenReady(queued: QueuedMessage): Promise<unknown> | undefined;
  onReady(): void;
  onFailed(queued: QueuedMessage, error: unknown): void;
}

/** Decides which queue sends next. An ordered queue has one transfer in flight at most, so nothing overtakes a retry. */
export class KeyedQueues {
  /** The queues that may send now, in the order in which they are served. */
  readonly ready = new Set<KeyedQueue>();
  private readonly ordered = new Map<string, KeyedQueue>();
  private readonly unordered = new Map<string, KeyedQueue>();

  constructor(private readonly owner: KeyedQueuesOwner) {}

  add(queued: QueuedMessage): void {
    const key = queueKeyOf(queued.message);
    const ordered = key !== '' && !queued.options?.unordered;
    const byKey = ordered ? this.ordered : this.unordered;
    const queue = byKey.get(key) ?? new KeyedQueue(key, ordered);
    byKey.set(key, queue);
    queue.push(queued);
    this.review(queue);
  }

  get all(): Iterable<KeyedQueue> {
    return [...this.ordered.values(), ...this.unordered.values()];
  }

  /** Moves a queue that has been served behind the others that are ready. */
  requeue(queue: KeyedQueue): void {
    this.ready.delete(queue);
    this.review(queue);
  }

  /**
   * Returns the first message that can go now. In an ordered queue, a message that cannot go holds up the rest.
   * `mayPostpone` is false while a batch is being filled, because that queue is looked at again after its transfer.
   */
  nextToGo(queue: KeyedQueue, mayPostpone: boolean): QueuedMessage | undefined {
    for (let queued = queue.peek(); queued; queued = queue.peek()) {
      const ready = this.owner.whenReady(queued);
      if (!ready) return queued;
      ready.catch((error) => this.owner.onFailed(queued, error ?? new Error('A middleware failed.')));
      if (mayPostpone || !queue.ordered) void this.postpone(queue, queued, ready);
      if (queue.ordered) break;
    }
    return undefined;
  }

  /** Afterwards a queue is ready only if its first message can go now. */
  postponeUnready(): void {
    for (const queue of Array.from(this.ready)) {
      this.nextToGo(queue, true);
      this.requeue(queue);
    }
  }

  private async postpone(queue: KeyedQueue, queued: QueuedMessage, ready: Promise<unknown>): Promise<void> {
    // The message keeps its place in an ordered queue, and lets the others pass in an unordered one.
    if (!queue.ordered) queue.shift();
    queue.inFlight++;
    await new Promise<void>((resume) => {
      queued.resume = resume;
      ready.then(() => resume(), ignore);
    });
    if (!queue.ordered) queue.push(queued);
    queue.inFlight--;
    this.requeue(queue);
    if (this.ready.size > 0) this.owner.onReady();
  }

  private review(queue: KeyedQueue): void {
    const waiting = queue.peek() !== undefined;
    if (waiting && (!queue.ordered || queue.inFlight === 0)) this.ready.add(queue);
    else if (!waiting && queue.inFlight === 0)
      (queue.ordered ? this.ordered : this.unordered).delete(queue.key);
  }
}
