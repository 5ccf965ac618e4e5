import type { LinkEnd } from '../amqp/link.js';
import type { OutgoingLink } from '../amqp/outgoing-link.js';
import { CODES, accepted, codeOf, rejected } from '../amqp/protocol.js';
import { amqp, type Typed } from '../amqp/types.js';
import { flagOf, itemsOf, mapOf, numberOf, textOf } from '../amqp/values.js';
import type { Timer } from '../broker/environment.js';
import { BrokerError, invalidArgument, notAllowed, serverBusy } from '../broker/errors.js';
import { LIMITS, SECOND } from '../broker/limits.js';
import type { DeliveryQueue, WaitingConsumer } from '../broker/messages/delivery-queue.js';
import type { MessageLock, Settlement, StoredMessage } from '../broker/messages/message.js';
import type { SessionHolder, SessionLock } from '../broker/messages/sessions.js';
import type { MessageStore } from '../broker/messages/store.js';
import { checkProperties, encodeMessage } from './content.js';
import type { Services } from './services.js';
import { outcomeIn, type Transactions, withTransactionOf } from './transactions.js';

export const SESSION_FILTER = 'com.microsoft:session-filter';
const LONGEST_SESSION_WAIT = 65 * SECOND;
const TICKS_AT_UNIX_EPOCH = 621_355_968_000_000_000n;
/** How long a release takes, under the assumption that closing its link can overtake it. */
const RELEASE_MS = 20;
const NO_LOCK_TOKEN = Buffer.alloc(0);

/** Serves a client's receiver, with or without a session. */
export class Receiver implements WaitingConsumer, SessionHolder {
  readonly mode: WaitingConsumer['mode'];
  sessionLock: SessionLock | undefined;
  private wait: Timer | undefined;
  private hasDeliveredSinceDrain = false;

  constructor(
    readonly link: OutgoingLink,
    readonly store: MessageStore,
    private readonly services: Services,
    private readonly transactions: Transactions,
  ) {
    this.mode = link.isPresettled ? 'receiveAndDelete' : 'peekLock';
  }

  start(): void {
    const { link, store } = this;
    const { entity, sessions } = store;
    const sessionFilter = link.filter.get(SESSION_FILTER);
    const refusal = this.refusal();
    if (refusal) throw refusal;
    const { root } = entity;
    if (root.receiverCount >= LIMITS.receiversPerEntity) throw serverBusy();
    root.receiverCount++;
    link.onEnd.push((how) => {
      root.receiverCount--;
      this.onEnd(how);
    });
    link.onCredit = (change) => this.onCredit(change);
    link.onDrain = () => this.onDrain();
    entity.touch();
    if (!sessions) return link.open();

    const sessionId = sessionFilter!.value;
    if (typeof sessionId === 'string') return sessions.accept(sessionId, this);
    if (sessionId !== null)
      throw invalidArgument('The session filter must be a string, or null for any session.');
    const { networkClock } = this.services;
    const waitMs = Math.min(
      numberOf(link.properties.get('com.microsoft:timeout')) ?? Infinity,
      LONGEST_SESSION_WAIT,
    );
    this.wait = networkClock.at(networkClock.now() + waitMs, () =>
      link.close(
        new BrokerError('com.microsoft:timeout', `No session became available within ${waitMs} ms.`),
      ),
    );
    sessions.acceptNext(this);
  }

  /** The error for this receiver, if the entity's current settings do not allow it. */
  refusal(): BrokerError | undefined {
    const { entity, sessions, holdsDeadLetters, path } = this.store;
    const wantsSession = this.link.filter.has(SESSION_FILTER);
    if (!holdsDeadLetters && entity.kind === 'topic') {
      return notAllowed(`Cannot receive from the topic '${path}'. Receive from one of its subscriptions.`);
    }
    if (!holdsDeadLetters && entity.settings.forwardTo) {
      return notAllowed(`Cannot create a message receiver on '${path}', which has auto-forwarding enabled.`);
    }
    if (sessions && !wantsSession) {
      return notAllowed(
        `It is not possible for an entity that requires sessions to create a non-sessionful message receiver ('${path}').`,
      );
    }
    if (!sessions && wantsSession) {
      return notAllowed(
        `A sessionful message receiver cannot be created on '${path}', which does not require sessions.`,
      );
    }
    return entity.refusal('Receive');
  }

  granted(lock: SessionLock): void {
    this.sessionLock = lock;
    this.wait?.cancel();
    // The Go SDK sends the filter as a described value, and wants it back so. The others know only a plain string.
    const { descriptor } = this.link.filter.get(SESSION_FILTER)!;
    const id = amqp.string(lock.session.id);
    this.link.open({
      filter: { [SESSION_FILTER]: descriptor ? amqp.describedBy(descriptor, id) : id },
      properties: {
        'com.microsoft:locked-until-utc': amqp.long(BigInt(lock.until) * 10_000n + TICKS_AT_UNIX_EPOCH),
      },
    });
  }

