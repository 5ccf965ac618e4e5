import { Condition } from '../../common/condition.js';
import { detached } from '../../common/detached.js';
import { LruCache } from '../../common/lru-cache.js';
import type { WireMessage } from '../../message/message.js';
import type { OutgoingPipeline } from '../middleware.js';
import type { ReplyConnections, ReplyLink } from './reply-connections.js';

// Callers choose their reply queues, and Azure allows about 5,000 links on a connection.
const MAX_LINKS = 100;

/** Sends replies to any number of queues over a bounded number of links. */
export class ReplySenders {
  private readonly links = new LruCache<string, ReplyLink>();
  private readonly condition = new Condition();

  constructor(private readonly connections: ReplyConnections) {}

  get pipeline(): OutgoingPipeline {
    return this.connections.pipeline;
  }

  async send(path: string, replies: WireMessage | WireMessage[]): Promise<void> {
    const key = path.toLowerCase();
    const hasRoom = (): boolean => this.links.has(key) || this.links.size < MAX_LINKS || this.evictIdle();
    while (!hasRoom()) await this.condition.until(hasRoom);

    const { sender } = this.links.use(key, () => this.connections.linkTo(path, this.pipeline));
    try {
      // One session holds the replies to all of a client's requests, and those need no order among them.
      await sender.enqueue(replies, undefined, { unordered: true });
    } finally {
      this.condition.changed();
    }
  }

  async close(): Promise<void> {
    await Promise.all(Array.from(this.links.values(), (link) => link.close()));
  }

  private evictIdle(): boolean {
    const link = this.links.evict(({ queue }) => queue.isIdle);
    if (link) void detached(() => link.close());
    return link !== undefined;
  }
}
