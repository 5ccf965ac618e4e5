import {
  BrokerRefusedError,
  BrokerUnavailableError,
  ConfigurationError,
  UnauthorizedError,
} from '../common/errors.js';
import { LruCache } from '../common/lru-cache.js';
import { ignore } from '../common/timers.js';
import { openSendLink } from '../connection/connection.js';
import { managementNodeOf } from '../connection/entity.js';
import type { SendLink } from '../connection/links.js';
import { TIMEOUT_FACTORS, type AmqpConnection } from '../connection/sdk/amqp-connection.js';
import type { RheaLink, Typed } from '../connection/sdk/internals/shapes.js';
import {
  TransactionalClient,
  hasLostSession,
  openDeliveryOf,
} from '../connection/sdk/internals/transactions/client.js';
import {
  CODES,
  composite,
  encodeCommand,
  expectOutcome,
  fieldsOf,
  isInTransaction,
  transactionalState,
} from '../connection/sdk/internals/transactions/protocol.js';
import type { SharedSession } from '../connection/sdk/internals/transactions/shared-session.js';
import type { ReceivedMessage } from '../message/message.js';

// Callers choose their reply queues, so there may be any number of destinations.
const MAX_IDLE_SENDERS = 100;
// Of the links that the broker allows, sessions leave this share to the coordinator, senders, replays and deferred messages.
const RESERVED_SHARE = 1 / 8;

/** A transaction is valid only while the coordinator link that declared it stays open. */
export interface Declared {
  readonly id: Buffer;
  readonly coordinator: RheaLink;
}

interface SharedSender {
  path: string;
  opening: Promise<SendLink>;
  link?: SendLink;
  users: number;
}

/**
 * The links of one connection, laid out as Microsoft's SDKs do for transactions across entities: one
 * AMQP session with the coordinator first, a receiver second, and then the senders. The broker routes
 * every send through the entity of that receiver.
 */
export class LinkGroup {
  /** No sender may attach before a receiver, because the broker would route every send through that sender's entity. */
  hasReceiver = false;
  private readonly client: TransactionalClient;
  private opening?: Promise<void>;
  private session!: SharedSession;
  private readonly senders = new LruCache<string, SharedSender>();
  private readonly senderLinks = new Map<string, RheaLink>();

  constructor(
    readonly connection: AmqpConnection,
    private readonly entity: string,
  ) {
    this.client = new TransactionalClient(connection.client);
    this.client.shareSession(
      async (attach) => {
        await (this.opening ??= this.open());
        const attaching = this.session.whenHandleIsFree(() =>
          // An attach on a dead connection would keep the process alive until its timeout.
          connection.ended ? Promise.reject(connection.ended) : attach(),
        );
        this.closeIdleSenders();
        return attaching;
      },
      (link, sendsTo) => {
        if (sendsTo === undefined) this.hasReceiver = true;
        else this.senderLinks.set(sendsTo, link);
      },
    );
  }

  /** It is Infinity until the broker has stated its limit. */
  get maxSessions(): number {
    const maxLinks = (this.session as SharedSession | undefined)?.maxLinks ?? Infinity;
    return Math.floor(maxLinks * (1 - RESERVED_SHARE));
  }

  /** Whether the message can still be completed here. */
  holds(message: ReceivedMessage): boolean {
    return !this.connection.ended && this.hasReceiver && !hasLostSession(message);
  }

  declare(): Promise<Declared> {
    return this.connection.runOn(this.entity, 'Listen', async () => {
      const coordinator = await this.session.openCoordinator();
      const state = await this.session.send(coordinator, encodeCommand(CODES.declare, []));
      return { id: fieldsOf(expectOutcome(state, CODES.declared))[0].value as Buffer, coordinator };
    });
  }

  async discharge({ id, coordinator }: Declared, fail: boolean): Promise<void> {
    await this.connection.runOn(this.entity, 'Listen', async () =>
      expectOutcome(await this.session.send(coordinator, encodeCommand(CODES.discharge, [id, fail]))),
    );
  }

