import { ClosedError } from '../common/errors.js';
import type { Connection } from '../connection/connection.js';
import { OutgoingPipeline } from './middleware.js';
import { destinationOf, sendQueueSchema, type DestinationOptions } from './options.js';
import { SendLinkHolder } from './queue/link-holder.js';
import { SendQueue } from './queue/send-queue.js';
import { Sender } from './sender.js';

/** Makes the senders of one connection. The senders of one entity share a link. */
export class SenderFactory {
  private readonly links = new Map<string, SendLinkHolder>();
  /** Senders with the same entity and settings share a queue, and so share batches and keep one order. */
  private readonly queues = new Map<string, SendQueue>();
  private closed = false;

  constructor(
    private readonly connection: Connection,
    private readonly pipeline = new OutgoingPipeline(),
  ) {}

  /** The entities for which a send is under way. */
  get busyPaths(): string[] {
    return [...this.queues.values()].filter(({ isIdle }) => !isIdle).map(({ link }) => link.entityPath);
  }

  /** Copies of received messages must stay exact, so the middleware only watches a sender that is `forCopies`. */
  create(options: DestinationOptions, { forCopies = false } = {}): Sender {
    if (this.closed) throw new ClosedError('The Service Bus connection is closed.');
    const path = destinationOf(options);
    const link =
      this.links.get(path.toLowerCase()) ?? new SendLinkHolder(this.connection.providerFor(path), path);
    this.links.set(path.toLowerCase(), link);

    const settings = sendQueueSchema.parse(options);
    const key = JSON.stringify([link.entityPath, settings]);
    const queue = this.queues.get(key) ?? new SendQueue(link, this.pipeline.observeTransfers(path), settings);
    this.queues.set(key, queue);
    const pipeline = forCopies ? this.pipeline.observersOnly() : this.pipeline;
    return new Sender(queue, pipeline, options.serializer);
  }

  /** Whether a sender of the app belongs to this connection. */
  owns(sender: Sender): boolean {
    return sender.pipeline === this.pipeline;
  }

  /** Makes one attempt to open the link of a sender that was made here. */
  async check(path: string): Promise<void> {
    await this.links.get(path.toLowerCase())?.open();
  }

  /** Sends what waits, then closes the links. */
  async close(): Promise<void> {
    this.closed = true;
    await Promise.all(Array.from(this.queues.values(), (queue) => queue.close()));
    await Promise.all(Array.from(this.links.values(), (link) => link.close()));
  }
}
