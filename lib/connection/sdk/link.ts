import type { ServiceBusReceiver } from '@azure/service-bus';
import { BrokerUnavailableError, ClosedError } from '../../common/errors.js';
import { Opaque } from '../../common/opaque.js';
import { ShortLivedSet } from '../../common/short-lived-map.js';
import { restoreExactValues } from '../../message/amqp/exact-message.js';
import { setRawFrames } from '../../message/amqp/raw-message.js';
import type { ReceivedMessage } from '../../message/message.js';
import type { Link, LinkListener, LinkOptions } from '../links.js';
import type { Settlement } from '../settlement.js';
import { TIMEOUT_FACTORS, type AmqpConnection } from './amqp-connection.js';
import {
  ReceiverHandle,
  deliveryIdOf,
  subscribeWithoutCredit,
  takeFrames,
  type Subscription,
} from './internals/receiver.js';
import { SettlementQueue, settleThrough } from './settlement.js';

/** These settlements bypass the SDK. We await the confirmation of a release too, because closing the link might undo it. */
const OUTCOMES: Partial<Record<Settlement['kind'], 'accept' | 'release'>> = {
  complete: 'accept',
  release: 'release',
};

// All links share this error. A stack trace for each cost 2% of the CPU time of a one-message session.
const LINK_CLOSED = new ClosedError('The link to the entity is closed.');

interface Confirmation {
  confirmed: Promise<void>;
  onConfirmed: () => void;
  onFailed: (cause: unknown) => void;
}

