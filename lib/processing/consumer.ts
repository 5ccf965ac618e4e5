import type { Condition } from '../common/condition.js';
import type { ShortLivedMap } from '../common/short-lived-map.js';
import type { BrokerClock } from '../connection/broker-clock.js';
import type { LockRenewer } from '../connection/lock-renewer.js';
import type { Outage } from '../connection/outage.js';
import type { Admission } from './admission.js';
import type { HandlerPool } from './handler-pool.js';
import type { EndpointSettings } from './options.js';
import type { Parking } from './parking/parking.js';
import type { LockedSession } from './sessions/locked-session.js';
import type { Settler } from './settling/settler.js';

/** What the consumers of one endpoint share. */
export interface EndpointServices {
  settings: EndpointSettings;
  pool: HandlerPool;
  /** Absent unless a feature makes messages wait before their handler. */
  admission?: Admission;
  settler: Settler;
  locks: LockRenewer;
  clock: BrokerClock;
  /** The sessions that this endpoint has locked, by id. Replays and deferred messages lease theirs from here. */
  lockedSessions: ShortLivedMap<string, LockedSession>;
  /** Absent unless the endpoint parks sessions. */
  parking?: Parking;
  /** A consumer signals this when its `holding` drops. Shutdown and crash isolation wait on it. */
  progress: Condition;
  /** Whether the endpoint wants new messages now. It calls `start` or `pause` whenever this changes. */
  isReceiving(): boolean;
}

/** Receives messages from one source, and has them handled and settled. */
export interface Consumer {
  readonly outage: Outage;
  /** How many messages are received and not yet settled, or how many sessions are locked. */
  readonly holding: number;
  /** Resolves if receiving can work, and takes no message. A disabled entity counts as an outage. */
  check(): Promise<void>;
  start(): void;
  /** Stops receiving, and releases the messages that have not started. */
  pause(): Promise<void>;
  /** Stops receiving, and resolves when all received messages are settled and the links are closed. */
  drainAndClose(): Promise<void>;
  /** Releases every unsettled message, even one whose handler still runs. */
  forceClose(): Promise<void>;
  /** The admission may now allow more messages. */
  onPermits(): void;
  /** The endpoint calls this several times a second. */
  tick(): void;
}
