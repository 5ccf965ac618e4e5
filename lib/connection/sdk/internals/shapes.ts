/**
 * This folder holds every use of a private member of the SDK, of rhea-promise and of rhea. This file describes
 * those members, and `probe.ts` checks that they exist. We only change single objects, never a prototype.
 */
import type { EventEmitter } from 'node:events';
import type { Socket } from 'node:net';
import type { MessageHandlers, ServiceBusReceivedMessage } from '@azure/service-bus';

/** An AMQP value as rhea reads and writes it. */
export interface Typed {
  readonly value: unknown;
  readonly descriptor?: Typed;
}

/** The body of an AMQP frame. `value` holds all its fields by position. */
export interface Performative {
  constructor: { descriptor?: { numeric: number } };
  value: (Typed | undefined)[];
  name?: string;
  role?: boolean;
  handle: number;
  error?: Error | null;
  delivery_id: number;
  first: number;
  last?: number;
}

type FrameHandler = (frame: { channel: number; performative: Performative }) => void;

export interface RheaConnection extends EventEmitter {
  options: { tcp_no_delay?: boolean };
  /** rhea's wrapper of a WebSocket has only a few of a socket's methods. */
  socket?: Partial<Socket>;
  local: { open: { idle_time_out?: number } };
  remote_channel_map: Record<number, RheaSession | undefined>;
  on_detach: FrameHandler;
  abort_socket(socket: unknown): void;
  is_open(): boolean;
  input(bytes: Buffer): void;
  create_session(): RheaSession;
  remove_session(session: RheaSession): void;
  find_link(filter: (link: RheaLink) => boolean): RheaLink | undefined;
  _process(): void;
}

export interface RheaSession
  extends EventEmitter, Record<`on_${'attach' | 'detach' | 'disposition' | 'flow'}`, FrameHandler> {
  error?: unknown;
  local: { handles: Record<number, RheaLink> };
  remote: { handles: Record<number, RheaLink | undefined>; begin: { handle_max?: number | null } };
  incoming: {
    deliveries: RheaDeliveries;
    on_transfer(frame: { payload: Buffer }, link: RheaLink): void;
    update(delivery: RheaDelivery, settled: boolean, state: unknown): void;
    process(session: RheaSession): void;
  };
  outgoing: {
    deliveries: RheaDeliveries;
    next_delivery_id: number;
    next_pending_delivery: number;
    compute_max_payload(tag: Buffer): number | undefined;
  };
  begin(): void;
  close(): void;
  is_remote_open(): boolean;
  attach_sender(options: object): RheaLink;
  create_receiver(name: string): RheaLink;
  output(frame: Performative, payload?: Buffer): void;
  remove(): void;
  remove_link(link: RheaLink): void;
  _process(): void;
}

export interface RheaDeliveries {
  available(): number;
  push(delivery: RheaDelivery): void;
  by_id(id: number): RheaDelivery | undefined;
  get_tail(): RheaDelivery | undefined;
  pop_if(isDone: (delivery: RheaDelivery) => boolean): void;
}

export interface RheaLink extends EventEmitter {
  session: RheaSession;
  local: { attach: { role: boolean; source?: Typed; target?: Typed } };
  options?: { properties?: Record<string, string> };
  source?: { address?: string; filter?: object } | null;
  target?: { address?: string } | null;
  credit: number;
  drain: boolean;
  error?: unknown;
  max_message_size?: number;
  delivery_count: number;
  /** The delivery whose last frame is still to come. */
  _incomplete?: RheaDelivery;
  _context(fields: object): object;
  dispatch(event: string, context: object): void;
  add_credit(count: number): void;
  drain_credit(): void;
  is_open(): boolean;
  is_remote_open(): boolean;
  send(bytes: Buffer, tag: undefined, format: number): void;
}

export interface RheaDelivery {
  id: number;
  link: RheaLink;
  remote_settled?: boolean;
  /** rhea deletes the frames before it hands the message over, so we keep them in `keptFrames`. */
  frames?: Buffer[];
  keptFrames?: Buffer[];
  accept(): void;
  release(): void;
  update(settled: boolean, state: Typed): void;
}

