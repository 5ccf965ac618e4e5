import { randomUUID } from 'node:crypto';
import type {
  ServiceBusClient,
  ServiceBusReceiver,
  ServiceBusReceiverOptions,
  ServiceBusSessionReceiver,
} from '@azure/service-bus';
import Long from 'long';
import { SessionLockedError } from '../../common/errors.js';
import { ignore } from '../../common/timers.js';
import type { ReceivedMessage } from '../../message/message.js';
import { pathOf, type SourceAddress } from '../entity.js';
import type { Link, LinkOptions, PeekOptions, ReceiveMode, SessionLink, Source } from '../links.js';
import { retryWhileUnavailable } from '../retry.js';
import type { Settlement } from '../settlement.js';
import { noneIfNotFound, sdkCodeOf } from '../translate-error.js';
import type { AmqpConnection, ConnectionProvider } from './amqp-connection.js';
import { peek, receiveDeferred, withoutLink } from './internals/management.js';
import { SdkLink } from './link.js';
import { SdkSessionLink } from './session-link.js';
import { settleThrough } from './settlement.js';

// This is the last sequence number of the first partition. A higher one would name a partition that the entity may not have.
const BEYOND_ALL_MESSAGES = Long.ONE.shiftLeft(48).subtract(1);
// An entity may be set to delete itself after five idle minutes. A peek counts as use, and a waiting receiver may not.
const KEEP_ALIVE_MS = 270_000;
const SUSPICIOUSLY_QUICK_MS = 1_000;

type ManagementCall<Result> = (receiver: ServiceBusReceiver, abortSignal: AbortSignal) => Promise<Result>;

export interface SourceOwner {
  readonly isClosed: boolean;
  readonly operationTimeoutMs: number;
}

/** Receives from one entity through the official SDK. */
export class SdkSource implements Source {
  readonly path: string;
  readonly maxSessions = Infinity;
  /** These receivers never attach. They only make the calls that go through the entity's management link. */
  private readonly managementReceivers = new WeakMap<AmqpConnection, ServiceBusReceiver>();
  private probedAt = performance.now();

  constructor(
    private readonly connection: SourceOwner,
    private readonly address: SourceAddress,
    readonly receiveMode: ReceiveMode,
    private readonly provider: ConnectionProvider,
  ) {
    this.path = pathOf(address);
  }

  async openLink(options: LinkOptions = {}): Promise<Link> {
    const amqp = this.provider();
    return amqp.retryingRefusals(() => SdkLink.open(amqp, this.createReceiver(amqp.client), options));
  }

  acceptSession(sessionId: string): Promise<SessionLink> {
    const { entity, subscription } = this.address;
    return this.accept(1, (client, options) =>
      subscription === undefined
        ? client.acceptSession(entity, sessionId, options)
        : client.acceptSession(entity, subscription, sessionId, options),
    );
  }

  async acceptNextSession(): Promise<SessionLink | undefined> {
    const { entity, subscription } = this.address;
    const startedAt = performance.now();
    try {
      return await this.accept(Infinity, (client, options) =>
        subscription === undefined
          ? client.acceptNextSession(entity, options)
          : client.acceptNextSession(entity, subscription, options),
      );
    } catch (error) {
      // For an entity with no free session, the SDK reports either a timeout or a locked session.
      if (sdkCodeOf(error) === 'ServiceTimeout') return undefined;
      if (!(error instanceof SessionLockedError)) throw error;
      // An answer this quick may be a refusal whose reason has not arrived yet. A peek brings that reason out.
      if (performance.now() - startedAt < SUSPICIOUSLY_QUICK_MS) await this.probe();
      return undefined;
    }
  }

  renewLock(message: ReceivedMessage): Promise<Date> {
    return this.call((receiver) => receiver.renewMessageLock(message));
  }

  settleByToken(message: ReceivedMessage, settlement: Settlement): Promise<void> {
    return this.callWithRetry((receiver) => settleThrough(receiver, withoutLink(message), settlement));
  }

  receiveDeferred(sequenceNumber: Long): Promise<ReceivedMessage | undefined> {
    return this.callWithRetry((receiver, abortSignal) =>
      receiveDeferred(receiver, sequenceNumber, abortSignal),
    ).catch(noneIfNotFound);
  }

  peek(from: Long, count: number, options?: PeekOptions): Promise<ReceivedMessage[]> {
    return this.callWithRetry((receiver, abortSignal) => peek(receiver, from, count, abortSignal, options));
  }

  async probe(): Promise<void> {
    await this.call((receiver, abortSignal) => peek(receiver, BEYOND_ALL_MESSAGES, 1, abortSignal));
  }

  watchForSilence(): void {
    if (this.connection.isClosed) return;
    this.provider().checkIfQuiet();
    if (performance.now() - this.probedAt < KEEP_ALIVE_MS) return;
    this.probedAt = performance.now();
    this.probe().catch(ignore);
  }

  private async accept(
    timeoutFactor: number,
    accept: (client: ServiceBusClient, options: object) => Promise<ServiceBusSessionReceiver>,
  ): Promise<SessionLink> {
    const amqp = this.provider();
    const attempt = (): Promise<ServiceBusSessionReceiver> => {
      const identifier = randomUUID();
      const attach = async (abortSignal: AbortSignal): Promise<ServiceBusSessionReceiver> => {
        const receiver = await accept(amqp.client, { ...this.receiverOptions(), identifier, abortSignal });
        // The SDK cannot interrupt an attach, so we release a session that nobody waits for any more.
        if (abortSignal.aborted) await receiver.close().catch(ignore);
        return receiver;
      };
      return amqp.runOn(this.path, 'Listen', attach, { timeoutFactor, link: identifier });
    };
    return new SdkSessionLink(amqp, await amqp.retryingRefusals(attempt));
  }

  private callWithRetry<Result>(operation: ManagementCall<Result>): Promise<Result> {
    return retryWhileUnavailable(() => this.call(operation), this.connection.operationTimeoutMs);
  }

  private async call<Result>(operation: ManagementCall<Result>): Promise<Result> {
    const amqp = this.provider();
    const receiver = this.managementReceivers.get(amqp) ?? this.createReceiver(amqp.client);
    this.managementReceivers.set(amqp, receiver);
    return amqp.manage(this.path, 'Listen', (abortSignal) => operation(receiver, abortSignal));
  }

  private createReceiver(client: ServiceBusClient): ServiceBusReceiver {
    const { entity, subscription, subQueue } = this.address;
    const options = { ...this.receiverOptions(), subQueueType: subQueue };
    return subscription === undefined
      ? client.createReceiver(entity, options)
      : client.createReceiver(entity, subscription, options);
  }

  /** This returns a new object each time, because the SDK deletes `receiveMode` from the one it is given. */
  private receiverOptions(): ServiceBusReceiverOptions {
    return {
      receiveMode: this.receiveMode,
      maxAutoLockRenewalDurationInMs: 0,
      skipParsingBodyAsJson: true,
      skipConvertingDate: true,
    };
  }
}
