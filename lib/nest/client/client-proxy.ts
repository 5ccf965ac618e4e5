import { inspect } from 'node:util';
import { Logger } from '@nestjs/common';
import { ClientProxy, type ReadPacket, type WritePacket } from '@nestjs/microservices';
import { Observable, defer, lastValueFrom, tap } from 'rxjs';
import { z } from 'zod';
import { detached } from '../../common/detached.js';
import { describeError, printable } from '../../common/error-text.js';
import { Listeners } from '../../common/listeners.js';
import { ignore } from '../../common/timers.js';
import { validate } from '../../common/validate.js';
import type { ConnectionProvider } from '../../connection/connection.js';
import { isContract } from '../../contracts/contract.js';
import type { EventContract, RequestContract } from '../../contracts/define.js';
import type { OutgoingMessage } from '../../message/message.js';
import type { Reply } from '../../message/reply.js';
import { oneDestination, requestShape, requestTimeout, type RequestOptions } from '../../sending/options.js';
import { Request } from '../../sending/request-reply/request.js';
import { Requester } from '../../sending/request-reply/requester.js';
import type { Sender } from '../../sending/sender.js';
import { checkWithin, readReplies, toClientCall } from '../contracts/client-calls.js';
import type { AnyPattern, ClientCall, UnlessContract } from '../contracts/client-calls.js';
import { INTERNAL_ERROR } from '../handlers/failure.js';
import { Namespace, namespaceShape, type NamespaceOptions } from '../module/namespace.js';
import { registerSender, senderShape, type SenderOptions } from '../module/register-sender.js';
import type { ServiceBusStatus } from '../server/events.js';
import { asRecord, type ServiceBusRecord, type ServiceBusRecordOptions } from './record.js';

export interface ClientOptions extends SenderOptions, RequestOptions {}

export interface ServiceBusClientProxyOptions extends ClientOptions, NamespaceOptions {}

export type ServiceBusClientEvents = {
  /** The reply session was lost. The client gets a new one by itself. */
  error: (error: Error) => void;
};

export const clientShape = { ...senderShape, ...requestShape };

const bareClientSchema = z.strictObject({ ...clientShape, ...namespaceShape }).check(oneDestination);

/** Nest's `ClientProxy` for one queue or topic. */
export class ServiceBusClientProxy extends ClientProxy<ServiceBusClientEvents> {
  private readonly log = new Logger('ServiceBusClientProxy');
  private readonly namespace: Namespace;
  private readonly sender: Sender;
  private readonly requester: Requester;
  private readonly timeoutMs: number;
  private readonly sendTimeoutMs: number;
  private readonly emitting = new Set<Promise<unknown>>();
  private readonly events = new Listeners<ServiceBusClientEvents>('client', ['error'], this.log);
  private connecting?: Promise<void>;
  private isConnected = false;
  private closing?: Promise<void>;

  constructor(options: ServiceBusClientProxyOptions | Record<string, unknown>);
  /** @internal */
  constructor(options: ClientOptions, shared: Namespace, owner: string);
  constructor(
    options: ServiceBusClientProxyOptions,
    private readonly shared?: Namespace,
    owner = 'ServiceBusClientProxy',
  ) {
    super();
    const settings = validate(bareClientSchema, options, owner);
    this.timeoutMs = settings.timeoutMs;
    this.sendTimeoutMs = settings.sendTimeoutMs;
    this.namespace = shared ?? new Namespace(options);
    this.sender = registerSender(this.namespace, settings, owner);
    const { connection } = this.namespace;
    const replyQueue = settings.replyQueue ?? `${this.sender.entityPath}.replies`;
    const provider = (): ConnectionProvider => connection.providerFor(replyQueue);
    this.requester = new Requester(
      connection,
      this.sender,
      { name: replyQueue, provider },
      {
        whenConnected: () => this.whenConnected(),
        onOutage: (reason) => this.onOutage(replyQueue, reason),
        onRecovery: () => this._status$.next('connected'),
      },
      this.namespace.largeBodies,
    );

    this.namespace.require({
      use: 'replies',
      owner,
      queue: replyQueue,
      optional: settings.replyQueue === undefined,
    });
    if (settings.replyQueue !== undefined) this.namespace.checkAtStart(() => this.requester.replies.check());
    this.namespace.beforeClose(() => this.finish());
  }

  // The type is narrowed here, because `ClientsModule` accepts only a class whose status parameter is `string`.
  override get status(): Observable<ServiceBusStatus> {
    return super.status as Observable<ServiceBusStatus>;
  }

  /** Nest calls this if the client is a provider, so a wrong set-up fails at start. */
  onModuleInit(): Promise<void> {
    return this.connect();
  }

  connect(): Promise<void> {
    this.connecting ??= detached(() =>
      this.namespace.prepare().then(
        () => {
          this.isConnected = true;
          this._status$.next('connected');
        },
        (error) => {
          this.connecting = undefined;
          throw error;
        },
      ),
    );
    return this.connecting;
  }

  /** Sends what was emitted, and fails the requests that still wait. */
  close(): Promise<void> {
    return this.shared ? this.finish() : detached(() => this.namespace.close());
  }

  override on<Name extends keyof ServiceBusClientEvents, Listener extends ServiceBusClientEvents[Name]>(
    event: Name,
    listener: Listener,
  ): void {
    this.events.on(event, listener);
  }

  /** Returns an SDK `ServiceBusClient` for the same namespace. */
  unwrap<Client>(): Client {
    return this.namespace.connection.client as Client;
  }