/** The SDK works with rhea-promise's wrappers of rhea's links and sessions. */
export interface LinkWrapper {
  _link: RheaLink;
  close(options?: object): Promise<void>;
  remove(): void;
}

export type SessionWrapper = EventEmitter & { _session: RheaSession };

type LinkFactory = (options: {
  target?: { address?: string };
  session?: SessionWrapper;
}) => Promise<LinkWrapper>;

/** A request or a settlement for which the SDK awaits the broker's answer. */
export interface Pending {
  timer?: NodeJS.Timeout;
  cleanupBeforeResolveOrReject?(): void;
  resolve?(): void;
  reject(error: Error): void;
}

interface RequestLink {
  sender: LinkWrapper;
  _responsesMap: Map<string, Pending>;
  sendRequest(request: object, options: object): Promise<unknown>;
}

/** We add this to the options that the SDK hands down from a call to its request. */
export interface RequestExtras {
  fields?: object;
  visitBytes?(bytes: Buffer): Buffer;
}

interface ManagementClient {
  replyTo: string;
  link?: RequestLink;
  close(): Promise<void>;
  initWithUniqueReplyTo(options: object): Promise<object>;
  _makeManagementRequest(
    request: { body: object },
    logger: object,
    options?: RequestExtras,
  ): Promise<{ body?: { messages?: { message: Buffer }[]; 'session-state'?: Buffer | null } }>;
}

export interface ConnectionContext {
  config: { endpoint: string };
  tokenCredential: {
    isSasTokenProvider?: boolean;
    getToken(scopeOrAudience: string): Promise<{ token: string; expiresOnTimestamp: number }>;
  };
  connection: {
    _connection: RheaConnection;
    createSession(): Promise<SessionWrapper>;
    createReceiver: LinkFactory;
    createAwaitableSender: LinkFactory;
  };
  cbsSession: {
    _cbsSenderReceiverLink?: RequestLink;
    isOpen(): boolean;
    init(options: object): Promise<void>;
    negotiateClaim(audience: string, token: string, type: string, options: object): Promise<unknown>;
  };
  managementClients: Record<string, ManagementClient | undefined>;
  messageSessions: Record<string, { name: string; sessionId?: string }>;
  isConnectionClosing(): boolean;
  readyToOpenLink(): Promise<void>;
  getManagementClient(entityPath: string): ManagementClient;
}

export type SendBytes = (
  bytes: Buffer,
  isBatch: boolean,
  options: { abortSignal: AbortSignal },
) => Promise<void>;

interface ReceivingEntity {
  link: LinkWrapper;
  _deliveryDispositionMap: Map<number, Pending>;
}

export type SdkMessage = ServiceBusReceivedMessage & { delivery?: RheaDelivery };

/** The private members of the SDK's clients, receivers and senders. Each has only some of them. */
interface Internals {
  _connectionContext: ConnectionContext;
  _context: ConnectionContext;
  _streamingReceiver: ReceivingEntity & { maxConcurrentCalls: number; _messageHandlers(): MessageHandlers };
  _messageSession: ReceivingEntity & { name: string; _onMessage: MessageHandlers['processMessage'] };
  _sender: {
    link: LinkWrapper;
    _trySend: SendBytes;
    _retryOptions: object;
    _onAmqpClose: (context: { sender?: { error?: unknown } }) => unknown;
  };
}

export const inside = (sdkObject: object): Internals => sdkObject as Internals;

/** Replaces an inherited method on this one object. An object whose method is already replaced is left as it is. */
export function replace<Owner extends object, Name extends keyof Owner>(
  owner: Owner,
  name: Name,
  wrap: (original: Owner[Name]) => Owner[Name],
): void {
  if (!Object.hasOwn(owner, name))
    owner[name] = wrap((owner[name] as () => unknown).bind(owner) as Owner[Name]);
}

/** Rejects what the SDK is waiting for, and clears its timers, which would keep the process alive for a minute. */
export function failAll(pending: Map<unknown, Pending> | undefined, error: Error): void {
  for (const operation of pending?.values() ?? []) {
    clearTimeout(operation.timer);
    operation.cleanupBeforeResolveOrReject?.();
    operation.reject(error);
  }
  pending?.clear();
}
