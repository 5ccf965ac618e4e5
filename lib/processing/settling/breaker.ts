import { Condition } from '../../common/condition.js';
import { backoff } from '../../common/timers.js';
import { RELEASE } from '../../connection/settlement.js';
import { originalIdOf } from '../../message/message.js';
import type { Delivery } from '../delivery.js';
import type { HandlerResult } from '../handler-result.js';
import type { Middleware } from '../middleware.js';
import type { ProcessingSettings } from '../options.js';
import { FailingSessions } from './failing-sessions.js';
import { LostAttempts } from './lost-attempts.js';
import { decideSettlement, type SettlementDecision } from './retry-policy.js';

// The first two attempts always count, because a handler may mean to fail them. On an entity that allows
// three deliveries, a held message is then on its last one, and a crash or a lost lock dead-letters it.
const FIRST_HELD_ATTEMPT = 3;
const SCHEDULES_HELD = 15;
const LONGEST_DEFAULT_HOLD_MS = 3_600_000;
// The number needs a limit, because senders choose the patterns and one that has no handler fails too.
const MAX_PATTERNS = 1_000;
// The wait is short, because the message keeps its slot meanwhile.
const MAX_EVIDENCE_WAIT_MS = 1_000;

export interface BreakerChange {
  pattern: string | undefined;
  state: 'open' | 'closed';
  /** The latest failure. It is absent when a success has closed the breaker. */
  error?: unknown;
}

/** The failures of one pattern since its last success. */
interface Streak {
  messages: Set<string>;
  error: unknown;
  openedAt?: number;
  /** This is true once the hold has run out. Only a success then lets the breaker open again. */
  hasExpired: boolean;
}

/** What the breakers of one server share. */
export class OutageEvidence {
  /** The breaker that has opened last, as long as no message of any pattern has succeeded since. */
  opened?: Pick<Streak, 'openedAt'>;
  /** This is signalled when a breaker opens or closes, or a streak of failures ends. */
  readonly condition = new Condition();
}

/**
 * Tells an outage from a bad message. When several messages of a pattern fail and none succeeds, a failure is no
 * evidence against its message. The breaker then "holds" the message: it waits, and is released without using up a
 * delivery. Each redelivery tests whether the outage is over, and another replica may take it.
 */
export class Breaker {
  private readonly streaks = new Map<string | undefined, Streak>();
  private readonly after: number;
  private readonly maxHoldMs: number;
  private readonly lostAttempts: LostAttempts;
  private readonly failingSessions?: FailingSessions;

  constructor(
    private readonly settings: ProcessingSettings,
    private readonly evidence: OutageEvidence,
    private readonly declaredPatternOf: (pattern: string | undefined) => string | undefined,
    private readonly onChange: (change: BreakerChange) => void,
  ) {
    const { breaker, retry } = settings;
    this.after = breaker ? breaker.after : Infinity;
    this.maxHoldMs =
      (breaker || undefined)?.maxHoldMs ??
      Math.min(SCHEDULES_HELD * scheduleMsOf(retry), LONGEST_DEFAULT_HOLD_MS);
    this.lostAttempts = new LostAttempts(retry);
    if (settings.onDeadLetter === 'park-session') this.failingSessions = new FailingSessions();
  }

  get openCount(): number {
    return [...this.streaks.values()].filter(({ openedAt }) => openedAt !== undefined).length;
  }

  /**
   * Records an attempt, and returns the given decision. It returns a delayed release instead during an outage, or
   * if the message would be dead-lettered although crashes or lost locks have used up some of its attempts.
   */
  review(delivery: Delivery, result: HandlerResult, decision: SettlementDecision): SettlementDecision {
    if (result.kind === 'succeeded' && !result.ranNoHandler && decision.outcome === 'completed') {
      this.evidence.opened = undefined;
      this.failingSessions?.onSuccess();
      if (this.streaks.size > 0) this.onSuccess(this.patternOf(delivery));
      return decision;
    }
    if (!decision.mayBeOutage || !this.isOn) return decision;

    this.endHold(this.patternOf(delivery), this.maxHoldMs);
    const openedAt = this.outageStartFor(this.onFailure(delivery, decision.failure?.error));
    const isHeld = this.holds(delivery);
    const isLast = decision.settlement.kind === 'dead-letter';
    if (!isHeld && !(isLast && this.lostAttempts.giveBack(identityOf(delivery), delivery))) return decision;
    return {
      outcome: 'retried',
      settlement: RELEASE,
      delayMs: this.holdMs(openedAt ?? performance.now(), delivery.attempt),
      viaRetryQueue: this.settings.retry.queue !== undefined,
      isHeld,
      failure: decision.failure,
    };
  }

