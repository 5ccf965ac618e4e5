import type { EndpointServices } from '../consumer.js';
import type { Delivery } from '../delivery.js';
import type { Outcome, SettlementDecision } from '../settling/retry-policy.js';
import type { CrashGuard, Guarded } from './crash-guard.js';
import type { LockedSession } from './locked-session.js';
import type { SessionTiming } from './timing.js';

const FIRST_MESSAGE_WAIT_MS = 5_000;

/** What a pump asks of the worker that runs it. */
export interface SessionSlot {
  /** Asked between messages: whether the session must give way although it may have more. */
  mustYield(): boolean;
  /** Asked while the session is empty: whether another one is ready to take its place. */
  isNeededElsewhere(): boolean;
}

/** A failed message, which keeps its session locked until its retry delay is over. */
export interface PendingRetry {
  delivery: Delivery;
  decision: SettlementDecision;
}

/** Handles one session's messages in order, until it is empty, fails, is lost or must yield. */
export class SessionPump {
  /** Whether the session has no message for now. */
  isEmpty = false;
  private readonly prefetch: number;
  /** The latest settlements, oldest first. No handler runs more than `prefetch` messages ahead of an unconfirmed one. */
  private readonly confirmations: Promise<void>[] = [];
  private settlementFailed = false;
  /** This is set until the first message has run, if that message may have crashed a process. */
  private guarded?: Guarded;
  private lastGrantAt?: number;
  /** Each run handles a message before it yields. Otherwise, on a slow network, sessions would only ever take turns. */
  private mayYield = false;

  constructor(
    readonly session: LockedSession,
    private readonly services: EndpointServices,
    private readonly crashGuard: CrashGuard,
    private readonly slot: SessionSlot,
    private readonly timing: SessionTiming,
  ) {
    const { prefetchCount } = services.settings;
    this.prefetch = prefetchCount === 'auto' ? 0 : prefetchCount;
  }

  /** After `run`: whether it has only yielded, and may be run again. */
  get canResume(): boolean {
    const { isUsable, link } = this.session;
    return isUsable && link.takesCredit && !this.isEmpty && !this.settlementFailed;
  }

  /** Resolves with the message that must be retried, if there is one. The caller settles that. */
  async run(): Promise<PendingRetry | undefined> {
    this.mayYield = false;
    const retry = await this.handleInOrder();
    this.guarded?.end();
    if (!this.session.origin.settle) await this.handleDeleted();
    await Promise.all(this.confirmations.splice(0));
    return retry;
  }

  /** After `run`, and outside the slot: learns whether a session that seemed empty was only slow to send its next message. */
  async watchForLateMessage(): Promise<void> {
    const { session, timing, services } = this;
    if (!this.isEmpty) return;
    await session.awaitMessage(timing.roundTripMs, () => !services.isReceiving());
    if (session.arrivedCount > 0) timing.onLateMessage();
  }

  private async handleInOrder(): Promise<PendingRetry | undefined> {
    const { session } = this;
    if (this.mustEnd()) return undefined;
    await (this.lastGrantAt === undefined ? this.awaitFirst() : this.resume());
    for (;;) {
      const result = await session.exclusively(() => this.handleNext());
      if (typeof result !== 'string') return result;
      await this.awaitNext(result);
    }
  }

  private async awaitFirst(): Promise<void> {
    const { session } = this;
    const grantedAt = this.grant(1 + this.prefetch);
    this.isEmpty = !(await session.awaitMessage(FIRST_MESSAGE_WAIT_MS, this.mustEnd));
    const first = session.upcoming;
    if (!first) return;
    this.timing.onRoundTrip(performance.now() - grantedAt);
    if (this.crashGuard.suspects(first)) this.guarded = await this.crashGuard.guard(first);
  }

  /** The session was busy when it gave way, so its next message gets more time than usual. */
  private async resume(): Promise<void> {
    const { session, timing } = this;
    this.grant(1 + this.prefetch - session.link.credit - session.arrivedCount);
    this.isEmpty = !(await session.awaitMessage(timing.idleMs, this.mustEnd));
  }

  /**
   * An empty session waits a little for more messages, but only until another session is ready for its slot. After a
   * message that was set aside it does not, because a replay or a resume on another replica may need the session.
   */
  private async awaitNext(lastOutcome: Outcome): Promise<void> {
    const { session, slot, timing } = this;
    // A session that must give way has been given no credit, so the lack of a message does not mean that it is empty.
    if (session.arrivedCount > 0 || this.mustEnd()) return;
    const dueInMs = (this.lastGrantAt as number) + timing.nextMessageMs - performance.now();
    if (dueInMs >= 1 && (await session.awaitMessage(dueInMs, this.mustEnd))) return;
    this.isEmpty = true;
    if (lastOutcome !== 'completed') return;
    await session.awaitMessage(timing.idleMs, () => slot.isNeededElsewhere() || this.mustEnd());
    this.isEmpty = session.arrivedCount === 0;
  }

  private grant(count: number): number {
    if (count > 0) this.session.link.grant(count);
    return (this.lastGrantAt = performance.now());
  }

  private readonly mustEnd = (): boolean =>
    !this.services.isReceiving() || (this.mayYield && this.slot.mustYield());

  /** Resolves with nothing if there is no message to run. */
  private async handleNext(): Promise<Outcome | PendingRetry | undefined> {
    const { session } = this;
    const delivery = this.settlementFailed || this.mustEnd() ? undefined : session.next();
    if (!delivery) return undefined;

    const decision = await this.attempt(delivery);
    if (decision.outcome === 'retried') return { delivery, decision };
    const confirmed = this.settle(delivery, decision);
    this.confirmations.push(confirmed);
    this.mayYield = true;
    // The credit travels with the settlement, so the next message costs no round trip of its own.
    if (!this.mustEnd()) this.grant(1);
    if (decision.outcome !== 'completed') await confirmed;
    if (this.confirmations.length > this.prefetch) await this.confirmations.shift();
    return decision.outcome;
  }

  /** With receiveAndDelete, a message that is on its way exists nowhere else. */
  private async handleDeleted(): Promise<void> {
    await this.session.link.drain();
    for (let delivery = this.session.next(); delivery; delivery = this.session.next()) {
      await this.attempt(delivery);
    }
  }

  private async attempt(delivery: Delivery): Promise<SettlementDecision> {
    const result = this.guarded?.result ?? (await this.services.pool.runInSlot(delivery));
    this.guarded?.end();
    this.guarded = undefined;
    return this.services.settler.decide(delivery, result);
  }

  private settle(delivery: Delivery, decision: SettlementDecision): Promise<void> {
    const startedAt = performance.now();
    return this.services.settler.settle(delivery, decision).then((ok) => {
      // An unconfirmed message is still in the session, and the later ones must not pass it.
      this.settlementFailed ||= !ok;
      if (ok && delivery.origin.settle) this.timing.onRoundTrip(performance.now() - startedAt);
    });
  }
}
