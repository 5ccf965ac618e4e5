import { replace } from '../shapes.js';
import type { Performative, RheaDelivery, RheaLink, RheaSession, Typed } from '../shapes.js';
import { CODES, codeOf, detachReasonOf, outcomeIn, transactionalState } from './protocol.js';

const FIELD = { transferState: 7, dispositionState: 4 };
/** rhea leaves no room for a state in a full frame. A transaction's id has at most 32 bytes. */
const STATE_BYTES = 64;

interface Exchange {
  link: RheaLink;
  transactionId?: Buffer;
  resolve: (state: Typed | undefined) => void;
  reject: (error: unknown) => void;
}

/** Writes and reads the delivery states that rhea does not know. Each call resolves with the broker's answering state. */
export class DeliveryStates {
  private readonly transfers = new Map<number, Exchange>();
  private readonly settlements = new Map<number, Exchange>();
  /** Transfers wait here for credit. In rhea's own queue, one of them would hold up every link of the session. */
  private readonly unsent = new Map<Exchange, () => void>();

  constructor(protected readonly session: RheaSession) {
    replace(session.outgoing, 'compute_max_payload', (compute) => (tag) => {
      const room = compute(tag);
      return room && room - STATE_BYTES;
    });
    replace(session, 'output', (output) => (frame, payload) => {
      const isTransfer = frame.constructor.descriptor?.numeric === CODES.transfer;
      const id = isTransfer ? this.transfers.get(frame.delivery_id)?.transactionId : undefined;
      if (id) frame.value[FIELD.transferState] = transactionalState(id);
      output(frame, payload);
    });
    replace(session, 'on_disposition', (handle) => (frame) => {
      this.onDisposition(frame.performative);
      handle(frame);
    });
    for (const handler of ['on_flow', 'on_detach'] as const) {
      replace(session, handler, (handle) => (frame) => {
        handle(frame);
        if (handler === 'on_detach') this.failDetached();
        this.sendWhatHasCredit();
      });
    }
  }

  send(link: RheaLink, bytes: Buffer, transactionId?: Buffer): Promise<Typed | undefined> {
    return this.transfer(link, () => link.send(bytes, undefined, 0), transactionId);
  }

  /** `send` must make exactly one delivery on the link, synchronously. */
  transfer(link: RheaLink, send: () => void, transactionId?: Buffer): Promise<Typed | undefined> {
    return new Promise((resolve, reject) => {
      this.unsent.set({ link, transactionId, resolve, reject }, send);
      this.sendWhatHasCredit();
    });
  }

  settle(delivery: RheaDelivery, state: Typed): Promise<Typed | undefined> {
    return new Promise((resolve, reject) => {
      if (!delivery.link.is_open()) return reject(detachReasonOf(delivery.link));
      this.settlements.set(delivery.id, { link: delivery.link, resolve, reject });
      delivery.update(false, state);
    });
  }

  private sendWhatHasCredit(): void {
    for (const [exchange, send] of this.unsent) {
      const { link } = exchange;
      if (link.is_open() && link.credit <= 0) continue;
      this.unsent.delete(exchange);
      if (!link.is_open()) {
        exchange.reject(detachReasonOf(link));
        continue;
      }
      this.transfers.set(this.session.outgoing.next_delivery_id, exchange);
      send();
      // rhea spends the credit only when it writes the transfer, and the next one must see what is left.
      this.session._process();
    }
  }

  private onDisposition({ role: isAboutTransfers, first, last, value }: Performative): void {
    const exchanges = isAboutTransfers ? this.transfers : this.settlements;
    const state = value[FIELD.dispositionState];
    for (let id = first; id <= (last ?? first); id++) {
      exchanges.get(id)?.resolve(state);
      exchanges.delete(id);
    }
    // rhea would print a warning for any state that is not a plain outcome.
    value[FIELD.dispositionState] = codeOf(state) === CODES.declared ? undefined : outcomeIn(state);
  }

  private failDetached(): void {
    for (const exchanges of [this.transfers, this.settlements]) {
      for (const [id, { link, reject }] of exchanges) {
        if (!link.is_remote_open() && exchanges.delete(id)) reject(detachReasonOf(link));
      }
    }
  }
}
