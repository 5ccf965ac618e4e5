import type { ServiceBusSessionReceiver } from '@azure/service-bus';
import type Long from 'long';
import type { ReceivedMessage } from '../../message/message.js';
import { decodeState, encodeState } from '../../message/session-state.js';
import type { ReceiveMode, SessionLink } from '../links.js';
import { retryWhileUnavailable } from '../retry.js';
import type { Settlement } from '../settlement.js';
import { isBusy, noneIfNotFound } from '../translate-error.js';
import { TIMEOUT_FACTORS, type AmqpConnection, type Operation } from './amqp-connection.js';
import {
  clearSessionState,
  peek,
  readSessionState,
  receiveDeferred,
  withoutLink,
} from './internals/management.js';
import { subscribeToSession } from './internals/receiver.js';
import { SdkLink } from './link.js';
import { settleThrough } from './settlement.js';

export class SdkSessionLink extends SdkLink<ServiceBusSessionReceiver> implements SessionLink {
  // Waiting is safe because the session's lock is renewed meanwhile, and giving up would run the message again.
  protected override readonly settlementTimeoutFactor = TIMEOUT_FACTORS.sessionSettlement;

  constructor(connection: AmqpConnection, receiver: ServiceBusSessionReceiver) {
    super(connection, receiver);
    this.takeHandle();
  }

  get sessionId(): string {
    return this.receiver.sessionId;
  }

  get lockedUntil(): Date {
    return this.receiver.sessionLockedUntilUtc;
  }

  override grant(count: number): void {
    if (this.isSubscribed) return super.grant(count);
    if (this.life.signal.aborted) return;
    this.credit = count;
    try {
      subscribeToSession(this.receiver, this.subscription, count);
      this.isSubscribed = true;
    } catch (error) {
      this.lose(error);
    }
  }

  override settle(message: ReceivedMessage, settlement: Settlement): Promise<void> {
    return super.settle(message, settlement).catch((error) => {
      if (!isBusy(error)) throw error;
      // If we released the session instead, the message would run again and again, uncounted, while the broker is busy.
      return this.callWithRetry(() =>
        settleThrough(this.receiver, withoutLink(message, this.sessionId), settlement),
      );
    });
  }

  renewLock(): Promise<Date> {
    return this.call((abortSignal) => this.receiver.renewSessionLock({ abortSignal }));
  }

  async getState(): Promise<unknown> {
    return decodeState(await this.getStateBytes());
  }

  getStateBytes(): Promise<Buffer | undefined> {
    return this.callWithRetry((abortSignal) => readSessionState(this.receiver, abortSignal));
  }

  async setState(state: unknown): Promise<void> {
    // The state is encoded outside the retry, so that a value that JSON refuses is not taken for an outage.
    const bytes = encodeState(state);
    if (!bytes) return this.callWithRetry((abortSignal) => clearSessionState(this.receiver, abortSignal));
    return this.callWithRetry((abortSignal) => this.receiver.setSessionState(bytes, { abortSignal }));
  }

  receiveDeferred(sequenceNumber: Long, mode?: ReceiveMode): Promise<ReceivedMessage | undefined> {
    return this.callWithRetry((abortSignal) =>
      receiveDeferred(this.receiver, sequenceNumber, abortSignal, mode),
    ).catch(noneIfNotFound);
  }

  peek(from: Long, count: number): Promise<ReceivedMessage[]> {
    return this.callWithRetry((abortSignal) => peek(this.receiver, from, count, abortSignal));
  }

  private callWithRetry<Result>(operation: Operation<Result>): Promise<Result> {
    return retryWhileUnavailable(() => this.call(operation), this.connection.timeoutMs, this.life.signal);
  }

  private call<Result>(operation: Operation<Result>): Promise<Result> {
    return this.connection.manage(this.receiver.entityPath, 'Listen', operation, {
      signal: this.life.signal,
    });
  }
}