  /** Takes the data as it is now, and sends it on each subscription. */
  // oxlint-disable-next-line typescript/no-explicit-any -- Nest's own default, which callers rely on.
  override send<Result = any, Input = unknown, Kind = unknown>(
    pattern: AnyPattern<Kind>,
    data: UnlessContract<Kind, Input>,
  ): Observable<Result>;
  /** Checks the payload and each reply against the contract. */
  override send<Input, Reply, Output, ReplyOutput>(
    contract: RequestContract<Input, Reply, Output, ReplyOutput>,
    payload: NoInfer<Input | ServiceBusRecord<Input>>,
  ): Observable<ReplyOutput>;
  override send(pattern: unknown, data: unknown): Observable<unknown> {
    if (isIncomplete(pattern, data)) return super.send(pattern, data);
    try {
      const call = toClientCall('request', pattern, data);
      const packet = { pattern: call.pattern, data: this.toRequest(call) };
      const replies = new Observable((observer) => this.publish(packet, this.createObserver(observer)));
      return readReplies(pattern, replies);
    } catch (error) {
      return defer(() => this.sender.runCall({ operation: 'request' }, () => Promise.reject(error)));
    }
  }

  /** Sends at once, and completes when the broker has accepted. A failure is logged if nobody has subscribed. */
  override emit<Result = void, Input = unknown, Kind = unknown>(
    pattern: AnyPattern<Kind>,
    data: UnlessContract<Kind, Input>,
  ): Observable<Result>;
  /** Checks the payload against the contract. */
  override emit<Input, Output>(
    contract: EventContract<Input, Output>,
    payload: NoInfer<Input | ServiceBusRecord<Input>>,
  ): Observable<void>;
  override emit(pattern: unknown, data: unknown): Observable<unknown> {
    const sent: Promise<unknown> = isIncomplete(pattern, data)
      ? lastValueFrom(super.emit(pattern, data))
      : this.dispatchEvent({ pattern, data });
    let observed = false;
    const logged = sent
      .catch(async (error) => {
        await new Promise(setImmediate);
        if (!observed)
          this.log.error(printable(`Could not emit ${nameOf(pattern)}: ${describeError(error).message}`));
      })
      .finally(() => this.emitting.delete(logged));
    this.emitting.add(logged);
    return defer(() => sent).pipe(tap({ error: () => (observed = true) }));
  }

  /** The event joins the sender's queue within this call, so nothing that is sent later in its session can pass it. */
  protected async dispatchEvent<Result>({ pattern, data }: ReadPacket): Promise<Result> {
    const call = toClientCall('event', pattern, data);
    const { message } = this.toMessage(call);
    const beforeTransfer = (): Promise<void> | undefined => {
      const checking = call.whenContractChecked?.();
      return checking ? checkWithin(this.sendTimeoutMs, checking) : this.whenConnected();
    };
    return this.sender.sendWhenReady(message, beforeTransfer) as Promise<Result>;
  }

  protected publish({ data }: ReadPacket, callback: (packet: WritePacket) => void): () => void {
    try {
      return this.requester.request(data, (reply) => callback(toPacket(reply)));
    } catch (err) {
      callback({ err });
      return ignore;
    }
  }

  private whenConnected(): Promise<void> | undefined {
    return this.isConnected ? undefined : this.connect();
  }

  private toMessage({ pattern, data }: ClientCall): {
    message: OutgoingMessage;
    options: ServiceBusRecordOptions;
  } {
    // Nest 12 lets a dispatch hook add metadata to the packet here. Nest 11 has no such method.
    const packet: ReadPacket & { metadata?: Record<string, string> } = this.createPacket?.(pattern, data) ?? {
      pattern,
      data,
    };
    const { data: body, options } = asRecord(packet.data);
    const { timeoutMs: _, ...fields } = options;
    if (packet.metadata)
      fields.applicationProperties = { ...packet.metadata, ...fields.applicationProperties };
    return { message: { ...fields, pattern: packet.pattern, body }, options };
  }

  private toRequest(call: ClientCall): Request {
    const { message, options } = this.toMessage(call);
    const { timeoutMs, applicationProperties } = options;
    const waitMs =
      timeoutMs === undefined ? this.timeoutMs : validate(requestTimeout, timeoutMs, '"timeoutMs"');
    return new Request(this.sender, message, waitMs, applicationProperties, call.whenContractChecked);
  }

  private finish(): Promise<void> {
    this.closing ??= detached(async () => {
      await Promise.all(this.emitting);
      await this.requester.close();
      this._status$.next('disconnected');
    });
    return this.closing;
  }

  private onOutage(replyQueue: string, reason: Error): void {
    this.log.warn(printable(`Lost the reply session on "${replyQueue}", and keep trying. ${reason.message}`));
    this._status$.next('reconnecting');
    this.events.emit('error', reason);
  }
}

/** The pattern may be what made the call fail, such as an object that JSON cannot show. */
function nameOf(pattern: unknown): string {
  const name = isContract(pattern) ? pattern.pattern : pattern;
  return typeof name === 'string' ? JSON.stringify(name) : inspect(name, { breakLength: Infinity });
}

function toPacket(reply: Reply): WritePacket {
  if (reply.kind === 'value') return { response: reply.value, isDisposed: !reply.more };
  // Nest would treat a falsy error as a success, so it is replaced.
  return { err: reply.kind === 'error' ? reply.error || INTERNAL_ERROR : undefined, isDisposed: true };
}

/** Nest refuses such a call. A contract decides for itself whether its payload may be missing. */
function isIncomplete(pattern: unknown, data: unknown): boolean {
  return pattern == null || (data == null && !isContract(pattern));
}
