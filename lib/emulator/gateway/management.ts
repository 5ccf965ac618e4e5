import { amqp, type Field, type Typed } from '../amqp/types.js';
import {
  bigintOf,
  bytesOf,
  flagOf,
  itemsOf,
  mapOf,
  numberOf,
  required,
  textOf,
  timeOf,
} from '../amqp/values.js';
import { BrokerError, invalidArgument, notAllowed, sessionLockLost, tooLarge } from '../broker/errors.js';
import type { Consumer } from '../broker/lane.js';
import { KB, LIMITS, MANAGEMENT_COST, TIERS } from '../broker/limits.js';
import { type MessageLock, positionOf, type Settlement } from '../broker/message.js';
import type { Namespace } from '../broker/namespace.js';
import type { SessionLock, Sessions } from '../broker/sessions.js';
import type { Right } from '../broker/settings.js';
import type { MessageStore } from '../broker/store.js';
import type { Operation } from '../broker/throttle.js';
import { Subscription } from '../broker/topic.js';
import type { Transaction } from '../broker/transaction.js';
import { AmqpContent, checkProperties, encodeMessage } from './content.js';
import type { Receiver } from './receiver.js';
import type { Request, RequestNode, Response } from './requests.js';
import { decodeRule, encodeRule } from './rules.js';
import type { Transactions } from './transactions.js';

/** What the SDKs send for `last-updated-time` to ask for all sessions: the end of the year 9999. */
const END_OF_TIME = 253_402_300_799_999;

const OK: Response = { status: 200 };
const NO_CONTENT: Response = { status: 204 };
const ok = (body: Record<string, Typed>): Response => ({ status: 200, body: amqp.map(body) });

type Arguments = Map<string, Typed>;

/** The connection that a request came in on. */
interface Caller {
  demand(rights: readonly Right[]): void;
  /** Its receivers on this store. */
  receivers(): Receiver[];
  admitReader(): void;
  readonly transactions: Transactions;
}

/** The `$management` node of a queue, topic, subscription or dead-letter queue. */
export class ManagementNode implements RequestNode {
  readonly names = { status: 'statusCode', description: 'statusDescription', condition: 'errorCondition' };
  readonly maxRequestBytes: number;

  constructor(
    private readonly store: MessageStore,
    private readonly namespace: Namespace,
    private readonly caller: Caller,
  ) {
    this.maxRequestBytes = TIERS[namespace.tier].sessionStateBytes + 1024 * KB;
  }

  respond(request: Request): Response {
    try {
      return this.serve(request);
    } catch (error) {
      this.caller.transactions.spoil(request.state, BrokerError.from(error));
      throw error;
    }
  }

  private serve({ properties, body, state }: Request): Response {
    const operation = textOf(properties.get('operation'))?.replace(/^com\.microsoft:/, '');
    const isScheduling = operation === 'schedule-message' || operation === 'cancel-scheduled-message';
    this.caller.demand([isScheduling ? 'Send' : 'Listen']);
    if (!isScheduling) this.caller.admitReader();
    const linkName = textOf(properties.get('associated-link-name'));
    const receivers = this.caller.receivers();
    const associated = receivers.filter(({ link }) => link.name === linkName);
    for (const { link } of associated) link.onActivity?.();
    return this.run(
      operation,
      mapOf(body),
      linkName ? associated : receivers,
      this.caller.transactions.of(state),
    );
  }

