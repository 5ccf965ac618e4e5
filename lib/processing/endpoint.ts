import { setMaxListeners } from 'node:events';
import { ClosedError } from '../common/errors.js';
import { ShortLivedMap } from '../common/short-lived-map.js';
import { endsWithin, ignore } from '../common/timers.js';
import type { Connection } from '../connection/connection.js';
import type { SourceAddress } from '../connection/entity.js';
import type { ReceiveMode, Source } from '../connection/links.js';
import { Outage } from '../connection/outage.js';
import { isDisabled } from '../connection/translate-error.js';
import type { Admission } from './admission.js';
import type { Consumer, EndpointServices } from './consumer.js';
import type { Delivery } from './delivery.js';
import { HandlerPool } from './handler-pool.js';
import type { Isolation, Suspendable } from './isolation.js';
import { Processor } from './messages/processor.js';
import { compose, type Next } from './middleware.js';
import type { EndpointObserver } from './observer.js';
import type { EndpointSettings } from './options.js';
import { Parking } from './parking/parking.js';
import { Reprocessor } from './reprocessing/reprocessor.js';
import { SessionProcessor } from './sessions/processor.js';
import type { SessionSlots } from './sessions/slot-usage.js';
import { Breaker, type OutageEvidence } from './settling/breaker.js';
import { Settler, type RetryQueue } from './settling/settler.js';

const TICK_MS = 250;
/** After the grace period, handlers get this long to heed their signal, and the releases then get as long again. */
const FORCE_CLOSE_MS = 1_000;

export interface EndpointParts {
  settings: EndpointSettings;
  connection: Connection;
  openSource(address: SourceAddress, receiveMode: ReceiveMode): Source;
  handler: Next<Delivery>;
  admission?: Admission;
  /** The pattern that a message's handler declares, which with wildcards is not that of the message. */
  declaredPatternOf: (pattern: string | undefined) => string | undefined;
  retryQueue?: RetryQueue;
  observer: EndpointObserver;
  /** All endpoints of the app share this. */
  isolation: Isolation;
  outageEvidence: OutageEvidence;
}

export type EndpointState = 'starting' | 'running' | 'reconnecting' | 'paused' | 'stopped';

export interface EndpointActivity {
  state: EndpointState;
  /** While reconnecting: the name of the latest error. */
  cause?: string;
  /** Handlers that run now. */
  running: number;
  /** Those of them that have outlived `handlerTimeoutMs`. */
  stuck: number;
  /** Messages that stay locked while they wait for a retry. */
  waiting: number;
  /** Messages that are received and not yet settled, or locked sessions on an endpoint with sessions. */
  holding: number;
  /** Patterns whose breaker is open. */
  openBreakers: number;
}

/** Starts, watches and stops the consumers of one queue or subscription, and of its retry queue. */
export class Endpoint implements Suspendable {
  /** Absent unless the endpoint parks sessions. */
  readonly parking?: Parking;
  readonly reprocessor: Reprocessor;
  private readonly breaker: Breaker;
  private readonly services: EndpointServices;
  private readonly source: Source;
  private readonly consumers: Consumer[];
  private readonly stopped = new AbortController();
  private phase: Exclude<EndpointState, 'reconnecting'> = 'starting';
  private ticker?: NodeJS.Timeout;
  private stopping?: Promise<void>;

  constructor(private readonly parts: EndpointParts) {
    const { settings, connection, observer, isolation, retryQueue, admission } = parts;
    const { sessions, maxConcurrentSessions, maxConcurrentCalls, retry } = settings;
    this.breaker = new Breaker(settings, parts.outageEvidence, parts.declaredPatternOf, (change) =>
      observer.onBreaker(change),
    );
    this.source = parts.openSource(settings.address, settings.receiveMode);
    this.parking = this.createParking();
    const parking = this.parking?.aroundDelivery;
    const later = compose(
      [parking, this.breaker.awaitEvidence, isolation.add(this, observer)],
      parts.handler,
    );
    // A first attempt cannot have crashed a process. It needs the breaker's wait only if it is also the last attempt.
    const first = retry.maxAttempts > 1 ? compose([parking], parts.handler) : later;
    const concurrency = sessions ? maxConcurrentSessions : maxConcurrentCalls;
    this.services = {
      settings,
      admission,
      locks: connection.locks,
      clock: connection.clock,
      lockedSessions: new ShortLivedMap(),
      parking: this.parking,
      pool: new HandlerPool({ first, later }, concurrency, settings.handlerTimeoutMs),
      settler: new Settler(
        settings,
        observer,
        connection.clock,
        retryQueue,
        this.breaker,
        isolation.progress,
      ),
      progress: isolation.progress,
      isReceiving: () => this.phase === 'running' && !isolation.isOn,
    };
    admission?.attach({
      pool: this.services.pool,
      settler: this.services.settler,
      breaker: this.breaker,
      observer,
      phase: () => this.phase,
      isReceiving: () => this.services.isReceiving(),
      onPermits: () => this.consumers.forEach((consumer) => consumer.onPermits()),
    });
    const stopped = this.stopped.signal;
    setMaxListeners(0, stopped);
    this.reprocessor = new Reprocessor(parts, { services: this.services, entity: this.source, stopped });
    this.consumers = [
      new (sessions ? SessionProcessor : Processor)(this.source, this.services, new Outage(observer)),
    ];
    if (retry.queue !== undefined) {
      const retries = parts.openSource({ entity: retry.queue }, 'peekLock');
      this.consumers.push(new Processor(retries, this.services, new Outage(observer), true));
    }
  }

