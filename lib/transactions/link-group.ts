import type { AmqpConnection } from '../connection/amqp-connection.js';
import { BrokerRefusedError, BrokerUnavailableError, ConfigurationError } from '../connection/errors.js';
import { SendLink } from '../connection/send-link.js';
import { ignore } from '../connection/timing.js';
import { translateError } from '../connection/translate-error.js';
import type { Right } from '../connection/translate-error.js';
import type { ReceivedMessage } from '../message/message.js';
import { ClientInternals } from './internals/client.js';
import { deliveryOf } from './internals/rhea.js';
import type { RheaLink } from './internals/rhea.js';
import type { SharedSession } from './internals/shared-session.js';
import {
  CODES,
  composite,
  encodeCommand,
  expectOutcome,
  fieldsOf,
  lockTokens,
  transactionalState,
} from './protocol.js';
import type { Typed } from './protocol.js';

// Callers choose their reply queues, and Azure allows about 5,000 links on a connection.
const MAX_IDLE_SENDERS = 100;

/** A transaction lives and dies with the coordinator link that declared it. */
export interface Declared {
  readonly id: Buffer;
  readonly coordinator: RheaLink;
}

interface SharedSender {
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
  /** A sender that came first would make its own entity the one that all goes through. */
  hasReceiver = false;
  private readonly internals: ClientInternals;
  private opening?: Promise<void>;
  private session!: SharedSession;
  private coordinator?: RheaLink;
  private attachingCoordinator?: Promise<RheaLink>;
  /** The least recently used comes first. */
  private readonly senders = new Map<string, SharedSender>();
  private readonly senderLinks = new Map<string, RheaLink>();

  constructor(
    readonly connection: AmqpConnection,
    private readonly entity: string,
  ) {
    this.internals = new ClientInternals(connection.client, entity);
    this.internals.attachLinksTo(
      async () => {
        await (this.opening ??= this.open());
        // An attach on a dead connection would keep the process alive until its timeout.
        if (connection.ended) throw connection.ended;
      },
      (link, sendsTo) => {
        if (sendsTo === undefined) this.hasReceiver = true;
        else this.senderLinks.set(sendsTo, link);
      },
    );
  }

  /** Whether the message can still be completed here. */
  holds(message: ReceivedMessage): boolean {
    return !this.connection.ended && this.hasReceiver && (deliveryOf(message)?.link.is_open() ?? true);
  }

  declare(): Promise<Declared> {
    return this.ask(this.entity, 'Listen', async () => {
      const coordinator = await this.openCoordinator();
      const state = await this.transfer(coordinator, encodeCommand(CODES.declare, []));
      return { id: fieldsOf(expectOutcome(state, CODES.declared))[0].value as Buffer, coordinator };
    });
  }

  async discharge({ id, coordinator }: Declared, fail: boolean): Promise<void> {
    await this.ask(this.entity, 'Listen', async () =>
      expectOutcome(await this.transfer(coordinator, encodeCommand(CODES.discharge, [id, fail]))),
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
      return await this.ask(path, 'Send', () =>
        Promise.all(messages.map((bytes) => this.transfer(rheaLink, bytes, id).then(accepted))),
      );
    } finally {
      sender.users--;
    }
  }

  /** Resolves with the state of the answer, unless the broker refused. */
  complete({ id }: Declared, path: string, message: ReceivedMessage): Promise<Typed | undefined> {
    const delivery = deliveryOf(message);
    return this.ask(path, 'Listen', (abortSignal) => {
      if (delivery) {
        return this.session
          .settle(delivery, transactionalState(id, composite(CODES.accepted, [])))
          .then(accepted);
      }
      const body = {
        'lock-tokens': lockTokens(message.lockToken as string),
        'disposition-status': 'completed',
      };
      const request = {
        path,
        operation: 'com.microsoft:update-disposition',
        body,
        sessionId: message.sessionId,
      };
      return this.internals.request(request, id, abortSignal);
    });
  }

  /** An empty transaction proves that the namespace has them. A failure ends the connection, with its reason. */
  private async open(): Promise<void> {
    try {
      this.session = await this.internals.beginSession((cause) =>
        this.connection.lose(new BrokerUnavailableError('The AMQP session has ended.', { cause })),
      );
      await this.discharge(await this.declare(), true);
    } catch (cause) {
      const error = translateError(cause, this.entity, 'Listen');
      const remedy = `"transactional" needs the Standard or Premium tier, and the broker refused a transaction. ${error.message}`;
      this.connection.lose(
        error instanceof BrokerRefusedError ? new ConfigurationError(remedy, { cause }) : error,
      );
      throw error;
    }
  }

  /** The broker may detach one that has been idle. */
  private async openCoordinator(): Promise<RheaLink> {
    if (this.coordinator?.is_open()) return this.coordinator;
    this.attachingCoordinator ??= this.session
      .attachCoordinator()
      .then((link) => (this.coordinator = link))
      .finally(() => (this.attachingCoordinator = undefined));
    return this.attachingCoordinator;
  }

  /** The SDK opens the link and keeps its token fresh. The caller counts as a user. */
  private senderTo(path: string): SharedSender {
    let sender = this.senders.get(path);
    this.senders.delete(path);
    if (!sender || sender.link?.isOpen === false) {
      const fresh: SharedSender = (sender = { opening: SendLink.open(this.connection, path), users: 0 });
      fresh.opening.then(
        (link) => (fresh.link = link),
        () => this.forgetSender(path),
      );
    }
    sender.users++;
    this.senders.set(path, sender);
    for (const [oldest, { link, users }] of this.senders) {
      if (this.senders.size <= MAX_IDLE_SENDERS) break;
      if (users > 0) continue;
      this.forgetSender(oldest);
      link?.close().catch(ignore);
    }
    return sender;
  }

  private forgetSender(path: string): void {
    this.senders.delete(path);
    this.senderLinks.delete(path);
  }

  private transfer(link: RheaLink, bytes: Buffer, transactionId?: Buffer): Promise<Typed | undefined> {
    return this.session.transfer(link, () => link.send(bytes, undefined, 0), transactionId);
  }

  private ask<Result>(
    path: string,
    right: Right,
    operation: (signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    return this.connection.run(operation).catch((error) => {
      throw translateError(error, path, right);
    });
  }
}

/** An answer with no state is no refusal: the work may have been done, outside the transaction. */
function accepted(state: Typed | undefined): Typed | undefined {
  if (state?.descriptor) expectOutcome(state);
  return state;
}
