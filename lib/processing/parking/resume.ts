import type Long from 'long';
import { z } from 'zod';
import { ConfigurationError, SessionLockedError, TransportError } from '../../common/errors.js';
import { Semaphore } from '../../common/semaphore.js';
import { validate } from '../../common/validate.js';
import type { ReceiveMode, SessionLink } from '../../connection/links.js';
import { COMPLETE, type Settlement } from '../../connection/settlement.js';
import type { ReceivedMessage } from '../../message/message.js';
import { Delivery } from '../delivery.js';
import type { HandlerResult } from '../handler-result.js';
import { leaseSession, mostLeases } from '../reprocessing/lease-session.js';
import { runHandlers, type ReprocessRun, type RunReport } from '../reprocessing/run.js';
import type { SessionLease } from '../sessions/locked-session.js';
import { INTERRUPTED, UNPARK, causeOf, hasExpired, isParked, park } from './marker.js';
import { firstParkedIn, parkedIn, parkedSessionsAmong, peekSession } from './parked-sessions.js';
import type { ParkedSession } from './parked-sessions.js';
import { demandParking, type Parking } from './parking.js';

/** What becomes of the message that has parked a session: it runs again, or it is dead-lettered. */
export type ResumeAction = 'retry' | 'skip';

const argumentsSchema = z.object({ sessionId: z.string().max(128), action: z.enum(['retry', 'skip']) });

export interface ResumeReport extends RunReport {
  /** Where the session has stopped again. It is absent if the session goes on. */
  stillParked?: ParkedSession;
}

/** Adds its results to the report of the run. With `at`, the action applies to that message only. */
export async function resumeSession(
  run: ReprocessRun & { report: ResumeReport },
  sessionId: string,
  action: ResumeAction,
  at?: Long,
): Promise<void> {
  const { caller, services, stopped } = run;
  const parking = demandParking(services.parking);
  validate(argumentsSchema, { sessionId, action }, 'resumeSession()');
  if (caller?.message.sessionId === sessionId && isParked(caller.message))
    throw new ConfigurationError('A handler that runs in a resume cannot resume its own session.');
  // This is read before the wait for the lock. Another resume may stop at a later message meanwhile, which nobody has asked to skip.
  if (action === 'skip') at ??= await parking.failedMessageOf(sessionId);

  const resume = async (): Promise<void> => {
    const lease = await leaseSession(run, sessionId);
    // An earlier resume may have lost the lock while its handler still runs.
    if (!lease || parking.resuming.has(sessionId)) {
      await lease?.end();
      stopped.throwIfAborted();
      throw new SessionLockedError(
        `The session ${JSON.stringify(sessionId)} stays locked by another resume, or by a replica that is busy with its messages. Nothing was changed.`,
      );
    }
    parking.resuming.add(sessionId);
    try {
      await new Resume(run, parking, lease).runParked(action, at);
      const stillParked = await whereStopped(lease.link, services.clock.now());
      parking.count.set(sessionId, stillParked !== undefined);
      if (stillParked) run.report.stillParked = stillParked;
    } finally {
      parking.resuming.delete(sessionId);
      parking.forget(lease.link);
      await lease.end();
    }
  };
  // A handler does not wait for a turn, since the resumes that have one may be waiting for its slot.
  return caller ? resume() : (parking.resumeTurns ??= new Semaphore(mostLeases(run))).run(resume);
}

async function whereStopped(link: SessionLink, now: number): Promise<ParkedSession | undefined> {
  // Counting the waiting messages reads the whole session, so the first message is checked before that.
  return (await firstParkedIn(link)) && (await parkedSessionsAmong(peekSession(link), now))[0];
}

/**
 * Runs the parked messages of one session in order, under the session's lock. Whatever is still parked when the
 * process dies keeps the session parked.
 *
 * Handlers get a peeked message, which is locked as briefly as possible. A crash while it is locked counts as a
 * delivery, and the broker would soon dead-letter it and leave nothing to hold the session.
 */
class Resume {
  constructor(
    private readonly run: ReprocessRun,
    private readonly parking: Parking,
    private readonly lease: SessionLease,
  ) {}

  async runParked(action: ResumeAction, at: Long | undefined): Promise<void> {
    for await (const message of parkedIn(this.lease.link)) {
      if (this.run.stopped.aborted) return;
      const isNamed = at?.equals(message.sequenceNumber!);
      const hasFailed = causeOf(message, this.now) !== undefined;
      // A message that kills each resume never gets a cause, so a skip that names it needs none.
      if (action === 'skip' && isNamed) {
        if (!(await this.skip(message))) return;
        continue;
      }
      const mayRun =
        !hasFailed || (action === 'retry' && isNamed !== false && !hasExpired(message, this.now));
      if (!mayRun || !(await this.handle(message, hasFailed))) return;
    }
  }

  private get now(): number {
    return this.run.services.clock.now();
  }

