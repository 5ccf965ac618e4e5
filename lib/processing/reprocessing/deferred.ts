import Long from 'long';
import { ConfigurationError } from '../../common/errors.js';
import { Delivery, LockedDelivery } from '../delivery.js';
import { isParked } from '../parking/marker.js';
import { leaseSession } from './lease-session.js';
import { peekOne } from './peek-all.js';
import { runHandlers, type ReprocessRun, type RunReport } from './run.js';

type Result = keyof RunReport;

/** A message's `sequenceNumber`, or the same as a number, a bigint or decimal text. */
export type SequenceNumber = { toString(): string };

export function toSequenceNumber(value: SequenceNumber): Long {
  const text = String(value);
  if (/^\d{1,19}$/.test(text) && (typeof value !== 'number' || Number.isSafeInteger(value)))
    return Long.fromString(text);
  throw new ConfigurationError('That is no sequence number. Store one as String(message.sequenceNumber).');
}

/** Runs the handlers on deferred messages, one after another. */
export async function processDeferred(run: ReprocessRun, sequenceNumbers: Long[]): Promise<void> {
  const { stopped, report, services, caller } = run;
  const process = services.settings.sessions ? processInItsSession : processWithoutSession;
  for (const sequenceNumber of sequenceNumbers) {
    // A running handler may finish its work during shutdown.
    report[stopped.aborted && !caller ? 'skipped' : await process(run, sequenceNumber)]++;
  }
}

async function processWithoutSession(run: ReprocessRun, sequenceNumber: Long): Promise<Result> {
  const { entity, services } = run;
  const message = await entity.receiveDeferred(sequenceNumber);
  if (!message) return 'skipped';
  const origin = { path: entity.path, settle: entity.settleByToken.bind(entity) };
  return attempt(run, new LockedDelivery(message, origin, entity, services.locks));
}

async function processInItsSession(run: ReprocessRun, sequenceNumber: Long): Promise<Result> {
  const sessionId = (await peekOne(run.entity, sequenceNumber))?.sessionId;
  const lease = sessionId === undefined ? undefined : await leaseSession(run, sessionId);
  if (!lease) return 'skipped';
  const { link } = lease;
  try {
    // Only a resume may run a parked message, because it keeps the order. It may have been parked during the wait for the lock.
    const peeked = run.services.parking && (await peekOne(link, sequenceNumber));
    const message = peeked && isParked(peeked) ? undefined : await link.receiveDeferred(sequenceNumber);
    if (!message) return 'skipped';
    const origin = { path: run.entity.path, session: link, settle: link.settle.bind(link) };
    return await attempt(run, lease.adopt(new Delivery(message, origin)));
  } finally {
    await lease.end();
  }
}

async function attempt(run: ReprocessRun, delivery: Delivery): Promise<Result> {
  const { settler } = run.services;
  const result = await runHandlers(run, delivery);
  const decision = settler.decide(delivery, result);
  // An abandoned message stays deferred, so there is no retry to wait for.
  const delayMs = decision.viaRetryQueue ? decision.delayMs : 0;
  const isConfirmed = await settler.settle(delivery, { ...decision, delayMs });
  if (result.kind === 'postponed') return 'skipped';
  return isConfirmed && decision.outcome === 'completed' ? 'succeeded' : 'failed';
}
