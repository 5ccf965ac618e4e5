import { setImmediate } from 'node:timers/promises';
import type Long from 'long';
import { ConfigurationError, TransportError } from '../../common/errors.js';
import type { Semaphore } from '../../common/semaphore.js';
import { ignore } from '../../common/timers.js';
import type { BrokerClock } from '../../connection/broker-clock.js';
import type { SessionLink, Source } from '../../connection/links.js';
import { BUSY_PAUSE_MS } from '../../connection/retry.js';
import { Property, type ReceivedMessage } from '../../message/message.js';
import type { Delivery, Origin } from '../delivery.js';
import type { HandlerResult } from '../handler-result.js';
import type { Middleware } from '../middleware.js';
import type { EndpointObserver } from '../observer.js';
import { causeOf, park, type ParkingCause } from './marker.js';
import { ParkedCount } from './parked-count.js';
import { firstParkedIn, parkedSessionsAmong, peekEntity } from './parked-sessions.js';
import type { ParkedSession } from './parked-sessions.js';

const NOT_RUN: HandlerResult = { kind: 'postponed' };

export interface ParkingParts {
  source: Source;
  clock: BrokerClock;
  observer: EndpointObserver;
  stopped: AbortSignal;
  /** The last delivery of a message on which its handlers may run. */
  lastRunDelivery: number;
  /** Whether a failure of this message is put down to an outage now. */
  isInOutage(delivery: Delivery): boolean;
}

/**
 * Stops a session at a message that has failed for good. That message is deferred instead of dead-lettered, and so
 * is every later one. The broker does not offer a session that has only deferred messages, so it needs no lock.
 */
export class Parking {
  readonly count: ParkedCount;
  /** The sessions that this process is resuming. */
  readonly resuming = new Set<string>();
  /** Limits how many it resumes at once. The first resume creates it, because the broker states its limit late. */
  resumeTurns?: Semaphore;
  /** Whether each session that we hold is parked. Only the holder of the lock can change that. */
  private readonly states = new WeakMap<SessionLink, Promise<boolean>>();
  private readonly unconfirmed = new Set<Promise<void>>();

  constructor(readonly parts: ParkingParts) {
    this.count = new ParkedCount(parts.source, parts.clock, parts.stopped);
  }

  async list(): Promise<ParkedSession[]> {
    const { source, clock, stopped } = this.parts;
    await this.whenConfirmed();
    return parkedSessionsAmong(peekEntity(source, stopped), clock.now());
  }

  /** The sequence number of the message whose failure holds the session now, if there is one. This needs no lock. */
  async failedMessageOf(sessionId: string): Promise<Long | undefined> {
    const { source, clock } = this.parts;
    await this.whenConfirmed();
    const first = await firstParkedIn({ peek: (from, count) => source.peek(from, count, { sessionId }) });
    return first && causeOf(first, clock.now()) && first.sequenceNumber;
  }

  /** Call this when a session has been accepted. The peek that it starts travels with the first credit. */
  originFor(link: SessionLink): Origin {
    this.isParked(link).catch(ignore);
    return {
      path: this.parts.source.path,
      session: link,
      parks: true,
      settle: (message, settlement) =>
        settlement.kind === 'dead-letter'
          ? this.parkAt(link, message, settlement)
          : link.settle(message, settlement),
    };
  }

  /** Call this when a resume has changed the session. */
  forget(link: SessionLink): void {
    this.states.delete(link);
  }

  /** Keeps the messages of a parked session, and one that is nearly out of deliveries, from their handlers. */
  readonly aroundDelivery: Middleware<Delivery> = async (delivery, next) => {
    const { session, parks } = delivery.origin;
    if (!session || !parks || delivery.isReprocessed) return next(delivery);
    let isParked: boolean;
    try {
      isParked = await this.isParked(session);
    } catch (error) {
      return this.postpone(delivery, error);
    }
    if (isParked) return this.parkBehind(delivery, session);
    if (delivery.interruption) return NOT_RUN;
    return delivery.attempt > this.parts.lastRunDelivery ? outOfDeliveries(delivery) : next(delivery);
  };

  /** A listener hears of a parked message before the broker does, and may ask about it at once. */
  private async whenConfirmed(): Promise<void> {
    await setImmediate();
    await Promise.allSettled(this.unconfirmed);
    this.parts.stopped.throwIfAborted();
  }

  private isParked(link: SessionLink): Promise<boolean> {
    let state = this.states.get(link);
    if (!state) {
      state = firstParkedIn(link).then((first) => {
        if (!first) this.count.set(link.sessionId, false);
        return first !== undefined;
      });
      this.states.set(link, state);
    }
    return state;
  }

  private async parkAt(link: SessionLink, message: ReceivedMessage, cause: ParkingCause): Promise<void> {
    this.states.set(link, Promise.resolve(true));
    const confirmed = link.settle(message, park(message, this.parts.clock.now(), cause));
    this.unconfirmed.add(confirmed);
    await confirmed.finally(() => this.unconfirmed.delete(confirmed));
    this.count.set(link.sessionId, true);
  }

  private parkBehind(delivery: Delivery, { sessionId }: SessionLink): HandlerResult {
    const { clock, observer } = this.parts;
    if (this.count.set(sessionId, true))
      observer.onTrouble(delivery, 'waits until resumeSession() is called, because its session is parked');
    // The settler awaits the same confirmation, and reports a failure.
    delivery.settle(park(delivery.message, clock.now())).catch(ignore);
    return NOT_RUN;
  }

  /** The session is released and comes straight back, so without a pause a refused peek would be repeated at full speed. */
  private postpone(delivery: Delivery, error: unknown): HandlerResult {
    if (delivery.interruption) return NOT_RUN;
    this.parts.observer.onTrouble(delivery, 'waits, because its session may be parked', error);
    return { kind: 'postponed', delayMs: BUSY_PAUSE_MS };
  }
}

export function demandParking(parking: Parking | undefined): Parking {
  if (parking) return parking;
  throw new ConfigurationError(`This endpoint parks no sessions. That needs onDeadLetter: 'park-session'.`);
}

function outOfDeliveries({ message, attempt, unexplainedDeliveries }: Delivery): HandlerResult {
  const lastError = message.applicationProperties?.[Property.lastError];
  const description = [
    `The message was delivered ${attempt - 1} times without success.`,
    unexplainedDeliveries > 0 && `The last ${unexplainedDeliveries} ended in a crash or a lost lock.`,
    lastError && `The last error was ${String(lastError)}`,
  ]
    .filter(Boolean)
    .join(' ');
  return {
    kind: 'rejected',
    error: new TransportError(description),
    reason: 'DeliveriesUsedUp',
    description,
  };
}
