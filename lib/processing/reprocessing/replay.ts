import { describeError, redact } from '../../common/error-text.js';
import { Semaphore } from '../../common/semaphore.js';
import type { Source } from '../../connection/links.js';
import { COMPLETE } from '../../connection/settlement.js';
import { keyOf } from '../../message/key.js';
import { Delivery, type LockedDelivery } from '../delivery.js';
import type { EndpointObserver } from '../observer.js';
import type { SessionLease } from '../sessions/locked-session.js';
import { DeadLetterScan, type MessageFilter } from './dead-letter-scan.js';
import { leaseSession, mostLeases } from './lease-session.js';
import { runHandlers, type ReprocessRun, type RunReport } from './run.js';
import { allOrFirstError, bySession } from './scan-matches.js';

/** What became of one dead letter that a replay has reached. */
export interface ReplayedDeadLetter {
  sequenceNumber: string;
  result: keyof RunReport;
  /** Why it stays a dead letter. */
  cause?: string;
}

export interface ReplayOptions {
  filter?: MessageFilter;
  /** The scan for matches ends at this many. */
  limit?: number;
  /** The queue or subscription whose dead letters are meant. Default: the endpoint's own, and its retry queue. */
  path?: string;
  onReplayed?: (replayed: ReplayedDeadLetter) => void;
}

/** Runs an endpoint's handlers straight off a dead-letter queue, and removes only what succeeds. */
export class Replay {
  /** A message of each of these sessions has stayed a dead letter, so the later ones must stay too. */
  private readonly blockedSessions = new Set<string>();
  private readonly slots: Semaphore;

  constructor(
    private readonly run: ReprocessRun,
    private readonly observer: EndpointObserver,
    private readonly options: ReplayOptions,
  ) {
    const { sessions, maxConcurrentCalls } = run.services.settings;
    this.slots = new Semaphore(sessions ? mostLeases(run) : maxConcurrentCalls);
  }

  async replay(queue: Source): Promise<void> {
    const { services, stopped, report } = this.run;
    const { sessions } = services.settings;
    const visit = (page: LockedDelivery[]): Promise<void> => {
      const lists = sessions ? bySession(page) : page.map((deadLetter) => [deadLetter]);
      return allOrFirstError(
        lists.map((deadLetters) => this.slots.run(() => this.replayInOrder(deadLetters))),
      );
    };
    const scan = new DeadLetterScan(queue, services.locks, stopped, { inSessionOrder: sessions });
    const missed = await scan.run(this.options.filter, visit, this.options.limit);
    report.skipped += missed;
  }

  private async replayInOrder(deadLetters: LockedDelivery[]): Promise<void> {
    const { services, stopped, report } = this.run;
    const sessionId = services.settings.sessions ? deadLetters[0].message.sessionId : undefined;
    const isBlocked = (): boolean => sessionId !== undefined && this.blockedSessions.has(sessionId);
    const needsSession = sessionId !== undefined && !isBlocked();
    const lease = needsSession ? await leaseSession(this.run, sessionId) : undefined;
    try {
      for (const deadLetter of deadLetters) {
        if (stopped.aborted) report.skipped++;
        else if (isBlocked()) this.record(deadLetter, 'skipped', 'an earlier message of its session stays.');
        else if (needsSession && !lease)
          this.record(deadLetter, 'skipped', 'another receiver keeps its session locked.');
        else if (await this.attempt(deadLetter, lease)) continue;
        if (sessionId !== undefined) this.blockedSessions.add(sessionId);
      }
    } finally {
      await lease?.end();
    }
  }

  /** A failure never reaches the settler, so it is not retried and does not count towards the breaker. */
  private async attempt(deadLetter: LockedDelivery, lease: SessionLease | undefined): Promise<boolean> {
    const { settler } = this.run.services;
    // A handler may complete the dead letter. Any other settlement of its own leaves it where it is.
    const delivery = new Delivery(deadLetter.message, {
      path: deadLetter.origin.path,
      session: lease?.link,
      settle: async (_, settlement) =>
        settlement.kind === 'complete' ? deadLetter.settle(COMPLETE) : undefined,
    });
    deadLetter.signal.addEventListener('abort', () => delivery.interrupt(deadLetter.signal.reason));
    if (deadLetter.interruption) delivery.interrupt(deadLetter.interruption);

    const result = await runHandlers(this.run, lease?.adopt(delivery) ?? delivery);
    if (result.kind === 'postponed') {
      this.record(deadLetter, 'skipped', 'the application stopped before its turn.');
      return false;
    }
    if (delivery.settlement ? delivery.settlement.kind !== 'complete' : result.kind !== 'succeeded') {
      const error = 'error' in result ? result.error : undefined;
      const what = 'did not succeed in a replay, and stays a dead letter';
      if ('error' in result) this.observer.onFailureWithoutOutcome(delivery, what, result);
      else this.observer.onTrouble(delivery, what);
      const refusal = result.kind === 'rejected' ? result.description : undefined;
      this.record(deadLetter, 'failed', redact(refusal ?? causeOf(error)));
      return false;
    }
    const isRemoved = await settler.settle(delivery, settler.decide(delivery, result));
    if (isRemoved) this.record(deadLetter, 'succeeded');
    else
      this.record(deadLetter, 'failed', 'its handler succeeded, but the broker did not confirm its removal.');
    return isRemoved;
  }

  private record({ message }: LockedDelivery, result: keyof RunReport, cause?: string): void {
    this.run.report[result]++;
    this.options.onReplayed?.({ sequenceNumber: keyOf(message), result, cause });
  }
}

function causeOf(error: unknown): string {
  if (error === undefined) return 'no handler completed it.';
  const { name, message } = describeError(error);
  return `${name}: ${message}`;
}
