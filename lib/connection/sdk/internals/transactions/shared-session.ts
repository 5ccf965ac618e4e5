import { randomUUID } from 'node:crypto';
import { replace } from '../shapes.js';
import type { RheaDeliveries, RheaDelivery, RheaLink, RheaSession } from '../shapes.js';
import { DeliveryStates } from './delivery-states.js';
import { CODES, composite, detachReasonOf } from './protocol.js';

const ATTACH_TARGET = 6;
const SESSION_WINDOW = 2_048;

/** Changes one of rhea's AMQP sessions so that many links can share it safely. */
export class SharedSession extends DeliveryStates {
  private readonly coordinatorName = `coordinator-${randomUUID()}`;
  private coordinators = 0;
  private coordinator?: RheaLink;
  private attachingCoordinator?: Promise<RheaLink>;
  private readonly awaitingHandle: (() => void)[] = [];

  constructor(session: RheaSession, onEnd: (error: unknown) => void) {
    super(session);
    const { incoming, outgoing } = session;
    incoming.deliveries = new Deliveries(({ link }) => !link.is_remote_open());
    outgoing.deliveries = new Deliveries(
      ({ id, link }) => !link.is_remote_open() && id < outgoing.next_pending_delivery,
    );
    // rhea gives the second settlement of a tick the state of the first, and so its outcome and transaction.
    replace(incoming, 'update', (update) => (...args) => {
      update(...args);
      incoming.process(session);
    });
    replace(session, 'on_attach', (handle) => (frame) => {
      // rhea would print a warning about the coordinator's target, which it does not know.
      const { name, value } = frame.performative;
      if (name?.startsWith(this.coordinatorName)) value[ATTACH_TARGET] = undefined;
      handle(frame);
    });
    replace(session, 'remove_link', (remove) => (link) => {
      remove(link);
      while (this.freeHandles > 0 && this.awaitingHandle.length > 0) this.awaitingHandle.shift()?.();
    });
    replace(session, 'remove', (remove) => () => {
      remove();
      onEnd(session.error);
    });
  }

  /** Azure allows 256 links, and ends the whole AMQP session if one more attaches. rhea does not check this. */
  get maxLinks(): number {
    return (this.session.remote.begin.handle_max ?? Infinity) + 1;
  }

  get linksWaiting(): number {
    return this.awaitingHandle.length;
  }

  private get freeHandles(): number {
    return this.maxLinks - Object.keys(this.session.local.handles).length;
  }

  /** Calls `attach` when there is room for another link. It must create that link synchronously. */
  whenHandleIsFree<Link>(attach: () => Promise<Link>): Promise<Link> {
    if (this.freeHandles > 0) return attach();
    return new Promise((resolve) => this.awaitingHandle.push(() => resolve(attach())));
  }

  /** The broker may detach an idle coordinator, so this attaches a new one when needed. */
  async openCoordinator(): Promise<RheaLink> {
    if (this.coordinator?.is_open()) return this.coordinator;
    this.attachingCoordinator ??= this.attachCoordinator()
      .then((link) => (this.coordinator = link))
      .finally(() => (this.attachingCoordinator = undefined));
    return this.attachingCoordinator;
  }

  private attachCoordinator(): Promise<RheaLink> {
    return this.whenHandleIsFree(() => {
      const link = this.session.attach_sender({ name: `${this.coordinatorName}-${this.coordinators++}` });
      link.local.attach.target = composite(CODES.coordinator, []);
      return new Promise((resolve, reject) => {
        link.once('sendable', () => resolve(link)).on('sender_close', () => reject(detachReasonOf(link)));
      });
    });
  }
}

/**
 * This replaces rhea's ring of deliveries, which forgets them oldest first. In that ring a delivery that is never
 * settled, such as one whose link has closed, stops the whole session 2,047 deliveries later.
 */
class Deliveries implements RheaDeliveries {
  private readonly byId = new Map<number, RheaDelivery>();
  private last?: RheaDelivery;
  private sweepAt = 0;

  constructor(private readonly isOrphan: (delivery: RheaDelivery) => boolean) {}

  available(): number {
    return SESSION_WINDOW;
  }

  push(delivery: RheaDelivery): void {
    this.byId.set(delivery.id, delivery);
    this.last = delivery;
  }

  get_tail(): RheaDelivery | undefined {
    return this.last;
  }

  by_id(id: number): RheaDelivery | undefined {
    return this.byId.get(id);
  }

  pop_if(isDone: (delivery: RheaDelivery) => boolean): void {
    if (this.byId.size <= this.sweepAt) return;
    for (const [id, delivery] of this.byId)
      if (isDone(delivery) || this.isOrphan(delivery)) this.byId.delete(id);
    this.sweepAt = 2 * this.byId.size;
  }
}
