import { detached } from '../common/detached.js';
import { LockLostError, UnauthorizedError } from '../common/errors.js';
import { ShortLivedMap } from '../common/short-lived-map.js';
import { LONGEST_LOCK_MS, SHORTEST_LOCK_MS, type BrokerClock } from './broker-clock.js';
import { BUSY_PAUSE_MS } from './retry.js';
import { isBusy } from './translate-error.js';

const SWEEP_MS = 250;
const RETRY_MS = 250;
/** Locks that were taken together fall due together. Until half their life is gone, only this many are renewed at once. */
const RENEWALS_PER_SWEEP = 2;
/** A lock with so little time left is renewed even while the broker is busy. */
const LAST_CHANCE_MS = 1_500;
/** Most messages are settled sooner than this, and then the broker's clock does not matter. */
const CHECK_CLOCK_AFTER_MS = 1_000;
/** No lock expires sooner than this after it arrives: the shortest lock, less the time that it may have taken to reach us. */
export const SOONEST_EXPIRY_MS = SHORTEST_LOCK_MS - 1_000;
const FIRST_DISTRUST_MS = 10 * 60_000;

export interface LockHolder {
  renewLock(): Promise<Date>;
  onLockLost(reason: Error): void;
}

interface Lock {
  /** This time and `retryAt` are on the monotonic clock. */
  takenAt: number;
  /** This time is on the broker's clock. */
  lockedUntil: number;
  renewing: boolean;
  retryAt: number;
  /** Why the latest renewal failed. */
  failure?: Error;
  /** It is set while someone waits to hear whether the lock still holds. */
  onVerified?: (holds: boolean) => void;
}

/**
 * Renews message and session locks until they are untracked, each after a third of its life, since every renewal
 * is billed. The SDK's renewal stops after one failure, mixes up messages that share an id, and believes the local clock.
 */
export class LockRenewer {
  private readonly locks = new ShortLivedMap<LockHolder, Lock>();
  private sweeper?: NodeJS.Timeout;
  /** It is set from a server-busy answer until the broker serves us again. */
  private pausedUntil?: number;
  private distrustUntil = 0;
  private distrustMs = FIRST_DISTRUST_MS;

  constructor(private readonly clock: BrokerClock) {}

  track(holder: LockHolder, lockedUntil: Date | undefined): void {
    this.locks.set(holder, newLock(lockedUntil, performance.now()));
    this.sweeper ??= detached(() => setInterval(() => this.sweep(), SWEEP_MS).unref());
  }

  untrack(holder: LockHolder): void {
    this.locks.get(holder)?.onVerified?.(false);
    this.locks.delete(holder);
  }

  /** Renews the lock soon, and tells whether it still holds. Call it once for each holder. */
  verify(holder: LockHolder): Promise<boolean> {
    const lock = this.locks.get(holder);
    return lock ? new Promise((resolve) => (lock.onVerified = resolve)) : Promise.resolve(false);
  }

  /** Call this when the broker has answered server-busy. */
  pause(): void {
    this.pausedUntil = performance.now() + BUSY_PAUSE_MS;
  }

  /** Call this when the broker has served a request that it refuses while it is busy. */
  resume(): void {
    if (this.pausedUntil === undefined) return;
    this.pausedUntil = undefined;
    detached(() => this.sweep());
  }

  /** Call this when the broker reports a lock as lost. If a renewal had failed, that failure becomes the reason. */
  explainLoss(holder: LockHolder, reason: LockLostError): Error {
    const lock = this.locks.get(holder);
    if (lock?.failure) return expired(lock.failure);
    if (!lock?.onVerified) this.onUnexpectedLoss(this.ageOf(holder));
    return reason;
  }

  /** The time since the lock was taken or last renewed. */
  ageOf(holder: LockHolder): number {
    const now = performance.now();
    return now - (this.locks.get(holder)?.takenAt ?? now);
  }

  /**
   * Call this when a lock turns out to be lost. If it was old enough to have expired, our clock may have misled
   * us about its life. So for a while, and longer each time, we assume that every lock is as short as a lock can be.
   */
  onUnexpectedLoss(ageMs: number): void {
    const now = performance.now();
    if (ageMs < SOONEST_EXPIRY_MS || this.clock.isKnown || now < this.distrustUntil) return;
    this.distrustUntil = now + this.distrustMs;
    this.distrustMs *= 2;
  }

  private sweep(): void {
    if (this.locks.size === 0) {
      clearInterval(this.sweeper);
      this.sweeper = undefined;
    }
    const now = performance.now();
    const brokerNow = this.clock.latestLikely();
    const isDistrusted = now < this.distrustUntil && !this.clock.isKnown;
    const isThrottled = this.pausedUntil !== undefined;
    let renewalsLeft = now < (this.pausedUntil ?? 0) ? 0 : RENEWALS_PER_SWEEP;
    let needsClock = false;

    for (const [holder, lock] of this.locks.entries()) {
      const ageMs = now - lock.takenAt;
      const statedMs = Math.min(
        Math.max(lock.lockedUntil - brokerNow + ageMs, SHORTEST_LOCK_MS),
        LONGEST_LOCK_MS,
      );
      if ((lock.renewing || lock.failure) && ageMs > statedMs) {
        this.lose(holder, expired(lock.failure));
        continue;
      }
      needsClock ||= ageMs > CHECK_CLOCK_AFTER_MS;
      const lifeMs = isDistrusted ? SHORTEST_LOCK_MS : statedMs;
      if (lock.renewing || now < lock.retryAt || (!lock.onVerified && ageMs < lifeMs / 3)) continue;

      const isLastChance = lifeMs - ageMs < LAST_CHANCE_MS;
      const isUrgent = !isThrottled && (lock.onVerified !== undefined || ageMs > lifeMs / 2);
      if (isLastChance || isUrgent || renewalsLeft-- > 0) void this.renew(holder, lock, lifeMs);
    }
    if (needsClock) this.clock.check();
  }

  private async renew(holder: LockHolder, lock: Lock, lifeMs: number): Promise<void> {
    const askedAt = performance.now();
    lock.renewing = true;
    try {
      const lockedUntil = await holder.renewLock();
      if (this.locks.has(holder)) this.locks.set(holder, newLock(lockedUntil, askedAt));
      lock.onVerified?.(true);
      this.resume();
    } catch (error) {
      if (error instanceof LockLostError) return this.lose(holder, this.explainLoss(holder, error));
      if (isBusy(error)) this.pause();
      // A missing right will not be granted within moments, so the next attempt waits longer.
      const lacksRight = error instanceof UnauthorizedError;
      if (lacksRight) lock.onVerified?.(false);
      const pauseMs = lacksRight ? lifeMs / 3 : Math.max(RETRY_MS, lock.onVerified ? 0 : lifeMs / 60);
      Object.assign(lock, { renewing: false, failure: error, retryAt: performance.now() + pauseMs });
    }
  }

  private lose(holder: LockHolder, reason: Error): void {
    if (!this.locks.has(holder)) return;
    this.untrack(holder);
    holder.onLockLost(reason);
  }
}

function newLock(lockedUntil: Date | undefined, takenAt: number): Lock {
  return {
    takenAt,
    lockedUntil: lockedUntil?.getTime() ?? 0,
    renewing: false,
    retryAt: 0,
    failure: undefined,
    onVerified: undefined,
  };
}

function expired(cause: Error | undefined): Error {
  const why = cause?.message ?? 'The broker did not answer in time.';
  return new LockLostError(`The lock expired, because it could not be renewed. ${why}`, { cause });
}
