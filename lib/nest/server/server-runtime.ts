import { Logger } from '@nestjs/common';
import { detached } from '../../common/detached.js';
import { ClosedError } from '../../common/errors.js';
import { Listeners } from '../../common/listeners.js';
import { retryWhileUnavailable } from '../../connection/retry.js';
import { Isolation } from '../../processing/isolation.js';
import { fitToDeliveryLimit } from '../../processing/parking/delivery-limit.js';
import { isReplayProcess } from '../../processing/reprocessing/replay-offer.js';
import { OutageEvidence } from '../../processing/settling/breaker.js';
import { Bindings } from '../handlers/bindings.js';
import type { IncomingMiddleware } from '../handlers/middleware.js';
import { ReplyServices } from '../handlers/reply-services.js';
import { unsupportedNest } from '../internals/pipeline.js';
import type { Lifecycle } from '../module/lifecycle.js';
import type { Namespace } from '../module/namespace.js';
import type { BoundApp } from './bound-app.js';
import { createEndpoint } from './endpoint-factory.js';
import { EndpointGroup } from './endpoint-group.js';
import type { ServerEvents, ServiceBusStatus } from './events.js';
import { offerReplay } from './reprocessing.js';
import { serverRequirementsOf } from './requirements.js';
import type { EndpointConfig, ServerConfig } from './server-options.js';

/** Starts and stops the endpoints of a server, and holds what they share. */
export class ServerRuntime {
  readonly log = new Logger('ServiceBusServer');
  readonly events: ServerEvents = new Listeners('server', ['error', 'outcome', 'breaker', 'gap'], this.log);
  readonly outageEvidence = new OutageEvidence();
  readonly closed = new AbortController();
  readonly bindings: Bindings;
  readonly endpoints: EndpointGroup;
  readonly replies: ReplyServices;
  readonly isolation: Isolation;
  /** Absent if the handlers were added by hand, and not by Nest. */
  boundApp?: BoundApp;
  private areRequirementsDeclared = false;
  private closing?: Promise<void>;

  constructor(
    private readonly config: ServerConfig,
    readonly namespace: Namespace,
    /** Absent without the module. */
    readonly lifecycle: Lifecycle | undefined,
    readonly processingHooks: IncomingMiddleware,
    private readonly onStatus: (status: ServiceBusStatus) => void,
  ) {
    this.bindings = new Bindings(namespace.name, config.endpoints);
    this.endpoints = new EndpointGroup(config.endpoints, !isReplayProcess());
    this.replies = new ReplyServices(namespace, config.endpoints, this.log);
    this.isolation = lifecycle?.isolation ?? new Isolation();
    namespace.provisioner.onGap = (endpoint) => this.events.emit('gap', endpoint);
  }

  declareRequirements(): void {
    if (this.areRequirementsDeclared) return;
    this.namespace.require(...serverRequirementsOf(this.bindings));
    this.areRequirementsDeclared = true;
  }

  /** Resolves when receiving can work. With the module, it begins only once the app's init hooks have ended. */
  async start(): Promise<void> {
    const { namespace, bindings, lifecycle } = this;
    for (const line of bindings.describe()) this.log.log(line);
    this.declareRequirements();
    if (!this.boundApp && bindings.all.some(({ method }) => method)) throw unsupportedNest();
    await this.boundApp?.observed;
    await namespace.prepare();
    await namespace.warnIfSlow(Promise.all(this.config.endpoints.map((config) => this.open(config))));
    if (lifecycle) lifecycle.whenReady(() => this.startReceiving());
    else this.startReceiving();
  }

  close(): Promise<void> {
    return (this.closing ??= detached(() => this.shutDown()));
  }

  readonly publishStatus = (): void => {
    const states = Object.values(this.endpoints.activity).map(({ state }) => state);
    if (this.closed.signal.aborted || states.includes('starting')) return;
    detached(() => this.onStatus(states.includes('reconnecting') ? 'reconnecting' : 'connected'));
  };

  private async open(config: EndpointConfig): Promise<void> {
    const closed = this.closed.signal;
    const timeoutMs = this.config.startTimeoutMs;
    const settings = await fitToDeliveryLimit(config, this.namespace.connection, this.log, {
      timeoutMs,
      closed,
    });
    closed.throwIfAborted();
    const endpoint = createEndpoint(settings, this);
    this.endpoints.add(settings.name, endpoint);
    await retryWhileUnavailable(() => endpoint.check(), timeoutMs, closed);
  }

  /** In a hybrid app this may come after `listen`, and then an error fails the app's `init()`. */
  private startReceiving(): void {
    try {
      this.boundApp?.assertNoEnhancerCameLate();
    } catch (error) {
      void this.close();
      throw error;
    }
    detached(() => this.endpoints.start());
    this.publishStatus();
    if (this.endpoints.mayReceive) return;
    this.log.log('This process was started to replay dead letters, so its endpoints take no live message.');
    const app = this.boundApp?.microservice ?? this;
    detached(() => offerReplay(this.namespace.connection.host, this.endpoints, () => app.close()));
  }

  private async shutDown(): Promise<void> {
    this.closed.abort(new ClosedError('The server is closed.'));
    await this.endpoints.stop();
    await this.namespace.provisioner.removeBroadcasts();
    await this.replies.close();
    if (!this.lifecycle) await this.namespace.close();
    this.onStatus('disconnected');
  }
}