  private run(
    operation: string | undefined,
    args: Arguments,
    receivers: Receiver[],
    transaction?: Transaction,
  ): Response {
    const session = (): SessionLock => this.heldSession(args, receivers);
    const sessionIfRequired = (): SessionLock | undefined => this.store.sessions && session();
    switch (operation) {
      case 'renew-lock': {
        this.admit('renew');
        const expirations = this.locksOf(args).map((lock) => this.store.renew(lock));
        return ok({ expirations: amqp.array('timestamp', expirations) });
      }
      case 'renew-session-lock':
        this.admit('renew');
        return ok({ expiration: amqp.timestamp(this.sessions.renew(session())) });
      case 'update-disposition':
        this.admit('settle');
        sessionIfRequired();
        for (const lock of this.locksOf(args)) {
          if (transaction) transaction.settle(this.store, lock, settlementOf(args));
          else this.store.settle(lock, settlementOf(args));
        }
        return OK;
      case 'peek-message':
        return this.peek(args);
      case 'receive-by-sequence-number':
        return this.receiveDeferred(args, sessionIfRequired());
      case 'batch-delete-messages':
        return this.deleteMessages(args, sessionIfRequired());
      case 'schedule-message':
        return this.schedule(args, transaction);
      case 'cancel-scheduled-message': {
        this.admit('send', 1);
        const destination = this.namespace.getDestination(this.store.path);
        if (transaction) transaction.cancelScheduled(destination, sequenceNumbersOf(args));
        else destination.cancelScheduled(sequenceNumbersOf(args));
        return OK;
      }
      case 'get-session-state':
        this.admit('management', 1);
        return ok({ 'session-state': amqp.binary(session().session.state) });
      case 'set-session-state': {
        this.admit('management', 1);
        const state = stateOf(args.get('session-state'));
        if (transaction) transaction.setState(this.store, session(), state);
        else this.sessions.setState(session().session, state);
        return OK;
      }
      case 'get-message-sessions':
        return this.listSessions(args);
      case 'add-rule':
        this.subscription().addRule(decodeRule(args));
        return OK;
      case 'remove-rule':
        this.subscription().removeRule(required(textOf(args.get('rule-name')), 'rule-name'));
        return OK;
      case 'enumerate-rules': {
        const rules = pageOf([...this.subscription().rules.values()], args);
        return ok({
          rules: amqp.list(rules.map((rule) => amqp.map({ 'rule-description': encodeRule(rule) }))),
        });
      }
      default:
        throw new BrokerError('amqp:not-implemented', `The operation '${operation}' is not supported.`);
    }
  }

  private peek(args: Arguments): Response {
    const from = bigintOf(args.get('from-sequence-number')) ?? 0n;
    const count = Math.min(
      required(numberOf(args.get('message-count')), 'message-count'),
      LIMITS.messagesPerPeek,
    );
    const sessionId = textOf(args.get('session-id'));
    const options = { withLock: false, withBody: !flagOf(args.get('omit-message-body')) };
    this.admitReceive();
    const messages: Typed[] = [];
    let room = TIERS[this.namespace.tier].batchBytes;
    for (const message of this.store.log.from(from > 0n ? positionOf(from) : 0)) {
      if (messages.length >= count || room <= 0) break;
      if (sessionId !== undefined && message.content.fields.sessionId !== sessionId) continue;
      const bytes = encodeMessage(message, options);
      room -= bytes.length;
      messages.push(amqp.map({ message: amqp.binary(bytes) }));
    }
    this.namespace.throttle.spend(messages.length);
    return messages.length > 0 ? ok({ messages: amqp.list(messages) }) : NO_CONTENT;
  }

  private receiveDeferred(args: Arguments, session: SessionLock | undefined): Response {
    const sequenceNumbers = sequenceNumbersOf(args);
    const messages: Typed[] = [];
    const consumer: Consumer = {
      mode: numberOf(args.get('receiver-settle-mode')) === 0 ? 'receiveAndDelete' : 'peekLock',
      deliver: (message) => {
        const token = message.lock && { 'lock-token': amqp.uuid(message.lock.token) };
        messages.push(amqp.map({ message: amqp.binary(encodeMessage(message)), ...token }));
      },
    };
    this.admitReceive(sequenceNumbers.length);
    this.store.receiveDeferred(sequenceNumbers, consumer, session);
    return ok({ messages: amqp.list(messages) });
  }

  private deleteMessages(args: Arguments, session: SessionLock | undefined): Response {
    const count = required(numberOf(args.get('message-count')), 'message-count');
    const before = timeOf(args.get('enqueued-time-utc')) ?? Infinity;
    if (count < 1 || count > LIMITS.messagesPerDelete) {
      throw invalidArgument(`The message count must be from 1 to ${LIMITS.messagesPerDelete}.`);
    }
    this.admitReceive();
    const { length } = this.store.takeWhile(
      session?.session ?? this.store.lane,
      (message, taken) => taken < count && message.arrival.enqueuedAt <= before,
    );
    return { ...ok({ 'message-count': amqp.int(length) }), status: length > 0 ? 200 : 204 };
  }