  /**
   * A last attempt may be the first failure that this replica sees of an outage, as after a restart. So before its
   * message is dead-lettered, it waits briefly for the next messages to succeed or to open the breaker.
   */
  readonly awaitEvidence: Middleware<Delivery> = async (delivery, next) => {
    const result = await next(delivery);
    const { retry } = this.settings;
    if (result.kind !== 'failed' || !this.isOn || delivery.attempt < retry.maxAttempts) return result;
    const [pattern, { attempt }] = [this.patternOf(delivery), delivery];
    const hasFailedBefore = this.streaks.get(pattern)?.messages.has(identityOf(delivery));
    if (hasFailedBefore || !decideSettlement(delivery, result, this.settings).mayBeOutage) return result;

    const streak = this.onFailure(delivery, result.error);
    const ms = Math.min(backoff(attempt, retry.delayMs, retry.maxDelayMs), MAX_EVIDENCE_WAIT_MS);
    const isDecided = (): boolean =>
      this.streaks.get(pattern) !== streak || this.holds(delivery) || streak.hasExpired;
    if (ms > 0) await this.evidence.condition.until(isDecided, { ms });
    return result;
  };

  /** Whether a failure of this message is put down to an outage now. */
  holds(delivery: Delivery): boolean {
    const isOpen = this.outageStartFor(this.streaks.get(this.patternOf(delivery))) !== undefined;
    return isOpen && delivery.attempt >= Math.min(FIRST_HELD_ATTEMPT, this.settings.retry.maxAttempts);
  }

  /** While the pattern's breaker is open: how long a message that has had no attempt of its own is held. */
  holdMsOf(delivery: Delivery): number | undefined {
    const openedAt = this.outageStartFor(this.streaks.get(this.patternOf(delivery)));
    return openedAt === undefined ? undefined : this.holdMs(openedAt, 1);
  }

  /** Closes the breakers that have been open for `maxHoldMs`, or for `afterMs`. */
  endHolds(afterMs = this.maxHoldMs): void {
    for (const pattern of this.streaks.keys()) this.endHold(pattern, afterMs);
  }

  /** The longer the outage lasts, the longer a message waits before it tries again. */
  private holdMs(openedAt: number, attempt: number): number {
    const { delayMs, maxDelayMs } = this.settings.retry;
    const openForMs = Math.min(performance.now() - openedAt, maxDelayMs);
    return Math.max(backoff(attempt, delayMs, maxDelayMs), backoff(1, openForMs, openForMs));
  }

  private endHold(pattern: string | undefined, afterMs: number): void {
    const streak = this.streaks.get(pattern);
    if (streak?.openedAt === undefined || performance.now() - streak.openedAt < afterMs) return;
    streak.openedAt = undefined;
    streak.hasExpired = true;
    this.evidence.condition.changed();
    this.onChange({ pattern, state: 'closed', error: streak.error });
  }

  /** The subjects of one wildcard share a breaker, since each by itself may never fail often enough to open one. */
  private patternOf({ pattern }: Delivery): string | undefined {
    return this.declaredPatternOf(pattern) ?? pattern;
  }

  private get isOn(): boolean {
    return this.after !== Infinity && this.maxHoldMs > 0;
  }

  /** A quiet pattern may never have enough failures of its own. While everything fails, any open breaker counts for it. */
  private outageStartFor(streak: Streak | undefined): number | undefined {
    return streak && !streak.hasExpired ? (streak.openedAt ?? this.evidence.opened?.openedAt) : undefined;
  }

  private onSuccess(pattern: string | undefined): void {
    const wasOpen = this.streaks.get(pattern)?.openedAt !== undefined;
    this.streaks.delete(pattern);
    this.evidence.condition.changed();
    if (wasOpen) this.onChange({ pattern, state: 'closed' });
  }

  private onFailure(delivery: Delivery, error: unknown): Streak {
    const pattern = this.patternOf(delivery);
    const streak = this.streaks.get(pattern) ?? this.startStreak(pattern);
    streak.error = error;
    const identity = identityOf(delivery);
    const areSessionsFailing = this.failingSessions?.onFailure(identity);
    if (streak.hasExpired || streak.openedAt !== undefined) return streak;
    if (streak.messages.add(identity).size < this.after && !areSessionsFailing) return streak;
    streak.openedAt = performance.now();
    this.evidence.opened = streak;
    this.evidence.condition.changed();
    this.onChange({ pattern, state: 'open', error });
    return streak;
  }

  private startStreak(pattern: string | undefined): Streak {
    if (this.streaks.size >= MAX_PATTERNS) {
      const [forgotten] = [...this.streaks].find(([, { openedAt }]) => openedAt === undefined) ?? [];
      this.streaks.delete(forgotten);
    }
    const streak = {
      messages: new Set<string>(),
      error: undefined,
      hasExpired: this.streaks.size >= MAX_PATTERNS,
    };
    if (!streak.hasExpired) this.streaks.set(pattern, streak);
    return streak;
  }
}

/** A copy in a retry queue is the same message as its original. Copies without an id cannot be told apart there. */
function identityOf({ message, origin }: Delivery): string {
  return originalIdOf(message) || (origin.isRetryQueue ? '' : String(message.sequenceNumber));
}

/** The sum of the delays of a message that fails every attempt, as far as it matters for the default hold. */
function scheduleMsOf({ maxAttempts, delayMs, maxDelayMs }: ProcessingSettings['retry']): number {
  let sum = 0;
  for (let retries = 0; retries < Math.min(maxAttempts - 1, 1_000); retries++) {
    sum += Math.min(delayMs * 2 ** retries, maxDelayMs);
  }
  return sum;
}