  private async skip(message: ReceivedMessage): Promise<boolean> {
    const { entity, services, report } = this.run;
    const { reason, description } = causeOf(message, this.now) ?? INTERRUPTED;
    const settle = async (): Promise<void> => {
      await this.lockAndSettle(message, { kind: 'dead-letter', reason, description });
    };
    const delivery = new Delivery(message, { path: entity.path, session: this.lease.link, settle });
    const error = new TransportError(`It was skipped to resume its session. Its reason was ${reason}.`);
    // The broker drops an expired message when it is asked for, unless the entity keeps those as dead letters.
    const kind = hasExpired(message, this.now) ? 'discarded' : 'rejected';
    const isConfirmed = await services.settler.settle(
      delivery,
      services.settler.decide(delivery, { kind, error }),
    );
    if (isConfirmed) report.skipped++;
    return isConfirmed;
  }

  /**
   * Resolves with whether the next message may run. A message that has failed for good gets one more attempt, so that
   * the caller soon learns whether the fix works. The others get the usual retries.
   */
  private async handle(stored: ReceivedMessage, hasFailed: boolean): Promise<boolean> {
    const { entity, services, report, stopped } = this.run;
    const settle = (message: ReceivedMessage, settlement: Settlement): Promise<void> =>
      this.settle(message, settlement, stored);
    const origin = { path: entity.path, session: this.lease.link, parks: true, settle };
    for (let attempt = 1; ; attempt++) {
      const isLast = hasFailed || attempt >= this.parking.parts.lastRunDelivery;
      const deliveryCount = hasFailed ? stored.deliveryCount : attempt - 1;
      const delivery = this.lease.adopt(new Delivery({ ...stored, deliveryCount }, origin));
      const result = await this.attempt(delivery, isLast);
      if (result.kind === 'postponed') return false;

      const decision = services.settler.decide(delivery, result);
      const isConfirmed = await services.settler.settle(delivery, decision);
      const { outcome } = decision;
      if (outcome === 'retried' && !isLast && !delivery.interruption && !stopped.aborted) continue;
      report[isConfirmed && outcome === 'completed' ? 'succeeded' : 'failed']++;
      return isConfirmed && outcome !== 'retried' && outcome !== 'parked';
    }
  }

  private async attempt(delivery: Delivery, isLast: boolean): Promise<HandlerResult> {
    const result = await runHandlers(this.run, delivery);
    if (result.kind !== 'failed' || delivery.interruption || delivery.settlement) return result;
    const { parts } = this.parking;
    if (!parts.isInOutage(delivery)) return isLast ? { kind: 'rejected', error: result.error } : result;
    // The message is not to blame, so it gets no cause, and only a skip that names it removes it.
    const what = 'failed during an outage, so its session stays parked';
    parts.observer.onFailureWithoutOutcome(delivery, what, result);
    return { kind: 'postponed' };
  }

  /** `stored` is the message as the broker has it. A retry leaves it untouched, and so costs no delivery. */
  private async settle(
    message: ReceivedMessage,
    settlement: Settlement,
    stored: ReceivedMessage,
  ): Promise<void> {
    if (settlement.kind === 'complete') await this.complete(message);
    if (settlement.kind === 'defer') await this.lockAndSettle(message, UNPARK);
    // Asking for an expired message removes it, and it must hold the session until somebody skips it.
    if (settlement.kind !== 'dead-letter' || hasExpired(stored, this.now)) return;
    // Recording a new cause may cost a delivery. A message that has none to spare keeps its old cause.
    const hasSpare = (stored.deliveryCount ?? 0) < this.parking.parts.lastRunDelivery;
    if (hasSpare || !causeOf(stored, this.now))
      await this.lockAndSettle(message, park(stored, this.now, settlement));
  }

  /** Only a transaction needs the message locked. Otherwise one step removes it, so no crash can cost it a delivery. */
  private async complete(message: ReceivedMessage): Promise<void> {
    if (!this.run.services.settings.transactional) await this.receive(message, 'receiveAndDelete');
    else if (hasExpired(message, this.now) || !(await this.lockAndSettle(message, COMPLETE)))
      throw new TransportError('It expired before its transaction could commit.');
  }

  /** Resolves with false if the message has expired. */
  private async lockAndSettle(peeked: ReceivedMessage, settlement: Settlement): Promise<boolean> {
    const locked = await this.receive(peeked);
    // A transaction knows its message by identity, so the peeked message takes over the lock.
    if (locked) await this.lease.link.settle(Object.assign(peeked, locked), settlement);
    return locked !== undefined;
  }

  /** Resolves with nothing if the message has expired, because the broker removes such a message when it is asked for. */
  private async receive(peeked: ReceivedMessage, mode?: ReceiveMode): Promise<ReceivedMessage | undefined> {
    const received = await this.lease.link.receiveDeferred(peeked.sequenceNumber!, mode);
    if (received || hasExpired(peeked, this.now)) return received;
    throw new TransportError('The broker did not give the parked message.');
  }
}
