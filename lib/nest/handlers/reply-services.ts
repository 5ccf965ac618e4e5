import type { Log } from '../../common/log.js';
import { endsWithin } from '../../common/timers.js';
import type { BrokerClock } from '../../connection/broker-clock.js';
import { ReplyConnections } from '../../sending/request-reply/reply-connections.js';
import { ReplySenders } from '../../sending/request-reply/reply-senders.js';
import { StreamChecks } from '../../sending/request-reply/stream-checks.js';
import type { Namespace } from '../module/namespace.js';
import { pathsReadBy, type EndpointConfig } from '../server/server-options.js';

const CLOSE_MS = 250;

/** What the endpoints of one server share to reach their callers. */
export class ReplyServices {
  readonly senders: ReplySenders;
  readonly streamChecks: StreamChecks;
  readonly clock: BrokerClock;
  /** The entities that this server reads, in lower case. A reply sent to one of them would come back as a command. */
  readonly ownPaths: string[];

  constructor({ connection, outgoing }: Namespace, endpoints: EndpointConfig[], log: Log) {
    const connections = new ReplyConnections(connection, outgoing);
    this.senders = new ReplySenders(connections);
    this.streamChecks = new StreamChecks(connection, connections, log);
    this.clock = connection.clock;
    this.ownPaths = endpoints.flatMap(pathsReadBy);
  }

  /** A short wait is enough: any reply that is still unsent belongs to a request that was released, and will run again. */
  async close(): Promise<void> {
    await endsWithin(CLOSE_MS, Promise.all([this.senders.close(), this.streamChecks.close()]));
  }
}
