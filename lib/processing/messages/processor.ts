import { ConfigurationError } from '../../common/errors.js';
import { ShortLivedSet } from '../../common/short-lived-map.js';
import { endsWithin, ignore } from '../../common/timers.js';
import type { Source } from '../../connection/links.js';
import type { Outage } from '../../connection/outage.js';
import { RELEASE } from '../../connection/settlement.js';
import { isAboutSessions, isBusy, isDisabled } from '../../connection/translate-error.js';
import type { ReceivedMessage } from '../../message/message.js';
import type { Consumer, EndpointServices } from '../consumer.js';
import { LockedDelivery, type Delivery, type DeliveryListener } from '../delivery.js';
import { LinkSupervisor, type LinkSupervisorListener, type TrackedLink } from './link-supervisor.js';
import { Prefetch } from './prefetch.js';

/** When more messages than this only wait for their reply or settlement, the processor receives fewer new ones. */
const MAX_SETTLING = 1_024;
/** How long the handlers wait for the broker to confirm that excess messages are released. */
const SLOW_RELEASE_MS = 500;

/** Receives from an entity without sessions. It asks for a message only when it has room for it. */
export class Processor implements Consumer, LinkSupervisorListener, DeliveryListener {
  private readonly links: LinkSupervisor;
  private readonly prefetch: Prefetch;
  /** Every message, from its arrival until its settlement has ended. */
  private readonly unsettled = new ShortLivedSet<LockedDelivery>();
  private buffer: LockedDelivery[] = [];
  /** Buffered messages whose link is lost wait here until the broker says whether their locks still hold. */
  private readonly unverified = new Set<LockedDelivery>();
  /** This processor's share of the pool's slots. The retry queue's processor and replays use the pool too. */
  private slotsInUse = 0;
  /** Whether buffered messages are run or released. They may still be run after receiving has stopped. */
  private runsBuffer = false;
  private isShrinking = false;
  private awaitsSlot = false;
  private isGrantScheduled = false;

  constructor(
    private readonly source: Source,
    private readonly services: EndpointServices,
    readonly outage: Outage,
    private readonly isRetryQueue = false,
  ) {
    const forCopies = services.settings.retry.queue !== undefined;
    this.links = new LinkSupervisor({ source, outage, isRetryQueue, forCopies }, this);
    this.prefetch = new Prefetch(services.settings);
  }

  get holding(): number {
    return this.unsettled.size;
  }

  async check(): Promise<void> {
    try {
      await this.links.attach();
    } catch (cause) {
      if (isDisabled(cause)) return void this.outage.failed(cause as Error);
      if (!isAboutSessions(cause)) throw cause;
      const path = JSON.stringify(this.source.path);
      throw new ConfigurationError(`${path} requires sessions. Set "sessions: true" on the endpoint.`, {
        cause,
      });
    }
  }

  start(): void {
    this.runsBuffer = true;
    this.links.start();
    this.startBuffered();
    this.grantCredit();
  }

  async pause(): Promise<void> {
    // With receiveAndDelete, a buffered message exists nowhere else, so it must still run.
    this.runsBuffer = this.source.receiveMode === 'receiveAndDelete';
    await this.links.stop();
    if (!this.runsBuffer) await this.releaseUnstarted();
  }

  /** The buffered messages still run, unless the processor is paused. */
  async drainAndClose(): Promise<void> {
    await (this.runsBuffer ? this.links.stop() : this.pause());
    await this.services.progress.until(() => this.unsettled.size === 0);
    await this.links.whenClosed();
  }

  async forceClose(): Promise<void> {
    this.runsBuffer = false;
    const released = this.releaseUnstarted();
    const cutShort = Array.from(this.unsettled, (delivery) => delivery.settle(RELEASE).catch(ignore));
    await Promise.all([released, ...cutShort]);
    await this.links.closeNow();
  }

  tick(): void {
    const oldest = this.buffer.at(0);
    // Messages can still arrive during a pause, if the broker did not answer the drain in time.
    if (oldest && !this.runsBuffer) return void this.releaseUnstarted();
    if (oldest && this.prefetch.onBufferWait(performance.now() - oldest.bufferedAt)) void this.shrinkBuffer();
    this.grantCredit();
    if (this.services.isReceiving()) this.source.watchForSilence();
  }

  onMessage(message: ReceivedMessage, link: TrackedLink): void {
    this.services.clock.observe(message, message.lockedUntilUtc);
    const delivery = new LockedDelivery(message, link, this.source, this.services.locks, this);
    this.unsettled.add(delivery);
    this.buffer.push(delivery);
    this.prefetch.onArrival(message);
    if (delivery.unexplainedDeliveries > 0) {
      // This message may have crashed a process. If it does so again, every prefetched message loses a delivery.
      this.prefetch.suspend();
      void this.shrinkBuffer();
    }
    this.startBuffered();
  }

  onLinkOpened(): void {
    this.services.locks.resume();
  }

  /** A release without the link would cost each message a delivery. Its lock may still hold, so the broker is asked. */
  onLinkLost(link: TrackedLink, reason: Error): void {
    if (!link.settle) return this.grantCreditSoon();
    const { locks } = this.services;
    if (isBusy(reason)) locks.pause();
    for (const delivery of this.buffer) if (delivery.origin === link) this.unverified.add(delivery);
    this.buffer = this.buffer.filter(({ origin }) => origin !== link);
    for (const delivery of this.unsettled) {
      if (delivery.origin === link)
        void locks.verify(delivery).then((holds) => this.onVerified(delivery, holds));
    }
  }

