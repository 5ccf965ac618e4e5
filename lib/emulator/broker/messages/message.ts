import type { FilterValue } from '../../filters/rule.js';
import type { Timer } from '../environment.js';
import type { SessionLock } from './sessions.js';

/** What a sender sets and the broker acts on. */
export interface MessageFields {
  readonly messageId: string;
  readonly correlationId?: string;
  readonly to?: string;
  readonly replyTo?: string;
  readonly subject?: string;
  readonly sessionId?: string;
  readonly replyToSessionId?: string;
  readonly contentType?: string;
  readonly partitionKey?: string;
  /** Picks the partition of an entity that the message only passes through. */
  readonly viaPartitionKey?: string;
  readonly timeToLive?: number;
  readonly scheduledEnqueueTimeUtc?: Date;
  /** The entity that a forwarded dead letter came from, or `FilteringEngine`. */
  readonly deadLetterSource?: string;
}

/** The values are `FilterValue`s, or typed values from the protocol layer that created the content. */
export type PropertyChanges = ReadonlyMap<string, unknown>;

export interface ContentChanges {
  readonly system?: Partial<MessageFields>;
  readonly set?: PropertyChanges;
  readonly removed?: ReadonlySet<string>;
}

/** A message as it was sent. Immutable, so that the subscriptions of a topic can share it. */
export interface Content {
  readonly fields: MessageFields;
  readonly size: number;
  /** The size of everything but the body. */
  readonly headerSize: number;
  applicationProperties(): ReadonlyMap<string, FilterValue>;
  /** The name of an application property that holds bytes, if there is one. */
  findBinaryProperty(): string | undefined;
  body(): Buffer;
  with(changes: ContentChanges): Content;
}

export type MessageState = 'active' | 'deferred' | 'scheduled';

export interface MessageLock {
  readonly token: string;
  readonly message: StoredMessage;
  /** Set if the lock lasts as long as that of a session. */
  readonly session?: SessionLock;
  until: number;
  timer?: Timer;
}

export const lockedUntil = ({ session, until }: MessageLock): number => session?.until ?? until;

/** What an entity stamps on a message that it takes in. */
export interface Arrival {
  /** Counts the entity's messages from 1. */
  readonly position: number;
  /** 0 unless the entity is partitioned. */
  readonly partition: number;
  readonly enqueuedAt: number;
  /** How often the message has been forwarded. */
  readonly hops: number;
  /** In a subscription, the number that the message had in its topic. */
  readonly enqueuedSequenceNumber?: bigint;
}

const POSITION_BITS = 48;

export const sequenceNumberOf = ({ partition, position }: Arrival): bigint =>
  (BigInt(partition) << BigInt(POSITION_BITS)) | BigInt(position);

export const positionOf = (sequenceNumber: bigint): number =>
  Number(BigInt.asUintN(POSITION_BITS, sequenceNumber));

export const partitionIn = (sequenceNumber: bigint): number =>
  Number(sequenceNumber >> BigInt(POSITION_BITS));

/** A message in one queue, subscription or dead-letter queue. */
export class StoredMessage {
  readonly position: number;
  state: MessageState = 'active';
  deliveryCount = 0;
  lock: MessageLock | undefined = undefined;
  removed = false;
  heapIndex = -1;

  constructor(
    public content: Content,
    readonly arrival: Arrival,
    /** In milliseconds, capped by the settings of its entities. It may be infinite. */
    readonly timeToLive: number,
  ) {
    this.position = arrival.position;
  }

  get sequenceNumber(): bigint {
    return sequenceNumberOf(this.arrival);
  }

  get expiresAt(): number {
    return this.arrival.enqueuedAt + this.timeToLive;
  }
}

export interface DeadLetterCause {
  readonly reason?: string;
  readonly description?: string;
}

export type Settlement =
  | { readonly outcome: 'complete' | 'release'; readonly properties?: undefined }
  | { readonly outcome: 'abandon' | 'defer'; readonly properties?: PropertyChanges }
  | ({ readonly outcome: 'dead-letter'; readonly properties?: PropertyChanges } & DeadLetterCause);
