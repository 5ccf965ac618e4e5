import { Logger } from '@nestjs/common';
import { ClientProxy } from '@nestjs/microservices';
import type { ReadPacket, WritePacket } from '@nestjs/microservices';
import { defer, lastValueFrom, tap } from 'rxjs';
import type { Observable } from 'rxjs';
import { z } from 'zod';
import { ConfigurationError } from '../connection/errors.js';
import { printable } from '../connection/log.js';
import { ignore } from '../connection/timing.js';
import { validate } from '../connection/validate.js';
import type { OutgoingMessage, Pattern } from '../message/message.js';
import type { Reply } from '../message/reply.js';
import { describeError } from '../processing/verdict.js';
import { oneDestination, requestShape, requestTimeout } from '../sending/options.js';
import type { RequestOptions } from '../sending/options.js';
import { Requester } from '../sending/requester.js';
import { INTERNAL_ERROR } from './handler-failure.js';
import { Namespace, namespaceShape } from './namespace.js';
import type { NamespaceOptions } from './namespace.js';
import { asRecord } from './record.js';
import { registerSender, senderShape } from './register-sender.js';
import type { SenderOptions } from './register-sender.js';
import type { ServiceBusStatus } from './server-events.js';

export interface ClientOptions extends SenderOptions, RequestOptions {}

export interface ServiceBusClientProxyOptions extends ClientOptions, NamespaceOptions {}

export type ServiceBusClientEvents = {
  /** The reply session was lost. The client takes it back by itself. */
  error: (error: Error) => void;
};

export const clientShape = { ...senderShape, ...requestShape };

const bareClientSchema = z.strictObject({ ...clientShape, ...namespaceShape }).check(oneDestination);

/** Nest's `ClientProxy` for one queue or topic. */
export class ServiceBusClientProxy extends ClientProxy<ServiceBusClientEvents, ServiceBusStatus> {
  private readonly log = new Logger('ServiceBusClientProxy');
  private readonly namespace: Namespace;
  private readonly requester: Requester;
  private readonly timeoutMs: number;
  private readonly emitting = new Set<Promise<unknown>>();
  private readonly errorListeners: ServiceBusClientEvents['error'][] = [];
  private connecting?: Promise<void>;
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
    this.namespace = shared ?? new Namespace(options);
    const sender = registerSender(this.namespace, settings, owner);
    const replyQueue = settings.replyQueue ?? `${sender.entityPath}.replies`;
    this.requester = new Requester(this.namespace.connection, sender, replyQueue, {
      onOutage: (reason) => this.onOutage(replyQueue, reason),
      onRecovery: () => this._status$.next('connected'),
    });

    this.namespace.need({
      use: 'replies',
      owner,
      queue: replyQueue,
      optional: settings.replyQueue === undefined,
    });
    if (settings.replyQueue !== undefined) this.namespace.checkAtStart(() => this.requester.session.check());
    this.namespace.beforeClose(() => this.finish());
  }

  /** Nest calls it on a client that is a provider, so a wrong set-up fails at start. */
  onModuleInit(): Promise<void> {
    return this.connect();
  }

  connect(): Promise<void> {
    this.connecting ??= this.namespace.prepare().then(
      () => this._status$.next('connected'),
      (error) => {
        this.connecting = undefined;
        throw error;
      },
    );
    return this.connecting;
  }

  /** Sends what was emitted, and fails the requests that still wait. */
  close(): Promise<void> {
    return this.shared ? this.finish() : this.namespace.close();
  }

  override on<Name extends keyof ServiceBusClientEvents, Listener extends ServiceBusClientEvents[Name]>(
    event: Name,
    listener: Listener,
  ): void {
    if (event !== 'error') throw new ConfigurationError(`The client has no event "${String(event)}".`);
    this.errorListeners.push(listener);
  }

  /** An SDK `ServiceBusClient` for the same namespace. */
  unwrap<Client>(): Client {
    return this.namespace.connection.client as Client;
  }

  /** Sends at once, and completes when the broker has accepted. A failure that nobody hears is logged. */
  override emit<Result = void, Input = unknown>(pattern: Pattern, data: Input): Observable<Result> {
    const sent = lastValueFrom(super.emit<Result, Input>(pattern, data));
    let heard = false;
    const logged = sent
      .catch(async (error) => {
        await new Promise(setImmediate);
        if (!heard)
          this.log.error(
            printable(`Could not emit ${JSON.stringify(pattern)}: ${describeError(error).message}`),
          );
      })
      .finally(() => this.emitting.delete(logged));
    this.emitting.add(logged);
    return defer(() => sent).pipe(tap({ error: () => (heard = true) }));
  }

  protected async dispatchEvent<Result>(packet: ReadPacket): Promise<Result> {
    return (await this.requester.emit(toMessage(packet).message)) as Result;
  }

  protected publish(packet: ReadPacket, callback: (packet: WritePacket) => void): () => void {
    try {
      const { message, timeoutMs } = toMessage(packet);
      const waitMs =
        timeoutMs === undefined ? this.timeoutMs : validate(requestTimeout, timeoutMs, '"timeoutMs"');
      return this.requester.request(message, waitMs, (reply) => callback(toPacket(reply)));
    } catch (err) {
      callback({ err });
      return ignore;
    }
  }

  private finish(): Promise<void> {
    this.closing ??= (async () => {
      await Promise.all(this.emitting);
      await this.requester.close();
      this._status$.next('disconnected');
    })();
    return this.closing;
  }

  private onOutage(replyQueue: string, reason: Error): void {
    this.log.warn(printable(`Lost the reply session on "${replyQueue}", and keep trying. ${reason.message}`));
    this._status$.next('reconnecting');
    for (const listener of this.errorListeners) queueMicrotask(() => listener(reason));
  }
}

function toMessage(packet: ReadPacket): { message: OutgoingMessage; timeoutMs?: number } {
  const { data, options } = asRecord(packet.data);
  const { timeoutMs, ...fields } = options;
  // Nest 12's dispatch hook adds it.
  const { metadata } = packet as { metadata?: Record<string, string> };
  if (metadata) fields.applicationProperties = { ...metadata, ...fields.applicationProperties };
  return { message: { ...fields, pattern: packet.pattern, body: data }, timeoutMs };
}

function toPacket(reply: Reply): WritePacket {
  if (reply.kind === 'value') return { response: reply.value, isDisposed: !reply.more };
  // Nest takes a falsy error for success.
  return { err: reply.kind === 'error' ? reply.error || INTERNAL_ERROR : undefined, isDisposed: true };
}
