import { createHash } from 'node:crypto';
import type { Timer } from '../environment.js';
import { BrokerError, notAllowed, quotaExceeded, tooLarge } from '../errors.js';
import { KB, LIMITS, MB } from '../limits.js';
import {
  sequenceNumberOf,
  type Arrival,
  type Content,
  type MessageFields,
  type StoredMessage,
} from '../messages/message.js';
import { DuplicateHistory } from './duplicate-history.js';
import { Entity } from './entity.js';

/** This is high enough for sequence numbers to exceed 2^53, as they do on Azure. */
const FIRST_PARTITION = 51;

interface ScheduledMessage {
  message: StoredMessage;
  dueAt: number;
  arrive: () => void;
}

/** An entity that can be sent to. It numbers messages, drops duplicates and holds scheduled messages back. */
export abstract class Destination extends Entity {
  private history = new DuplicateHistory(this.namespace.clock);
  private readonly scheduled = new Map<bigint, { timer: Timer } & ScheduledMessage>();
  private lastPosition = 0;

  get maxMessageBytes(): number {
    return this.settings.maxMessageSizeInKilobytes * KB;
  }

  /** A partitioned entity has its size once per partition. */
  get capacityInMegabytes(): number {
    const { enablePartitioning, maxSizeInMegabytes } = this.settings;
    const isMultiplied = enablePartitioning && this.namespace.tier !== 'Premium';
    return maxSizeInMegabytes * (isMultiplied ? LIMITS.partitions : 1);
  }

  /** The numbers that its partitions have in the top bits of a sequence number. None if it is not partitioned. */
  get partitions(): number[] {
    const length = this.settings.enablePartitioning ? this.partitionCount : 0;
    return Array.from({ length }, (_, index) => FIRST_PARTITION + index);
  }

  private get partitionCount(): number {
    return this.namespace.partitions ?? LIMITS.partitions;
  }

  /** The throttling credits that one message costs. */
  get cost(): number {
    return 1;
  }

  /** Takes all of the messages or none, and returns their sequence numbers. */
  send(contents: readonly Content[], hops = 0): bigint[] {
    this.check(contents);
    return contents.map((content) => this.accept(content, hops));
  }

  /** Implements send-via. A message that cannot reach `target` goes to this entity's transfer dead-letter queue. */
  transfer(contents: readonly Content[], target: string): void {
    this.checkEnabled('Send');
    this.touch();
    for (const content of contents) {
      const message = this.toStored(content, this.stamp(content.fields, 0));
      const failure = this.namespace.forward(target, content, 1);
      if (failure) this.deadLetter(message, failure, this.transferDeadLetters);
      else this.namespace.observer.accepted?.(target, () => message);
    }
  }

  /** Throws what `send` would throw, and changes nothing. */
  check(contents: readonly Content[]): void {
    this.checkEnabled('Send');
    if (contents.length > LIMITS.messagesPerBatch) {
      throw quotaExceeded(`A batch may hold at most ${LIMITS.messagesPerBatch} messages.`);
    }
    let size = this.sizeInBytes;
    for (const content of contents) {
      this.checkMessage(content);
      size += content.size;
    }
    if (size > this.capacityInMegabytes * MB) {
      throw quotaExceeded(
        `The maximum entity size has been reached or exceeded for '${this.path}'. Size of entity in bytes: ${this.sizeInBytes}, Max entity size in bytes: ${this.capacityInMegabytes * MB}.`,
      );
    }
    if (this.settings.enablePartitioning && new Set(contents.map((c) => this.keyOf(c.fields))).size > 1) {
      throw notAllowed(
        'Batching messages with distinct SessionId, PartitionKey, or MessageId is not supported for an entity with partitioning enabled.',
      );
    }
  }

  /** Takes a message that has passed `check`. A duplicate is dropped silently, and gets the sequence number 0. */
  accept(content: Content, hops = 0, reserved?: Arrival): bigint {
    const { clock } = this.namespace;
    const { fields } = content;
    this.touch();
    if (this.isDuplicate(fields)) return 0n;
    const dueAt = fields.scheduledEnqueueTimeUtc?.getTime() ?? 0;
    // A transaction reports the sequence number of a scheduled message before it commits, so that number is kept.
    const arrival = reserved && dueAt > clock.now() ? reserved : this.stamp(fields, hops);
    const sequenceNumber = sequenceNumberOf(arrival);
    if (hops === 0) this.namespace.observer.accepted?.(this.path, () => this.toStored(content, arrival));
    if (dueAt <= clock.now()) {
      this.put(content, arrival);
      return sequenceNumber;
    }
    const arrive = (): void => {
      this.unschedule(sequenceNumber);
      this.touch();
      this.put(message.content, this.stamp(fields, hops));
    };
    const message = this.toStored(content, arrival);
    message.state = 'scheduled';
    this.scheduled.set(sequenceNumber, { message, dueAt, arrive, timer: clock.at(dueAt, arrive) });
    this.messages.add(message);
    return sequenceNumber;
  }

