import type { Connection } from '../connection/connection.js';
import { Conditions } from '../connection/timing.js';
import type { WireMessage } from '../message/message.js';
import { sendQueueSchema } from './options.js';
import { Outlet } from './outlet.js';
import { SendQueue } from './send-queue.js';
import { Sender } from './sender.js';

// Callers choose their reply queues, and Azure allows about 5,000 links on a connection.
const MAX_LINKS = 100;

/** Sends replies to any number of queues over a bounded number of links. */
export class ReplySenders {
  /** The least recently used comes first. */
  private readonly queues = new Map<string, SendQueue>();
  private readonly settings = sendQueueSchema.parse({});
  private readonly conditions = new Conditions();

  constructor(private readonly connection: Connection) {}

  async send(path: string, replies: WireMessage | WireMessage[]): Promise<void> {
    const key = path.toLowerCase();
    const hasRoom = (): boolean => this.queues.has(key) || this.queues.size < MAX_LINKS || this.evictIdle();
    while (!hasRoom()) await this.conditions.until(hasRoom);

    const queue = this.queues.get(key) ?? new SendQueue(new Outlet(this.connection, path), this.settings);
    this.queues.delete(key);
    this.queues.set(key, queue);
    try {
      // A session holds the replies to all of a client's requests, which have no order among them.
      await (Array.isArray(replies) ? new Sender(queue).sendEncoded(replies) : queue.sendUnordered(replies));
    } finally {
      this.conditions.changed();
    }
  }

  async close(): Promise<void> {
    await Promise.all(Array.from(this.queues.values(), closeWithLink));
  }

  private evictIdle(): boolean {
    for (const [key, queue] of this.queues) {
      if (!queue.isIdle) continue;
      void closeWithLink(queue);
      return this.queues.delete(key);
    }
    return false;
  }
}

async function closeWithLink(queue: SendQueue): Promise<void> {
  await queue.close();
  await queue.outlet.close();
}
