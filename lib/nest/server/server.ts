import { Server, type CustomTransportStrategy, type MessageHandler } from '@nestjs/microservices';
import { detached } from '../../common/detached.js';
import { ConfigurationError } from '../../common/errors.js';
import type { Pattern } from '../../message/message.js';
import type { EndpointActivity } from '../../processing/endpoint.js';
import type { ParkedSession } from '../../processing/parking/parked-sessions.js';
import { demandParking } from '../../processing/parking/parking.js';
import type { ResumeAction, ResumeReport } from '../../processing/parking/resume.js';
import type { MessageFilter } from '../../processing/reprocessing/dead-letter-scan.js';
import { toSequenceNumber, type SequenceNumber } from '../../processing/reprocessing/deferred.js';
import type { RunReport } from '../../processing/reprocessing/run.js';
import type { SessionSlots } from '../../processing/sessions/slot-usage.js';
import type { Binding } from '../handlers/bindings.js';
import { classesOf } from '../internals/modules.js';
import { ON_BINDING, announceBinding, type Microservice } from '../internals/pipeline.js';
import { processingHooks } from '../internals/processing-hooks.js';
import type { Lifecycle } from '../module/lifecycle.js';
import { Namespace } from '../module/namespace.js';
import { SERVICE_BUS } from '../module/tokens.js';
import { DECLARER, type Declarer } from '../topology/declarer.js';
import { BoundApp } from './bound-app.js';
import type { EndpointGroup } from './endpoint-group.js';
import type { ServiceBusServerEvents, ServiceBusStatus } from './events.js';
import { withCaller } from './reprocessing.js';
import { serverRequirementsOf } from './requirements.js';
import { readServerOptions, type EndpointConfig, type ServiceBusServerOptions } from './server-options.js';
import { ServerRuntime } from './server-runtime.js';