/** Adds explicit credit and safe settlement to the SDK's `subscribe()`. `SdkSessionLink` extends it for sessions. */
export class SdkLink<Receiver extends ServiceBusReceiver = ServiceBusReceiver>
  extends Opaque
  implements Link
{
  credit = 0;
  /** The multiple of `operationTimeoutMs` after which an unanswered settlement ends the link. */
  protected readonly settlementTimeoutFactor: number = 1;
  protected isSubscribed = false;
  /** Aborts, with the reason, when the link is lost or closed. */
  protected readonly life = new AbortController();
  private listener?: LinkListener;
  private draining?: Promise<void>;
  private closing?: Promise<void>;
  /** It is set once the link has attached. */
  private handle?: ReceiverHandle;
  private keepsFrames = false;
  private readonly settlements = new SettlementQueue();
  private readonly unconfirmed = new ShortLivedSet<(reason: Error) => void>();
  private stopWatchingSettlement?: () => void;
  private readonly stopWatchingConnection: () => void;

  constructor(
    protected readonly connection: AmqpConnection,
    protected readonly receiver: Receiver,
  ) {
    super();
    this.stopWatchingConnection = connection.onEnd((reason) => this.lose(reason));
  }

  /** Opens a link to an entity without sessions. It starts with no credit. */
  static async open(
    connection: AmqpConnection,
    receiver: ServiceBusReceiver,
    options: LinkOptions,
  ): Promise<Link> {
    const link = new SdkLink(connection, receiver);
    try {
      await connection.runOn(receiver.entityPath, 'Listen', () => link.attach(options), {
        signal: link.life.signal,
      });
      return link;
    } catch (error) {
      void link.close();
      throw error;
    }
  }

  get takesCredit(): boolean {
    return !this.draining && !this.life.signal.aborted;
  }

  listen(listener: LinkListener): void {
    this.listener = listener;
    if (this.life.signal.aborted) listener.onLost(this.life.signal.reason);
  }

  grant(count: number): void {
    if (!this.takesCredit) return;
    this.credit += count;
    // Issue credit after the queued settlements; otherwise the broker briefly locks more messages than the window allows.
    this.settlements.afterNextBatch(() => {
      if (!this.life.signal.aborted) this.handle?.addCredit(count);
    });
  }

  drain(): Promise<void> {
    this.draining ??= this.takeCreditBack().then((isReusable) => {
      this.credit = 0;
      if (isReusable) this.draining = undefined;
    });
    return this.draining;
  }

  settle(message: ReceivedMessage, settlement: Settlement): Promise<void> {
    if (this.life.signal.aborted) return Promise.reject(this.life.signal.reason);
    const { confirmed, onConfirmed, onFailed } = this.expectConfirmation();
    const issue = (): void => {
      if (this.life.signal.aborted) return;
      const outcome = OUTCOMES[settlement.kind];
      if (outcome && this.handle?.settle(message, outcome, onConfirmed, onFailed)) return;
      settleThrough(this.receiver, message, settlement).then(onConfirmed, onFailed);
    };
    this.settlements.add({ kind: settlement.kind, deliveryId: deliveryIdOf(message), issue });
    return confirmed;
  }

  close(): Promise<void> {
    this.end(LINK_CLOSED);
    this.closing ??= this.detach();
    return this.closing;
  }

  protected get subscription(): Subscription {
    return {
      onMessage: this.onMessage,
      onError: (error) => this.lose(error),
      signal: this.life.signal,
    };
  }

  /** Call this once the link has attached. */
  protected takeHandle(): ReceiverHandle {
    this.handle = new ReceiverHandle(this.receiver);
    this.handle.onDetach((error) => {
      const path = JSON.stringify(this.receiver.entityPath);
      this.lose(error ?? new BrokerUnavailableError(`The broker detached the link to ${path}.`));
    });
    return this.handle;
  }

  private attach({ forCopies = false }: LinkOptions): Promise<void> {
    this.keepsFrames = forCopies;
    return new Promise((attached) => {
      subscribeWithoutCredit(this.receiver, this.subscription, () => {
        const handle = this.takeHandle();
        // The SDK issues its first credit, of zero, when this returns. Ours must come after it.
        if (!handle.isRefused) setImmediate(attached);
      });
      this.isSubscribed = true;
    });
  }

  private readonly onMessage = (message: ReceivedMessage): void => {
    this.credit = Math.max(this.credit - 1, 0);
    const frames = takeFrames(message);
    if (this.keepsFrames) setRawFrames(message, frames);
    restoreExactValues(message, frames);
    if (!this.life.signal.aborted || this.receiver.receiveMode === 'receiveAndDelete') {
      this.listener?.onMessage(message);
    }
  };

  protected lose(cause: unknown): void {
    if (this.life.signal.aborted) return;
    const reason = this.connection.translate(cause, this.receiver.entityPath, 'Listen');
    this.end(reason);
    this.listener?.onLost(reason);
    void this.close();
  }

  private end(reason: Error): void {
    if (this.life.signal.aborted) return;
    this.life.abort(reason);
    this.credit = 0;
    this.stopWatchingConnection();
    this.stopWatchingSettlement?.();
    this.handle?.failPendingSettlements(reason);
    for (const reject of this.unconfirmed) reject(reason);
  }

  /** The callbacks must not refer to the message, because they outlive their use in a Map of the SDK's (see `ShortLivedMap`). */
  private expectConfirmation(): Confirmation {
    let resolve!: () => void;
    let reject!: (reason: Error) => void;
    const confirmed = new Promise<void>((...callbacks) => ([resolve, reject] = callbacks));
    this.unconfirmed.add(reject);
    this.watchOldestSettlement();
    return {
      confirmed,
      onConfirmed: () => {
        this.unconfirmed.delete(reject);
        resolve();
      },
      onFailed: (cause) => {
        this.unconfirmed.delete(reject);
        reject(this.connection.translate(cause, this.receiver.entityPath, 'Listen'));
      },
    };
  }

  /** An unanswered settlement keeps its slot in rhea's ring, and would stall the link. One timer watches all of them. */
  private watchOldestSettlement(): void {
    if (this.stopWatchingSettlement || this.unconfirmed.size === 0) return;
    const [oldest] = this.unconfirmed;
    this.stopWatchingSettlement = this.connection.deadline(this.settlementTimeoutFactor, (reason) => {
      this.stopWatchingSettlement = undefined;
      if (this.unconfirmed.has(oldest)) this.lose(reason);
      else this.watchOldestSettlement();
    });
  }

  /** Resolves with whether the link can take credit again. */
  private async takeCreditBack(): Promise<boolean> {
    const { handle, isSubscribed } = this;
    // Credit that was just granted reaches the link within one turn of the event loop.
    await new Promise(setImmediate);
    if (!handle || !isSubscribed || this.life.signal.aborted) return true;
    // A message that is on its way when the link closes comes again, unless receiving has deleted it.
    const timeoutFactor = this.receiver.receiveMode === 'peekLock' ? 1 : TIMEOUT_FACTORS.drain;
    // A late answer is no reason to end the link, whose messages can still be settled.
    return this.connection
      .run(() => handle.drain(), { timeoutFactor, signal: this.life.signal })
      .catch(() => false);
  }

  private async detach(): Promise<void> {
    // rhea must finish dispatching its current event first. The aborted signal keeps the SDK from reattaching meanwhile.
    await new Promise(setImmediate);
    await this.connection.closeLink(this.receiver);
  }
}
