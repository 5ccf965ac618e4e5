import { detached } from '../../common/detached.js';
import { ClosedError } from '../../common/errors.js';
import { endsWithin } from '../../common/timers.js';
import { retryWhileUnavailable } from '../../connection/retry.js';
import { Isolation } from '../../processing/isolation.js';
import { fitToDeliveryLimit } from '../../processing/parking/delivery-limit.js';
import { isReplayProcess } from '../../processing/reprocessing/replay-offer.js';
import { OutageEvidence } from '../../processing/settling/breaker.js';
import type { Bindings } from '../handlers/bindings.js';
import { createReplyServices } from '../handlers/reply-services.js';
import { unsupportedNest } from '../internals/pipeline.js';
import type { BoundApp } from './bound-app.js';
import { createEndpoint, type SharedParts, type ServerParts } from './endpoint-factory.js';
import { EndpointGroup } from './endpoint-group.js';
import type { ServiceBusStatus } from './events.js';
import { offerReplay } from './reprocessing.js';
import { serverRequirementsOf } from './requirements.js';
import type { EndpointConfig, ServerConfig } from './server-options.js';

const CLOSE_REPLIES_MS = 250;

/** Starts and stops the endpoints of a server, and says what its status is. */
export class ServerRuntime {
  readonly endpoints: EndpointGroup;
  /** Absent if the handlers were added by hand, and not by Nest. */
  boundApp?: BoundApp;
  private readonly shared: SharedParts;
  private readonly closed = new AbortController();
  private readonly isForReplay = isReplayProcess();
  private areRequirementsDeclared = false;
  private closing?: Promise<void>;

  constructor(
    private readonly config: ServerConfig,
    private readonly bindings: Bindings,
    parts: ServerParts,
    private readonly onStatus: (status: ServiceBusStatus) => void,
  ) {
    this.endpoints = new EndpointGroup(config.endpoints, !this.isForReplay);
    this.shared = {
      ...parts,
      replies: createReplyServices(parts.namespace, config.endpoints, parts.log),
      isolation: parts.host?.isolation ?? new Isolation(),
      outageEvidence: new OutageEvidence(),
      closed: this.closed.signal,
      onStateChange: () => this.publishStatus(),
    };
  }

  declareRequirements(): void {
    if (this.areRequirementsDeclared) return;
    this.shared.namespace.require(...serverRequirementsOf(this.bindings));
    this.areRequirementsDeclared = true;
  }

  /** Resolves when receiving can work. With the module, it begins only once the app's init hooks have ended. */
  async start(): Promise<void> {
    const { namespace, host, log } = this.shared;
    for (const line of this.bindings.describe()) log.log(line);
    this.declareRequirements();
    if (!this.boundApp && this.bindings.hasControllerMethods) throw unsupportedNest();
    await this.boundApp?.observed;
    await namespace.prepare();
    await namespace.explainDelay(Promise.all(this.config.endpoints.map((config) => this.open(config))));
    if (host) host.whenReady(() => this.startReceiving());
    else this.startReceiving();
  }

  close(): Promise<void> {
    return (this.closing ??= detached(() => this.shutDown()));
  }

  publishStatus(): void {
    const states = Object.values(this.endpoints.activity).map(({ state }) => state);
    if (this.closed.signal.aborted || states.includes('starting')) return;
    detached(() => this.onStatus(states.includes('reconnecting') ? 'reconnecting' : 'connected'));
  }

  private async open(config: EndpointConfig): Promise<void> {
    const { namespace, log, closed } = this.shared;
    const timeoutMs = this.config.startTimeoutMs;
    const settings = await fitToDeliveryLimit(config, namespace.connection, log, { timeoutMs, closed });
    closed.throwIfAborted();
    const endpoint = createEndpoint(settings, this.bindings.of(settings.name), this.shared);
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
    if (!this.isForReplay) return;
    const { namespace, log } = this.shared;
    log.log('This process was started to replay dead letters, so its endpoints take no live message.');
    const app = this.boundApp?.microservice ?? this;
    detached(() => offerReplay(namespace.connection.host, this.endpoints, () => app.close()));
  }

  private async shutDown(): Promise<void> {
    const { namespace, host, replies } = this.shared;
    this.closed.abort(new ClosedError('The server is closed.'));
    await this.endpoints.stop();
    await namespace.provisioner.removeBroadcasts();
    // A short wait is enough: any reply that is still unsent belongs to a request that was released, and will run again.
    await endsWithin(CLOSE_REPLIES_MS, Promise.all([replies.senders.close(), replies.streamChecks.close()]));
    if (!host) await namespace.close();
    this.onStatus('disconnected');
  }
}
