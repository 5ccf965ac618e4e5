import type { HandlerPool } from './handler-pool.js';
import type { EndpointObserver } from './observer.js';
import type { Breaker } from './settling/breaker.js';
import type { Settler } from './settling/settler.js';

/**
 * Decides how many messages an endpoint asks the broker for. A feature that makes messages wait before their handler
 * is an admission too, so that those which could not start soon stay unlocked, where other replicas can have them.
 */
export interface Admission {
  /** The endpoint calls this once, before any message arrives. */
  attach(host: AdmissionHost): void;
  /**
   * How many messages a consumer may have buffered or on their way, or how many sessions it may lock beyond those
   * that have a message in the pool. `room` is the number that the consumer would choose by itself.
   */
  permits(room: number, isRetryQueue?: boolean): number;
  /** The endpoint has stopped receiving, for a while or for good. Waiting messages should now start or be released. */
  onReceivingStopped(): void;
  /** The test kit calls this over and over, so that a test need not sit out the waits of production. */
  skipWaits(): void;
}

/** What an admission may use of its endpoint. */
export interface AdmissionHost {
  readonly pool: HandlerPool;
  readonly settler: Settler;
  readonly breaker: Breaker;
  readonly observer: EndpointObserver;
  phase(): 'starting' | 'running' | 'paused' | 'stopped';
  isReceiving(): boolean;
  /** Call this when `permits` may have risen for a reason other than the end of a handler. */
  onPermits(): void;
}
