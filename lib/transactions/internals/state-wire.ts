import { CODES, codeOf, outcomeIn, transactionalState } from '../protocol.js';
import type { Typed } from '../protocol.js';
import { demand, detached, intercept } from './rhea.js';
import type { Performative, RheaDelivery, RheaLink, RheaSession } from './rhea.js';

const FIELD = { transferState: 7, dispositionState: 4 };
/** rhea leaves no room for a state in a full frame. An id has at most 32 bytes. */
const STATE_BYTES = 64;

interface Exchange {
  link: RheaLink;
  transactionId?: Buffer;
  resolve: (state: Typed | undefined) => void;
  reject: (error: unknown) => void;
}

/** Writes and reads the delivery states that rhea does not know. Each exchange resolves with the broker's. */
export class StateWire {
  private readonly transfers = new Map<number, Exchange>();
  private readonly settlements = new Map<number, Exchange>();
  /** In rhea's own queue, a transfer without credit would hold up every link of the session. */
  private readonly unsent = new Map<Exchange, () => void>();

  constructor(protected readonly session: RheaSession) {
    demand(session, 'output', 'on_disposition', 'on_detach', 'on_flow', '_process');
    demand(session, 'outgoing.next_delivery_id', 'outgoing.compute_max_payload');
    intercept(session.outgoing, 'compute_max_payload', (compute, tag) => {
      const room = compute(tag);
      return room && room - STATE_BYTES;
    });
    intercept(session, 'output', (output, frame, payload) => {
      const isTransfer = frame.constructor.descriptor?.numeric === CODES.transfer;
      const id = isTransfer ? this.transfers.get(frame.delivery_id as number)?.transactionId : undefined;
      if (id) frame.value[FIELD.transferState] = transactionalState(id);
      output(frame, payload);
    });
    intercept(session, 'on_disposition', (handle, frame) => {
      this.onDisposition(frame.performative);
      handle(frame);
    });
    for (const handler of ['on_flow', 'on_detach'] as const) {
      intercept(session, handler, (handle, frame) => {
        handle(frame);
        if (handler === 'on_detach') this.failDetached();
        this.sendWhatHasCredit();
      });
    }
  }

  /** `send` makes one delivery on the link, at once. */
  transfer(link: RheaLink, send: () => void, transactionId?: Buffer): Promise<Typed | undefined> {
    return new Promise((resolve, reject) => {
      this.unsent.set({ link, transactionId, resolve, reject }, send);
      this.sendWhatHasCredit();
    });
  }

  settle(delivery: RheaDelivery, state: Typed): Promise<Typed | undefined> {
    return new Promise((resolve, reject) => {
      if (!delivery.link.is_open()) return reject(detached(delivery.link));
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
        exchange.reject(detached(link));
        continue;
      }
      this.transfers.set(this.session.outgoing.next_delivery_id, exchange);
      send();
      // Credit is spent when the transfer is written.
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
    // rhea would print any state that is no plain outcome.
    value[FIELD.dispositionState] = codeOf(state) === CODES.declared ? undefined : outcomeIn(state);
  }

  private failDetached(): void {
    for (const exchanges of [this.transfers, this.settlements]) {
      for (const [id, { link, reject }] of exchanges) {
        if (!link.is_remote_open() && exchanges.delete(id)) reject(detached(link));
      }
    }
  }
}