  private schedule(args: Arguments, transaction: Transaction | undefined): Response {
    const destination = this.namespace.getDestination(this.store.path);
    const encoded = itemsOf(args.get('messages')).map((each) =>
      required(bytesOf(mapOf(each).get('message')), 'message'),
    );
    const size = encoded.reduce((sum, { length }) => sum + length, 0);
    const { batchBytes } = TIERS[this.namespace.tier];
    if (encoded.length > 1 && size > batchBytes) throw tooLarge(size, batchBytes);
    const contents = encoded.map((bytes) => AmqpContent.parse(Buffer.from(bytes)));
    this.admit('send', contents.length * destination.cost);
    return ok({
      'sequence-numbers': amqp.array(
        'long',
        transaction?.send(destination, contents) ?? destination.send(contents),
      ),
    });
  }

  private listSessions(args: Arguments): Response {
    this.admit('management', 1);
    const since = timeOf(args.get('last-updated-time')) ?? END_OF_TIME;
    const sessions = this.sessions
      .all()
      .filter((each) =>
        since >= END_OF_TIME ? each.messageCount > 0 || each.state : each.stateUpdatedAt > since,
      );
    const ids = pageOf(sessions.map(({ id }) => id).sort(), args);
    if (ids.length === 0) return NO_CONTENT;
    const skip = (numberOf(args.get('skip')) ?? 0) + ids.length;
    return ok({ skip: amqp.int(skip), 'sessions-ids': amqp.array('string', ids) });
  }

  private get sessions(): Sessions {
    if (this.store.sessions) return this.store.sessions;
    throw notAllowed(`'${this.store.path}' does not require sessions.`);
  }

  private heldSession(args: Arguments, receivers: Receiver[]): SessionLock {
    const id = required(textOf(args.get('session-id')), 'session-id');
    const lock = this.sessions.find(id)?.lock;
    if (lock && receivers.some(({ sessionLock }) => sessionLock === lock)) return lock;
    throw sessionLockLost(id);
  }

  private subscription(): Subscription {
    const { entity, path } = this.store;
    if (!(entity instanceof Subscription))
      throw notAllowed(`'${path}' is no subscription, and has no rules.`);
    this.admit('management', MANAGEMENT_COST);
    return entity;
  }

  private locksOf(args: Arguments): MessageLock[] {
    return itemsOf(args.get('lock-tokens')).map((token) => this.store.findLock(textOf(token) ?? ''));
  }

  private admitReceive(cost = 1): void {
    const { entity } = this.store;
    const refusal = entity.refusal('Receive');
    if (refusal) throw refusal;
    this.admit('receive', cost);
    entity.touch();
  }

  private admit(operation: Operation, cost = 0): void {
    this.namespace.throttle.admit(operation, this.store.path, cost);
  }
}

const sequenceNumbersOf = (args: Arguments): bigint[] =>
  itemsOf(args.get('sequence-numbers')).map((each) => required(bigintOf(each), 'a sequence number'));

function stateOf(field: Field): Buffer | undefined {
  const state = typeof field?.value === 'string' ? Buffer.from(field.value) : bytesOf(field);
  return state && Buffer.from(state);
}

function pageOf<T>(items: T[], args: Arguments): T[] {
  const skip = numberOf(args.get('skip')) ?? 0;
  return items.slice(skip, skip + (numberOf(args.get('top')) ?? Infinity));
}

function settlementOf(args: Arguments): Settlement {
  const properties = checkProperties(mapOf(args.get('properties-to-modify')));
  const status = textOf(args.get('disposition-status'));
  if (status === 'completed') return { outcome: 'complete' };
  if (status === 'abandoned') return { outcome: 'abandon', properties };
  if (status === 'defered') return { outcome: 'defer', properties };
  if (status !== 'suspended') throw invalidArgument(`'${status}' is not a disposition status.`);
  const [reason, description] = [
    textOf(args.get('deadletter-reason')),
    textOf(args.get('deadletter-description')),
  ];
  return { outcome: 'dead-letter', reason, description, properties };
}
