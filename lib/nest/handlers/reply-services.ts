import type { Log } from '../../common/log.js';
import type { BrokerClock } from '../../connection/broker-clock.js';
import { ReplyConnections } from '../../sending/request-reply/reply-connections.js';
import { ReplySenders } from '../../sending/request-reply/reply-senders.js';
import { StreamChecks } from '../../sending/request-reply/stream-checks.js';
import type { Namespace } from '../module/namespace.js';
import { pathsReadBy, type EndpointConfig } from '../server/server-options.js';

/** What the endpoints of one server share to reach their callers. */
export interface ReplyServices {
  senders: ReplySenders;
  streamChecks: StreamChecks;
  clock: BrokerClock;
  /** The entities that this server reads, in lower case. A reply sent to one of them would come back as a command. */
  ownPaths: string[];
}

export function createReplyServices(
  { connection, outgoing }: Namespace,
  endpoints: EndpointConfig[],
  log: Log,
): ReplyServices {
  const connections = new ReplyConnections(connection, outgoing);
  return {
    senders: new ReplySenders(connections),
    streamChecks: new StreamChecks(connection, connections, log),
    clock: connection.clock,
    ownPaths: endpoints.flatMap(pathsReadBy),
  };
}