  get activity(): EndpointActivity {
    const { pool, settler } = this.services;
    const disconnected = this.phase === 'running' && this.consumers.find(({ outage }) => outage.isOn);
    return {
      state: disconnected ? 'reconnecting' : this.phase,
      ...(disconnected && { cause: disconnected.outage.cause }),
      running: pool.running.size,
      stuck: pool.stuck.size,
      waiting: settler.waiting,
      holding: this.consumers.reduce((sum, { holding }) => sum + holding, 0),
      openBreakers: this.breaker.openCount,
    };
  }

  /** Absent without sessions. */
  get sessionSlots(): SessionSlots | undefined {
    const [consumer] = this.consumers;
    return consumer instanceof SessionProcessor ? consumer.slotUsage.read() : undefined;
  }

  /** The messages or sessions that are locked, apart from those that wait for a retry. */
  get busy(): number {
    const { holding, waiting } = this.activity;
    return holding - waiting;
  }

  /** Resolves if receiving can work, or will once an operator enables the entity again. No message is taken. */
  async check(): Promise<void> {
    for (const consumer of this.consumers) await consumer.check();
    await this.parts.retryQueue?.check().catch((error) => {
      if (!isDisabled(error)) throw error;
    });
  }

  resume(): void {
    if (this.enter('running') && this.services.isReceiving()) void this.updateReceiving();
  }

  /** This does not wait for running handlers, so one of them may call it. */
  async pause(): Promise<void> {
    if (this.enter('paused')) await this.pauseConsumers();
  }

  async updateReceiving(): Promise<void> {
    if (this.services.isReceiving()) for (const consumer of this.consumers) consumer.start();
    else if (this.phase === 'running') await this.pauseConsumers();
  }

  /** Ends the holds of the breakers and the waits of the admission. */
  skipWaits(): void {
    this.breaker.endHolds(0);
    this.services.admission?.skipWaits();
  }

  skipRetryDelays(): void {
    this.services.settler.skipDelays();
  }

  stop(): Promise<void> {
    return (this.stopping ??= this.shutDown());
  }

  private createParking(): Parking | undefined {
    const { settings, connection, observer } = this.parts;
    if (settings.lastRunDelivery === undefined) return undefined;
    return new Parking({
      source: this.source,
      clock: connection.clock,
      observer,
      stopped: this.stopped.signal,
      lastRunDelivery: settings.lastRunDelivery,
      isInOutage: (delivery) => this.breaker.holds(delivery),
    });
  }

  private pauseConsumers(): Promise<unknown> {
    this.services.admission?.onReceivingStopped();
    return Promise.all(this.consumers.map((consumer) => consumer.pause()));
  }

  private async shutDown(): Promise<void> {
    const { pool, settler, settings, admission } = this.services;
    this.phase = 'stopped';
    this.stopped.abort(new ClosedError('The server is closed.'));
    settler.stopDelaying();
    admission?.onReceivingStopped();

    const finished = Promise.allSettled([
      ...this.consumers.map((consumer) => consumer.drainAndClose()),
      ...this.reprocessor.runs,
    ]);
    if (!(await endsWithin(settings.gracePeriod, finished))) {
      this.pauseConsumers().catch(ignore);
      pool.shutDown(new ClosedError('The application is shutting down, and the grace period is over.'));
      await endsWithin(FORCE_CLOSE_MS, finished);
      await endsWithin(FORCE_CLOSE_MS, Promise.all(this.consumers.map((consumer) => consumer.forceClose())));
    }
    clearInterval(this.ticker);
  }

  private enter(phase: 'running' | 'paused'): boolean {
    if (this.phase === 'stopped') return false;
    this.phase = phase;
    // The timer also keeps the process alive while there is no socket.
    this.ticker ??= setInterval(() => this.tick(), TICK_MS);
    return true;
  }

  private tick(): void {
    for (const delivery of this.services.pool.abortOverdue()) {
      this.parts.observer.onTrouble(delivery, 'has a stuck handler', delivery.signal.reason);
    }
    this.breaker.endHolds();
    for (const consumer of this.consumers) consumer.tick();
  }
}
