import { randomBytes } from 'node:crypto';
import type { IncomingLink } from '../amqp/incoming-link.js';
import type { Channel, Link } from '../amqp/link.js';
import { CODES, accepted, codeOf } from '../amqp/protocol.js';
import { Sections } from '../amqp/sections.js';
import { Reader, amqp, type Field, type Typed } from '../amqp/types.js';
import { bytesOf, flagOf, isNull, itemsOf, required } from '../amqp/values.js';
import type { Destination } from '../broker/entities/destination.js';
import type { Entity } from '../broker/entities/entity.js';
import { BrokerError, invalidArgument, notAllowed } from '../broker/errors.js';
import { KB } from '../broker/limits.js';
import type { Namespace } from '../broker/namespace.js';
import { Transaction, spansEntities } from '../broker/transaction.js';

const ID_BYTES = 32;

const isTransactional = (state: Field): boolean => codeOf(state) === CODES['transactional-state'];

/** The outcome that a state asks for, inside a transaction or not. */
export const outcomeIn = (state: Typed): Typed => (isTransactional(state) ? itemsOf(state)[1] : state);

/** Work in a transaction is answered with the id of that transaction. */
export const withTransactionOf = (state: Field, outcome: Typed): Typed =>
  isTransactional(state)
    ? amqp.composite(CODES['transactional-state'], [itemsOf(state)[0], outcome])
    : outcome;

/** The coordinators of one connection, their open transactions, and the entities that its sends go through. */
export class Transactions {
  readonly coordinators = new Set<Link>();
  private readonly open = new Map<string, { transaction: Transaction; coordinator: Link }>();
  /** An AMQP session is cross-entity if its first link is a coordinator. Its first entity is then the via-entity. */
  private readonly sessions = new WeakMap<Channel, { isCrossEntity: boolean; via?: Entity }>();

  constructor(private readonly namespace: Namespace) {}

  openCoordinator(link: IncomingLink): void {
    if (this.namespace.tier === 'Basic') throw notAllowed('The Basic tier does not support transactions.');
    if (link.isPresettled) throw notAllowed('A link to the coordinator must not settle what it sends.');
    if (!this.sessions.has(link.session)) this.sessions.set(link.session, { isCrossEntity: true });
    link.onDelivery = ({ payload }) => this.control(link, commandIn(payload));
    this.coordinators.add(link);
    link.onEnd.push(() => {
      this.coordinators.delete(link);
      for (const [id, { coordinator }] of this.open) if (coordinator === link) this.open.delete(id);
    });
    link.open({ maxMessageBytes: 64 * KB });
  }

  /** The entity that a new sender's messages go through, if that is not its own. */
  routeSender(link: Link, destination: Destination): Destination | undefined {
    const via = this.viaOf(link, destination);
    return via === destination ? undefined : this.namespace.getDestination(via.path);
  }

  /** Refuses to receive or peek from a second entity in a cross-entity session, also outside a transaction. */
  admitReader(link: Link, entity: Entity): void {
    const { root } = entity;
    const via = this.viaOf(link, root);
    if (via !== root) throw spansEntities(via, root);
  }

  /** The transaction that the state of a delivery names, if it names one. */
  of(state: Field): Transaction | undefined {
    return isTransactional(state) ? this.find(itemsOf(state)[0]).transaction : undefined;
  }

  /**
   * Makes the commit fail. The Java SDK takes any answer to a transactional send for a success, so only that tells it.
   */
  markRefused(state: Field, refusal: BrokerError): void {
    const id = isTransactional(state) && Array.isArray(state!.value) ? itemsOf(state)[0]?.value : undefined;
    const transaction = Buffer.isBuffer(id) ? this.open.get(id.toString('hex'))?.transaction : undefined;
    if (transaction) transaction.refusal ??= refusal;
  }

  private viaOf({ session: channel }: Link, entity: Entity): Entity {
    const session = this.sessions.get(channel) ?? { isCrossEntity: false };
    this.sessions.set(channel, session);
    if (!session.isCrossEntity) return entity;
    if (!session.via || session.via.deleted) session.via = entity;
    return session.via;
  }

  private control(coordinator: Link, command: Typed): Typed {
    if (codeOf(command) === CODES.declare) {
      if (!isNull(itemsOf(command)[0])) {
        throw new BrokerError('amqp:not-implemented', 'Distributed transactions are not supported.');
      }
      const id = randomBytes(ID_BYTES);
      this.open.set(id.toString('hex'), { transaction: new Transaction(this.namespace.clock), coordinator });
      return amqp.composite(CODES.declared, [amqp.binary(id)]);
    }
    if (codeOf(command) !== CODES.discharge) throw invalidArgument('Expected a declare or a discharge.');
    const [idField, fail] = itemsOf(command);
    const { id, transaction } = this.find(idField);
    this.open.delete(id);
    if (!flagOf(fail)) transaction.commit();
    return accepted();
  }

  private find(idField: Field): { id: string; transaction: Transaction } {
    const id = required(bytesOf(idField), 'txn-id').toString('hex');
    const found = this.open.get(id);
    if (found) return { id, transaction: found.transaction };
    throw new BrokerError(
      'amqp:transaction:unknown-id',
      'The transaction has not been declared on this connection, or has already been discharged.',
    );
  }
}

/** The described value inside the described body section. */
function commandIn(payload: Buffer): Typed {
  const reader = new Reader(Sections.of(payload).rest);
  if (reader.remaining() === 0) throw invalidArgument('A message to the coordinator needs a body.');
  reader.read_uint(1);
  reader.read();
  return reader.read();
}
