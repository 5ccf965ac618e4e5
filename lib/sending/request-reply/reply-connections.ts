import type { Connection, ConnectionProvider, SpareConnection } from '../../connection/connection.js';
import type { OutgoingPipeline } from '../middleware.js';
import { SendLinkHolder } from '../queue/link-holder.js';
import { SendQueue } from '../queue/send-queue.js';
import { Sender } from '../sender.js';

// Azure keeps a token for each entity that a connection has used, and refuses all beyond 1,000.
// A reply queue can take two, and the app's own entities need room on the shared connection.
const QUEUES_ON_SHARED_CONNECTION = 100;
const QUEUES_ON_SPARE_CONNECTION = 400;

interface Spare extends SpareConnection {
  /** The names are in lower case. */
  queues: Set<string>;
  leases: number;
}

/** A link to one reply queue. */
export interface ReplyLink {
  queue: SendQueue;
  sender: Sender;
  provider: ConnectionProvider;
  /** Call it once, after any other link that uses `provider` has closed. */
  close(): Promise<void>;
}

/** Spreads the reply queues that callers name over connections, so that none collects too many tokens. */
export class ReplyConnections {
  private readonly shared = new Set<string>();
  /** New queues go to the last of them. */
  private spares: Spare[] = [];

  constructor(
    private readonly connection: Connection,
    readonly pipeline: OutgoingPipeline,
  ) {}

  /** The middleware sees the transfers of every link, but changes only the messages of one that is given `pipeline`. */
  linkTo(path: string, pipeline?: OutgoingPipeline): ReplyLink {
    const lease = this.lease(path);
    const { provider } = lease;
    const queue = new SendQueue(
      new SendLinkHolder(provider, path),
      this.pipeline.observeTransfers(undefined),
    );
    const close = async (): Promise<void> => {
      await queue.close();
      await queue.link.close();
      await lease.close();
    };
    return { queue, sender: new Sender(queue, pipeline), provider, close };
  }

  /** Closing the lease closes its connection only if that is a spare one, and nobody else has a lease on it. */
  private lease(queue: string): SpareConnection {
    const key = queue.toLowerCase();
    const provider = this.connection.providerFor(queue);
    if (this.shared.size < QUEUES_ON_SHARED_CONNECTION) this.shared.add(key);
    const spare = this.shared.has(key) ? undefined : this.spareFor(key);
    if (!spare) return { provider, async close() {} };

    spare.queues.add(key);
    spare.leases++;
    const close = async (): Promise<void> => {
      if (--spare.leases > 0) return;
      this.spares = this.spares.filter((other) => other !== spare);
      await spare.close();
    };
    return { provider: spare.provider, close };
  }

  private spareFor(key: string): Spare | undefined {
    const known = this.spares.find(
      ({ queues }) => queues.has(key) || queues.size < QUEUES_ON_SPARE_CONNECTION,
    );
    if (known) return known;
    const opened = this.connection.openSpareConnection();
    if (opened) this.spares.push({ ...opened, queues: new Set(), leases: 0 });
    return opened && this.spares.at(-1);
  }
}
