import type { ServiceBusClient, ServiceBusReceiver } from '@azure/service-bus';
import { ConfigurationError } from '../../../common/errors.js';
import { inside, type ConnectionContext, type RheaConnection } from './shapes.js';

// The probe's client never connects, so these values only have to be well formed.
const UNUSED_CONNECTION = 'Endpoint=sb://127.0.0.1:0;SharedAccessKeyName=probe;SharedAccessKey=probe';

const contextOf = (client: ServiceBusClient): ConnectionContext => inside(client)._connectionContext;
const rheaOf = (client: ServiceBusClient): RheaConnection => contextOf(client).connection._connection;

/** The SDK creates its streaming receiver in `subscribe()`. The aborted signal keeps it from opening a link. */
function subscribedReceiver(client: ServiceBusClient): ServiceBusReceiver {
  const receiver = client.createReceiver('probe');
  receiver.subscribe(
    { async processMessage() {}, async processError() {} },
    { abortSignal: AbortSignal.abort() },
  );
  return receiver;
}

/** How to get a sample of each kind of object, and the members that we need of it. A row relies on those above it. */
export const PROBED: Record<string, [sample: (client: ServiceBusClient) => object, members: string]> = {
  client: [(client) => client, '_connectionContext'],
  context: [
    contextOf,
    `config.endpoint tokenCredential.isSasTokenProvider negotiateClaimLock cbsSession.init cbsSession.isOpen
     cbsSession.negotiateClaim connection managementClients messageSessions getManagementClient isConnectionClosing
     readyToOpenLink`,
  ],
  management: [
    (client) => contextOf(client).getManagementClient('probe'),
    'replyTo close initWithUniqueReplyTo _makeManagementRequest',
  ],
  connection: [
    (client) => contextOf(client).connection,
    '_connection createSession createReceiver createAwaitableSender',
  ],
  rheaConnection: [
    rheaOf,
    `options local.open remote_channel_map abort_socket is_open input on_detach create_session remove_session
     find_link _process`,
  ],
  rheaSession: [
    (client) => rheaOf(client).create_session(),
    `local.handles remote.handles attach_sender create_receiver output remove remove_link _process on_attach
     on_detach on_disposition on_flow incoming.on_transfer incoming.update incoming.process incoming.deliveries.push
     incoming.deliveries.by_id incoming.deliveries.get_tail outgoing.deliveries.by_id outgoing.next_delivery_id
     outgoing.next_pending_delivery outgoing.compute_max_payload incoming.deliveries.available
     incoming.deliveries.pop_if`,
  ],
  rheaLink: [
    (client) => rheaOf(client).create_session().create_receiver('probe'),
    'session options local.attach credit drain delivery_count add_credit drain_credit dispatch _context',
  ],
  sender: [
    (client) => client.createSender('probe'),
    '_sender._trySend _sender._retryOptions _sender._onAmqpClose',
  ],
  receiver: [
    subscribedReceiver,
    `_context _streamingReceiver.maxConcurrentCalls _streamingReceiver._deliveryDispositionMap
     _streamingReceiver._messageHandlers`,
  ],
  handlers: [
    (client) => inside(subscribedReceiver(client))._streamingReceiver._messageHandlers(),
    'processMessage postInitialize',
  ],
};

/**
 * Throws unless this copy of the SDK, and the copy of rhea that it loads, have every private member that we use.
 * The members that only an attached link has are checked with `demand` when the link attaches.
 */
export function probeSdk(Client: typeof ServiceBusClient): void {
  // A user's subclass may take other arguments, so the probe uses the SDK's own class.
  const Parent = Object.getPrototypeOf(Client);
  if (Parent.prototype?.createSender) return probeSdk(Parent);

  const client = new Client(UNUSED_CONNECTION, { retryOptions: { maxRetries: 0 } });
  for (const [name, [sample, members]] of Object.entries(PROBED))
    demand(name, sample(client), ...members.split(/\s+/));
  if (inside(client.createSender('probe'))._sender._trySend.length !== 3) {
    throw unsupported('sender._sender._trySend(bytes, isBatch, options)');
  }
}

/** Throws if `owner` lacks one of the members. A member may be a path, such as `link._link`. */
export function demand(ownerName: string, owner: object, ...members: string[]): void {
  for (const member of members) {
    const found = member.split('.').reduce<unknown>((value, key) => Object(value)[key], owner);
    if (found === undefined) throw unsupported(`${ownerName}.${member}`);
  }
}

function unsupported(member: string): Error {
  return new ConfigurationError(
    `nestjs-servicebus uses private members of @azure/service-bus and rhea, and the installed versions lack "${member}". Install @azure/service-bus 7.9.5 or 7.10.0, with rhea 3.0.5 and rhea-promise 3.1.0. "npm ls rhea" shows which copy of rhea the SDK loads.`,
  );
}