  lost(error: BrokerError): void {
    this.link.close(error);
  }

  deliver(message: StoredMessage): void {
    const { lock } = message;
    this.services.namespace.meter.countMessage('receive', message.content.size);
    this.hasDeliveredSinceDrain = true;
    if (lock)
      this.link.send(encodeMessage(message), deliveryTagOf(lock.token), (state) =>
        this.onDisposition(lock, state),
      );
    else this.link.send(encodeMessage(message), NO_LOCK_TOKEN);
  }

  private get queue(): DeliveryQueue {
    return this.sessionLock?.session ?? this.store.queue;
  }

  private onCredit(change: number): void {
    const { queue, link, store } = this;
    if (change < 0) queue.withdrawCredit(this);
    else this.services.namespace.throttle.admit('receive', store.path);
    if (link.credit > 0) queue.addCredit(this, change < 0 ? link.credit : change);
    store.entity.touch();
    store.dispatch(queue);
  }

  /** A drain ends a receive, which is billed also if it got nothing. */
  private onDrain(): Promise<void> | undefined {
    if (!this.hasDeliveredSinceDrain) this.services.namespace.meter.count('receive');
    this.hasDeliveredSinceDrain = false;
    return this.services.slowAnswers.delayOf('drain', this.store.path);
  }

  private onDisposition(lock: MessageLock, state: Typed): Typed | Promise<Typed> {
    const { namespace, networkClock, slowAnswers } = this.services;
    this.link.onActivity?.();
    namespace.meter.count('settle');
    if (namespace.assumptions.releaseBeforeClose === 'lost' && codeOf(state) === CODES.released) {
      return new Promise((resolve) =>
        networkClock.at(networkClock.now() + RELEASE_MS, () => {
          if (this.link.state === 'open') resolve(this.settle(lock, state));
        }),
      );
    }
    const answer = this.settle(lock, state);
    return slowAnswers.delayOf('settle', this.store.path)?.then(() => answer) ?? answer;
  }

  private settle(lock: MessageLock, state: Typed): Typed {
    try {
      const settlement = settlementOf(outcomeIn(state));
      const transaction = this.transactions.of(state);
      this.services.namespace.throttle.admitLockOperation('settle', this.store.path);
      if (transaction) transaction.settle(this.store, lock, settlement);
      else this.store.settle(lock, settlement);
      return withTransactionOf(state, answerTo(settlement));
    } catch (error) {
      this.transactions.markRefused(state, BrokerError.from(error));
      return rejected(BrokerError.from(error));
    }
  }

  /** Message locks outlive their link. A session lock may too, if the connection was lost without a close. */
  private onEnd(how: LinkEnd): void {
    const { sessions } = this.store;
    this.wait?.cancel();
    sessions?.stopWaiting(this);
    this.queue.withdrawCredit(this);
    if (!this.sessionLock || this.store.entity.deleted) return;
    const { sessionOfLostConnection } = this.services.namespace.assumptions;
    if (how === 'closed' || (how === 'lost' && sessionOfLostConnection === 'released'))
      sessions!.release(this.sessionLock);
    if (how === 'detached') sessions!.revoke(this.sessionLock);
  }
}

/** The token in the byte order of a .NET Guid. */
function deliveryTagOf(token: string): Buffer {
  const tag = Buffer.from(token.replaceAll('-', ''), 'hex');
  tag.writeUInt32LE(tag.readUInt32BE(0), 0);
  tag.writeUInt16LE(tag.readUInt16BE(4), 4);
  tag.writeUInt16LE(tag.readUInt16BE(6), 6);
  return tag;
}

function settlementOf(state: Typed): Settlement {
  const fields = itemsOf(state);
  switch (codeOf(state)) {
    case CODES.accepted:
      return { outcome: 'complete' };
    case CODES.released:
      return { outcome: 'release' };
    case CODES.modified:
      return {
        outcome: flagOf(fields[1]) ? 'defer' : 'abandon',
        properties: checkProperties(mapOf(fields[2])),
      };
    case CODES.rejected: {
      const properties = mapOf(itemsOf(fields[0])[2]);
      const take = (name: string): string | undefined => {
        const text = textOf(properties.get(name));
        properties.delete(name);
        return text;
      };
      const cause = { reason: take('DeadLetterReason'), description: take('DeadLetterErrorDescription') };
      return { outcome: 'dead-letter', ...cause, properties: checkProperties(properties) };
    }
    default:
      throw invalidArgument('The delivery state is not an outcome that Service Bus knows.');
  }
}

/** The Java SDK wants its own kind of outcome back, and the JS SDK takes any error in it for a failure. */
function answerTo({ outcome }: Settlement): Typed {
  if (outcome === 'complete') return accepted();
  if (outcome === 'dead-letter') return rejected();
  if (outcome === 'release') return amqp.composite(CODES.released, []);
  return amqp.composite(CODES.modified, [undefined, amqp.boolean(outcome === 'defer'), undefined]);
}
