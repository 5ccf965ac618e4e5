import { Destination } from './entities/destination.js';
import type { Entity } from './entities/entity.js';
import type { Clock } from './environment.js';
import {
  BrokerError,
  entityNotFound,
  messageLockLost,
  notAllowed,
  quotaExceeded,
  sessionLockLost,
} from './errors.js';
import { LIMITS } from './limits.js';
import {
  partitionIn,
  sequenceNumberOf,
  type Content,
  type MessageLock,
  type Settlement,
} from './messages/message.js';
import type { SessionLock } from './messages/sessions.js';
import type { MessageStore } from './messages/store.js';

/** `check` throws if the work cannot be done, and changes nothing. After it, `apply` does not fail. */
interface Work {
  check(): void;
  apply(): void;
}

export const spansEntities = (first: Entity, second: Entity): BrokerError =>
  notAllowed(
    `Local transactions cannot span multiple top-level entities such as queue or topic. The entities are '${first.path}' and '${second.path}'.`,
  );

/** Work on one partition of one queue or topic. Nothing is applied before the commit, so a rollback undoes nothing. */
export class Transaction {
  /** Once any of its work has been refused, it can only be rolled back. */
  refusal: BrokerError | undefined;
  private readonly work: Work[] = [];
  private readonly locks = new Set<MessageLock>();
  private readonly cancelled = new Set<bigint>();
  /** The queue, or the topic and subscriptions, that it has work on. */
  private readonly involved = new Set<Entity>();
  private entity: Entity | undefined;
  private partition: number | undefined;
  private messageCount = 0;
  private deadline = Infinity;

  constructor(private readonly clock: Clock) {}

  /** Returns the sequence numbers that scheduled messages will have. */
  send(destination: Destination, contents: readonly Content[]): bigint[] {
    const keys = contents.map(({ fields }) => destination.keyOf(fields));
    // Only scheduled messages are numbered now. The rest are numbered at the commit, so a rollback leaves no gaps.
    const arrivals = contents.map(
      ({ fields }) => fields.scheduledEnqueueTimeUtc && destination.stamp(fields, 0),
    );
    this.enlistMessages(destination, keys, {
      check: () => destination.check(contents),
      apply: () => contents.forEach((content, index) => destination.accept(content, 0, arrivals[index])),
    });
    return arrivals.map((arrival) => (arrival ? sequenceNumberOf(arrival) : 0n));
  }

  /** The transaction ends at `via`. What `target` then refuses is a transfer dead letter of `via`. */
  transfer(via: Destination, contents: readonly Content[], target: string): void {
    const keys = contents.map(({ fields }) => fields.viaPartitionKey);
    this.enlistMessages(via, keys, {
      check: () => via.checkEnabled('Send'),
      apply: () => via.transfer(contents, target),
    });
  }

  cancelScheduled(destination: Destination, sequenceNumbers: readonly bigint[]): void {
    const numbers = sequenceNumbers.filter((number) => !this.cancelled.has(number));
    const work = {
      check: () => destination.checkScheduled(numbers),
      apply: () => destination.cancelScheduled(numbers),
    };
    this.enlist(destination, work, destination.settings.enablePartitioning ? numbers.map(partitionIn) : []);
    for (const number of numbers) this.cancelled.add(number);
  }

  setState(store: MessageStore, lock: SessionLock, state: Buffer | undefined): void {
    const { root } = store.entity;
    const isPartitioned = root instanceof Destination && root.settings.enablePartitioning;
    const work = {
      check() {
        if (lock.session.lock !== lock) throw sessionLockLost(lock.session.id);
        store.sessions!.checkState(state);
      },
      apply: () => store.sessions!.setState(lock.session, state),
    };
    this.enlist(store.entity, work, isPartitioned ? [root.partitionOf(lock.session.id)] : []);
  }

  /** The lock keeps running until the commit, and the commit fails if it has been lost. */
  settle(store: MessageStore, lock: MessageLock, settlement: Settlement): void {
    if (this.locks.has(lock)) throw messageLockLost();
    const work = {
      check: () => store.checkSettlement(lock, settlement),
      apply: () => store.settle(lock, settlement),
    };
    this.enlist(store.entity, work, [lock.message.arrival.partition]);
    this.locks.add(lock);
  }

  private enlist(entity: Entity, work: Work, partitions: readonly number[]): void {
    this.checkTime();
    const { root } = entity;
    if (this.entity && this.entity !== root) throw spansEntities(this.entity, root);
    const partition = this.partition ?? partitions.at(0);
    if (partitions.some((each) => each !== partition)) {
      throw notAllowed('Local transactions cannot span multiple entities or partitions.');
    }
    work.check();
    this.entity = root;
    this.involved.add(entity);
    this.partition = partition;
    this.deadline = Math.min(this.deadline, this.clock.now() + LIMITS.transactionMs);
    this.work.push(work);
  }

  commit(): void {
    this.checkTime();
    try {
      if (this.refusal) throw this.refusal;
      for (const { deleted, path } of this.involved) if (deleted) throw entityNotFound(path);
      for (const work of this.work) work.check();
    } catch (error) {
      const { message } = BrokerError.from(error);
      throw new BrokerError('amqp:transaction:rollback', `The transaction was rolled back. ${message}`);
    }
    for (const work of this.work) work.apply();
  }

  private enlistMessages(entity: Destination, keys: (string | undefined)[], work: Work): void {
    if (this.messageCount + keys.length > LIMITS.messagesPerTransaction) {
      throw quotaExceeded(
        `Cannot send more than ${LIMITS.messagesPerTransaction} messages in a single transaction.`,
      );
    }
    const partitions = (entity.settings.enablePartitioning ? keys : []).map((key) => {
      if (key !== undefined) return entity.partitionOf(key);
      throw notAllowed(
        `A message in a transaction needs a partition key for the partitioned entity '${entity.path}', or a via partition key if it only passes through.`,
      );
    });
    this.enlist(entity, work, partitions);
    this.messageCount += keys.length;
  }

  private checkTime(): void {
    if (this.clock.now() < this.deadline) return;
    throw new BrokerError('amqp:transaction:timeout', 'The transaction has timed out, and was rolled back.');
  }
}