  /** Resolves with the state of each answer, unless the broker refused a message. */
  async send({ id }: Declared, path: string, messages: Buffer[]): Promise<(Typed | undefined)[]> {
    const sender = this.senderTo(path);
    try {
      const link = await sender.opening;
      const oversized = messages.find(({ length }) => length > link.sizeLimit);
      if (oversized) throw link.tooLarge(oversized.length);
      const rheaLink = this.senderLinks.get(link.path) as RheaLink;
      return await this.connection.runOn(
        path,
        'Send',
        () =>
          Promise.all(messages.map((bytes) => this.session.send(rheaLink, bytes, id).then(unlessRefused))),
        { timeoutFactor: TIMEOUT_FACTORS.send, bytes: messages.reduce((sum, { length }) => sum + length, 0) },
      );
    } catch (cause) {
      if (!(cause instanceof UnauthorizedError)) throw cause;
      const hint = `The send passes through ${JSON.stringify(this.entity)}, which may need the Send right too.`;
      throw new UnauthorizedError(`${hint} ${cause.message}`, { cause });
    } finally {
      sender.users--;
      this.closeIdleSenders();
    }
  }

  /** Rejects if the broker refused. Otherwise tells whether the completion is part of the transaction. */
  async complete({ id }: Declared, path: string, message: ReceivedMessage): Promise<boolean> {
    const delivery = openDeliveryOf(message);
    if (delivery) {
      const state = await this.connection.runOn(path, 'Listen', () =>
        this.session
          .settle(delivery, transactionalState(id, composite(CODES.accepted, [])))
          .then(unlessRefused),
      );
      return isInTransaction(state, id);
    }
    const complete = (signal: AbortSignal): Promise<void> =>
      this.client.completeByToken(path, message, id, signal);
    await this.connection.runOn(path, 'Listen', complete, { link: managementNodeOf(path) });
    // Microsoft's SDKs go by the response alone, so Azure need not name the transaction as it takes the request.
    return true;
  }

  /** An empty transaction proves that the namespace has them. A failure ends the connection, with its reason. */
  private async open(): Promise<void> {
    try {
      this.session = await this.client.beginSession((cause) =>
        this.connection.lose(new BrokerUnavailableError('The AMQP session has ended.', { cause })),
      );
      await this.discharge(await this.declare(), true);
    } catch (cause) {
      const error = this.connection.translate(cause, this.entity, 'Listen');
      const remedy = `"transactional" needs the Standard or Premium tier, and the broker refused a transaction. ${error.message}`;
      this.connection.lose(
        error instanceof BrokerRefusedError ? new ConfigurationError(remedy, { cause }) : error,
      );
      throw error;
    }
  }

  /** The caller becomes a user of the sender, and must decrement `users` when it is done. */
  private senderTo(path: string): SharedSender {
    if (this.senders.peek(path)?.link?.isOpen === false) this.senders.delete(path);
    const sender = this.senders.use(path, () => {
      const fresh: SharedSender = { path, opening: this.openSender(path), users: 0 };
      fresh.opening.then(
        (link) => (fresh.link = link),
        () => this.forgetSender(path),
      );
      return fresh;
    });
    sender.users++;
    return sender;
  }

  private async openSender(path: string): Promise<SendLink> {
    // A subscription's token does not cover its topic, through which the send passes. A key that is
    // refused for the topic may still be enough for the send, so a failure here is ignored.
    await this.connection.authorize(this.entity).catch(ignore);
    return openSendLink(() => this.connection, path);
  }

  /** Closes the idle senders beyond the limit, and one for each link that waits for room. */
  private closeIdleSenders(): void {
    let excess = Math.max(this.senders.size - MAX_IDLE_SENDERS, this.session.linksWaiting);
    while (excess > 0) {
      const idle = this.senders.evict(({ users }) => users === 0);
      if (!idle) return;
      // Closing a link that was already lost makes no room.
      if (idle.link?.isOpen) excess--;
      this.forgetSender(idle.path);
      idle.link?.close().catch(ignore);
    }
  }

  private forgetSender(path: string): void {
    this.senders.delete(path);
    this.senderLinks.delete(path);
  }
}

/** Throws if the broker refused. An answer without a state passes, because the work may have been done outside the transaction. */
function unlessRefused(state: Typed | undefined): Typed | undefined {
  if (state?.descriptor) expectOutcome(state);
  return state;
}