/** The transport strategy: runs `@MessagePattern` and `@EventPattern` handlers on queues and subscriptions. */
export class ServiceBusServer
  extends Server<ServiceBusServerEvents, ServiceBusStatus>
  implements CustomTransportStrategy
{
  override transportId: symbol = SERVICE_BUS;
  /** Tells Nest 12 that we log failed events ourselves. */
  override readonly propagatesEventHandlerErrors: boolean = true;
  /** @internal */
  readonly [DECLARER]: Declarer = (controllers) => ({
    connectionName: this.namespace.name,
    requirements: serverRequirementsOf(this.runtime.bindings.expectedFrom(controllers)),
  });
  private readonly namespace: Namespace;
  private readonly runtime: ServerRuntime;
  private readonly endpoints: EndpointGroup;
  private listening?: Promise<void>;

  constructor(options: ServiceBusServerOptions);
  /** @internal */
  constructor(options: ServiceBusServerOptions, shared: Namespace, lifecycle: Lifecycle);
  constructor(options: ServiceBusServerOptions, shared?: Namespace, lifecycle?: Lifecycle) {
    super();
    announceBinding();
    const config = readServerOptions(options);
    this.namespace = shared ?? new Namespace(options);
    const onStatus = (status: ServiceBusStatus): void => this._status$.next(status);
    this.runtime = new ServerRuntime(config, this.namespace, lifecycle, processingHooks(this), onStatus);
    this.endpoints = this.runtime.endpoints;
  }

  override addHandler(
    pattern: Pattern,
    callback: MessageHandler,
    isEventHandler = false,
    extras: Binding['extras'] = {},
  ): void {
    const route = this.runtime.bindings.add(pattern, callback, isEventHandler, extras);
    if (route === undefined) return;
    // Only getHandlers() reads this map. The base method is not called, because it would chain the callbacks of one pattern.
    this.messageHandlers.set(route, Object.assign(callback, { isEventHandler, extras }));
  }

  /** Calls back when receiving can work, or with the reason why not. */
  listen(callback: (error?: unknown) => void): void {
    this.listening ??= detached(() => this.runtime.start()).catch(async (error) => {
      await this.close();
      throw error;
    });
    this.listening.then(() => callback(), callback);
  }

  /** Stops receiving, and resolves when the handlers have ended and their messages are settled. */
  close(): Promise<void> {
    return this.runtime.close();
  }

  on<Name extends keyof ServiceBusServerEvents, Listener extends ServiceBusServerEvents[Name]>(
    event: Name,
    listener: Listener,
  ): void {
    this.runtime.events.on(event, listener);
  }

  /** An SDK `ServiceBusClient` for the same namespace. */
  unwrap<Client>(): Client {
    return this.namespace.connection.client as Client;
  }

  /** Stops taking messages. Running handlers go on, and are not waited for. */
  async pause(endpoint?: string): Promise<void> {
    await detached(() => this.endpoints.pause(endpoint));
    this.runtime.publishStatus();
  }

  resume(endpoint?: string): void {
    detached(() => this.endpoints.resume(endpoint));
    this.runtime.publishStatus();
  }

  /** Whether the endpoint, or every endpoint, has started and is not paused. */
  isRunning(endpoint?: string): boolean {
    return this.endpoints.isRunning(endpoint);
  }

  /** What each endpoint is doing now. */
  getActivity(): Record<string, EndpointActivity> {
    return this.endpoints.activity;
  }

  /** How many of the endpoint's `maxConcurrentSessions` this replica uses. */
  getSessionSlots(endpoint: string): SessionSlots {
    const { sessionSlots } = this.endpoints.get(endpoint);
    if (!sessionSlots) throw new ConfigurationError(`The endpoint "${endpoint}" lacks "sessions: true".`);
    return sessionSlots;
  }

  /** Retries at once the locked messages that are waiting for their next attempt. */
  skipRetryDelays(endpoint?: string): void {
    for (const chosen of this.endpoints.select(endpoint)) chosen.skipRetryDelays();
  }

  /** Runs the endpoint's handlers on deferred messages, in this order. One that fails stays deferred. */
  async processDeferred(endpoint: string, sequenceNumbers: SequenceNumber[]): Promise<RunReport> {
    return withCaller(this.endpoints.get(endpoint), (target, caller) =>
      target.processDeferred(sequenceNumbers.map(toSequenceNumber), caller),
    );
  }

  /** Runs the endpoint's handlers on its dead letters, and removes those that succeed. */
  async replayDeadLetters(endpoint: string, filter?: MessageFilter): Promise<RunReport> {
    return withCaller(this.endpoints.get(endpoint), (target, caller) =>
      target.replayDeadLetters({ filter }, caller),
    );
  }

  /** The sessions that `onDeadLetter: 'park-session'` has stopped, on any replica. It peeks at every message of the entity. */
  async listParkedSessions(endpoint: string): Promise<ParkedSession[]> {
    return demandParking(this.endpoints.get(endpoint).parking).list();
  }

  /**
   * Runs the message that parked the session again, or dead-letters it with `'skip'`, and then runs those behind it in order.
   * With `at`, a session that another message has parked is left as it is.
   */
  async resumeSession(
    endpoint: string,
    sessionId: string,
    action: ResumeAction,
    at?: SequenceNumber,
  ): Promise<ResumeReport> {
    return withCaller(this.endpoints.get(endpoint), (target, caller) =>
      target.resumeSession(sessionId, action, at === undefined ? at : toSequenceNumber(at), caller),
    );
  }

  /** @internal */
  [ON_BINDING](microservice: Microservice): void {
    this.runtime.boundApp = new BoundApp(microservice);
    this.runtime.bindings.inspect(classesOf(microservice.container.getModules(), 'controllers'));
  }

  /** @internal The test kit uses it to skip the waits for a breaker, a rate limit or a batch. */
  skipWaits(): void {
    for (const endpoint of this.endpoints.select()) endpoint.skipWaits();
  }

  /** @internal */
  get endpointConfigs(): readonly EndpointConfig[] {
    return this.endpoints.configs;
  }

  /** @internal */
  get awaitsListen(): boolean {
    return !this.listening && this.endpoints.configs.length > 0;
  }

  /** @internal The module calls it early, so that subscriptions exist before an init hook publishes. */
  declareRequirements(): void {
    this.runtime.declareRequirements();
  }
}
