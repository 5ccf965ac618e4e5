import type { LockHolder, LockKeeper } from '../connection/lock-keeper.js';
import type { Source } from '../connection/source.js';
import type { ReceivedMessage } from '../message/message.js';
import { Delivery } from './delivery.js';
import type { Origin } from './delivery.js';

/** A message outside a session. Its own lock is renewed until it is settled. */
export class LockedDelivery extends Delivery implements LockHolder {
  readonly arrivedAt = performance.now();

  constructor(
    message: ReceivedMessage,
    origin: Origin,
    private readonly source: Source,
    private readonly locks: LockKeeper,
  ) {
    super(message, origin);
    if (origin.settle) locks.keep(this, message.lockedUntilUtc);
  }

  renewLock(): Promise<Date> {
    return this.source.renewLock(this.message);
  }

  onLockLost(reason: Error): void {
    this.interrupt(reason);
  }

  protected override onSettling(): void {
    this.locks.letGo(this);
  }
}
