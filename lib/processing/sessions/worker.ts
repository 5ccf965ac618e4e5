import type { Settler } from '../settling/settler.js';
import type { SessionAcceptor } from './acceptor.js';
import type { LockedSession } from './locked-session.js';
import type { PendingRetry, SessionPump, SessionSlot } from './pump.js';
import type { SessionTiming } from './timing.js';
import type { WorkerGate } from './worker-gate.js';

const TIME_SLICE_MS = 1_000;
const MAX_SUSPENSION_MS = 2_000;

/** What a worker needs of the session processor. */
export interface WorkerHost {
  readonly acceptor: SessionAcceptor;
  readonly timing: SessionTiming;
  readonly gate: WorkerGate;
  readonly isReceiving: boolean;
  createPump(session: LockedSession, slot: SessionSlot): SessionPump;
  run(pump: SessionPump): Promise<PendingRetry | undefined>;
  close(session: LockedSession): Promise<void>;
}

/**
 * One of the `maxConcurrentSessions` slots. It serves one session after another, and has the next one accepted
 * while it still works on the current one if that is empty, has used up its time slice, or is likely to be brief.
 *
 * A broker may offer the session with the oldest message first. A busy session that we released would then come
 * straight back, and newer ones would starve. So it is suspended instead: it stays locked for a moment, while the
 * worker serves brief sessions.
 */
export class SessionWorker implements SessionSlot {
  private current?: SessionPump;
  private sliceEndsAt = 0;
  private wasBrief = false;
  /** The session that takes the slot when the current one has given way, with the timer that releases it. */
  private next?: { session: LockedSession; expiry: NodeJS.Timeout };
  private suspended?: { pump: SessionPump; until: number };
  /** When the worker asked for another session, if it has since its current one began. */
  private askedAt?: number;

  constructor(
    private readonly host: WorkerHost,
    private readonly settler: Settler,
  ) {}

  /** A session that only waits for more messages does not count, because it would give way at once. */
  get isBusy(): boolean {
    return this.current?.isEmpty === false;
  }

  /** Resolves when the endpoint has stopped receiving. */
  async run(): Promise<void> {
    for (let pump = await this.takeNext(); pump; pump = await this.takeNext()) {
      const retry = await this.serve(pump);
      if (!retry && pump.canResume && this.host.isReceiving) {
        this.releaseSuspended();
        this.suspended = { pump, until: performance.now() + MAX_SUSPENSION_MS };
        continue;
      }
      // Closing first waits out the retry delay of a failed message.
      const closing = this.close(pump, retry);
      // A session that waits for a retry frees its worker, unless too many are waiting already.
      if (!retry || this.settler.overflow === 0) continue;
      this.releaseSuspended();
      this.host.acceptor.withdraw(this);
      await closing;
    }
  }

  mustYield(): boolean {
    if (this.next) return true;
    if (performance.now() < this.sliceEndsAt) return false;
    // A session that was accepted during a slow handler has been released again by now, but it still has messages.
    return this.claimNext() || this.host.acceptor.lastExpiryAt > (this.askedAt as number);
  }

  isNeededElsewhere(): boolean {
    return this.suspended !== undefined || (this.host.gate.spare >= 0 && this.claimNext());
  }

  /** Lets other replicas have the suspended session. */
  releaseSuspended(): void {
    if (this.suspended) void this.host.close(this.suspended.pump.session);
    this.suspended = undefined;
  }

  private async serve(pump: SessionPump): Promise<PendingRetry | undefined> {
    const { acceptor, timing } = this.host;
    this.sliceEndsAt = performance.now() + TIME_SLICE_MS;
    this.askedAt = undefined;
    acceptor.withdraw(this);
    if ((this.wasBrief && this.host.gate.spare > 0) || this.suspended) acceptor.request(this);
    this.wasBrief = true;
    const notBrief = setTimeout(() => {
      this.wasBrief = false;
      if (this.askedAt === undefined) acceptor.withdraw(this);
      this.releaseSuspended();
    }, timing.briefMs);

    this.current = pump;
    const retry = await this.host.run(pump);
    this.current = undefined;
    clearTimeout(notBrief);
    // Failed sessions stay locked while they wait, so none is accepted ahead after one.
    if (retry) this.wasBrief = false;
    return retry;
  }

  private claimNext(): boolean {
    if (this.next) return true;
    const { acceptor, timing } = this.host;
    if (this.askedAt === undefined) {
      this.askedAt = performance.now();
      acceptor.request(this);
    }
    const session = acceptor.tryTake(this);
    if (!session) return false;
    // Giving way can take long: a settlement may be slow, a replay may have the session, or deleted messages must still run.
    const expiry = setTimeout(() => {
      this.next = undefined;
      acceptor.expire(session);
    }, timing.briefMs);
    this.next = { session, expiry };
    return true;
  }

  /** Resolves with nothing once the endpoint has stopped receiving. */
  private async takeNext(): Promise<SessionPump | undefined> {
    const { acceptor, timing, gate } = this.host;
    let session = this.next?.session;
    clearTimeout(this.next?.expiry);
    this.next = undefined;
    if (!session && this.suspended && performance.now() < this.suspended.until)
      session = await acceptor.take(this, timing.nextSessionMs);
    if (!session && this.suspended) {
      const { pump } = this.suspended;
      this.suspended = undefined;
      this.wasBrief = false;
      return pump;
    }
    if (!session && gate.spare < 0) {
      acceptor.withdraw(this);
      await gate.wait();
    }
    session ??= await acceptor.take(this);
    return session && this.host.createPump(session, this);
  }

  /**
   * Settles a failed message after its retry delay, and closes the session. The broker then restores the order of
   * whatever it sent after the failed message, and offers the session again.
   */
  private async close(pump: SessionPump, retry: PendingRetry | undefined): Promise<void> {
    if (retry) await this.settler.settle(retry.delivery, retry.decision);
    else await pump.watchForLateMessage();
    await this.host.close(pump.session);
  }
}