  hastenScheduled(ms: number): void {
    const { clock } = this.namespace;
    for (const entry of this.scheduled.values()) {
      entry.timer.cancel();
      entry.dueAt -= ms;
      entry.timer = clock.at(entry.dueAt, entry.arrive);
      // With its old schedule, the message would wait again in any entity that it is forwarded to.
      const scheduledEnqueueTimeUtc = new Date(Math.max(entry.dueAt, clock.now()));
      entry.message.content = entry.message.content.with({ system: { scheduledEnqueueTimeUtc } });
    }
  }

  checkScheduled(sequenceNumbers: readonly bigint[]): void {
    const unknown = sequenceNumbers.find((number) => !this.scheduled.has(number));
    if (unknown !== undefined) {
      throw new BrokerError('com.microsoft:message-not-found', `No message ${unknown} is scheduled.`);
    }
  }

  cancelScheduled(sequenceNumbers: readonly bigint[]): void {
    this.checkScheduled(sequenceNumbers);
    for (const number of new Set(sequenceNumbers)) this.unschedule(number);
  }

  override purge(): void {
    this.cancelScheduled([...this.scheduled.keys()]);
    this.history = new DuplicateHistory(this.namespace.clock);
    super.purge();
  }

  override close(): void {
    super.close();
    for (const { timer } of this.scheduled.values()) timer.cancel();
  }

  private unschedule(sequenceNumber: bigint): void {
    const { message, timer } = this.scheduled.get(sequenceNumber)!;
    timer.cancel();
    this.scheduled.delete(sequenceNumber);
    this.messages.remove(message);
  }

  private checkMessage({ fields, size, headerSize }: Content): void {
    if (size > this.maxMessageBytes) throw tooLarge(size, this.maxMessageBytes);
    if (headerSize > LIMITS.headerBytes) {
      throw quotaExceeded(
        `The properties of the message take ${headerSize} bytes, more than the ${LIMITS.headerBytes} allowed.`,
      );
    }
    for (const name of ['messageId', 'sessionId', 'replyToSessionId', 'partitionKey'] as const) {
      if ((fields[name]?.length ?? 0) > LIMITS.idLength) {
        throw new BrokerError(
          'com.microsoft:argument-out-of-range',
          `The ${name} of a message may have at most ${LIMITS.idLength} characters.`,
        );
      }
    }
    const { sessionId, partitionKey } = fields;
    if (this.settings.requiresSession && sessionId === undefined) {
      throw notAllowed(
        `The SessionId was not set on a message, and it cannot be sent to the entity '${this.path}', which requires sessions.`,
      );
    }
    if (this.settings.enablePartitioning && sessionId && partitionKey && sessionId !== partitionKey) {
      throw notAllowed('The SessionId and the PartitionKey of a message must be equal if both are set.');
    }
  }

  private isDuplicate(fields: MessageFields): boolean {
    const { requiresDuplicateDetection, enablePartitioning } = this.settings;
    if (!requiresDuplicateDetection) return false;
    const key = enablePartitioning
      ? JSON.stringify([fields.messageId, this.keyOf(fields)])
      : fields.messageId;
    return !this.history.record(key, this.settings.duplicateDetectionHistoryTimeWindow);
  }

  stamp(fields: MessageFields, hops: number): Arrival {
    const position = ++this.lastPosition;
    const partition = this.settings.enablePartitioning ? this.partitionOf(this.keyOf(fields)) : 0;
    return { position, partition, hops, enqueuedAt: this.namespace.clock.now() };
  }

  /** Messages without a key are spread over the partitions round-robin. */
  partitionOf(key: string | undefined): number {
    const spread = key === undefined ? this.lastPosition : createHash('sha256').update(key).digest()[0];
    return FIRST_PARTITION + (spread % this.partitionCount);
  }

  /** The key that selects the message's partition. */
  keyOf({ sessionId, partitionKey, messageId }: MessageFields): string | undefined {
    return sessionId ?? partitionKey ?? (this.settings.requiresDuplicateDetection ? messageId : undefined);
  }
}

export class Queue extends Destination {
  readonly kind = 'queue';
}