  onRoomForCredit(): void {
    this.grantCredit();
  }

  onPermits(): void {
    this.grantCreditSoon();
  }

  onHandlersEnded(delivery: LockedDelivery): void {
    if (delivery.slotTakenAt === undefined) return;
    this.prefetch.onHandled(performance.now() - delivery.slotTakenAt);
    delivery.slotTakenAt = undefined;
    this.slotsInUse--;
    this.services.pool.slots.release();
    // The link sends this credit with the settlement. A request is not settled yet, so its reply gets to go first.
    if (delivery.settlement) this.grantCredit();
    else this.grantCreditSoon();
  }

  onCompleting(confirmed: Promise<void>): void {
    const startedAt = performance.now();
    confirmed.then(() => this.prefetch.roundTrip.record(startedAt, performance.now()), ignore);
  }

  private onVerified(delivery: LockedDelivery, holds: boolean): void {
    if (!this.unverified.delete(delivery)) return;
    if (holds) this.bufferAgain(delivery);
    else void this.release([delivery]);
  }

  private startBuffered(): void {
    const { slots } = this.services.pool;
    while (this.buffer.length > 0 && this.runsBuffer && !this.isShrinking && !this.awaitsSlot) {
      if (slots.tryAcquire()) {
        void this.handle(this.buffer.shift() as LockedDelivery);
        continue;
      }
      this.awaitsSlot = true;
      slots.whenFree(() => {
        this.awaitsSlot = false;
        this.startBuffered();
      });
    }
  }

  /** Runs one attempt in the slot that the caller has taken, and settles it. The slot is free during a retry delay. */
  private async handle(delivery: LockedDelivery): Promise<void> {
    const { pool, settler } = this.services;
    delivery.slotTakenAt = performance.now();
    this.slotsInUse++;
    const decision = settler.decide(delivery, await pool.run(delivery));
    // The settlement is queued before the new credit, so that the broker frees this lock before it takes the next.
    const settling = settler.settle(delivery, decision, this.keepIfLinkIsLost);
    this.onHandlersEnded(delivery);
    await settling;
    if (delivery.settlement) this.forget(delivery);
  }

  /** Without its link, a release would cost the message a delivery. So it runs again under the lock that it has. */
  private readonly keepIfLinkIsLost = (delivery: Delivery): boolean => {
    if (this.links.hasLink(delivery.origin) || delivery.interruption || !this.services.isReceiving())
      return false;
    setImmediate(() => this.bufferAgain(delivery as LockedDelivery));
    return true;
  };

  private bufferAgain(delivery: LockedDelivery): void {
    if (!this.runsBuffer) return void this.release([delivery]);
    delivery.bufferedAt = performance.now();
    this.buffer.push(delivery);
    this.startBuffered();
  }

  /** How many more messages may be asked for. It is negative when too many are buffered or on their way. */
  private get room(): number {
    const { settings, settler, admission } = this.services;
    const settling = this.unsettled.size - this.buffer.length - this.slotsInUse - settler.waiting;
    const overflow = settler.overflow + Math.max(settling - MAX_SETTLING, 0);
    const window = settings.maxConcurrentCalls + (overflow > 0 ? -overflow : this.prefetch.count);
    const wanted = window - this.slotsInUse;
    return (admission?.permits(wanted, this.isRetryQueue) ?? wanted) - this.buffer.length - this.links.credit;
  }

  private grantCreditSoon(): void {
    if (this.isGrantScheduled) return;
    this.isGrantScheduled = true;
    setImmediate(() => {
      this.isGrantScheduled = false;
      this.grantCredit();
    });
  }

  private grantCredit(): void {
    if (this.isShrinking || !this.services.isReceiving()) return;
    const { room } = this;
    if (room > 0) this.links.grant(room);
  }

  /** Releases the buffered messages that there is no longer room for, so that other replicas can have them. */
  private async shrinkBuffer(): Promise<void> {
    if (this.isShrinking || this.source.receiveMode !== 'peekLock' || this.room >= 0) return;
    this.isShrinking = true;
    // The credit is taken back first, or the broker would send the released messages straight here again.
    await this.links.drain();
    const releasable = this.buffer.filter(({ origin }) => this.links.hasLink(origin));
    const excess = new Set(this.room < 0 ? releasable.slice(this.room) : []);
    this.buffer = this.buffer.filter((delivery) => !excess.has(delivery));
    await endsWithin(SLOW_RELEASE_MS, this.release([...excess]));
    this.isShrinking = false;
    this.startBuffered();
    this.grantCredit();
  }

  private releaseUnstarted(): Promise<void> {
    const unstarted = [...this.buffer.splice(0), ...this.unverified];
    this.unverified.clear();
    return this.release(unstarted);
  }

  private async release(deliveries: LockedDelivery[]): Promise<void> {
    // A message that cannot be released comes back when its lock expires.
    await Promise.all(deliveries.map((delivery) => delivery.settle(RELEASE).catch(ignore)));
    for (const delivery of deliveries) this.forget(delivery);
  }

  private forget(delivery: LockedDelivery): void {
    this.unsettled.delete(delivery);
    // Shutdown and crash isolation wait for progress, and both stop the receiving first.
    if (this.services.isReceiving()) this.grantCreditSoon();
    else this.services.progress.changed();
  }
}
