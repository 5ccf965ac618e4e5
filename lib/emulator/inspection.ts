import Long from 'long';
import type { Entity } from './broker/entity.js';
import type { MessageEventType } from './broker/environment.js';
import type { MessageFields, MessageState, StoredMessage } from './broker/message.js';

export interface MessageSnapshot extends MessageFields {
  readonly body: Buffer;
  readonly applicationProperties: Record<string, string | number | bigint | boolean | Date | null>;
  readonly sequenceNumber: Long;
  readonly state: MessageState;
  /** As the JS SDK counts: 0 on the first delivery. */
  readonly deliveryCount: number;
  readonly enqueuedTimeUtc: Date;
  readonly lockedUntilUtc?: Date;
  readonly deadLetterReason?: string;
  readonly deadLetterErrorDescription?: string;
}

export interface MessageEvent {
  readonly type: MessageEventType;
  /** For `dead-lettered`, the entity that the message left. */
  readonly path: string;
  readonly message: MessageSnapshot;
}

/** Each message is in exactly one of these. */
export interface MessageCounts {
  readonly active: number;
  readonly locked: number;
  readonly scheduled: number;
  readonly deferred: number;
  readonly deadLetter: number;
  readonly transferDeadLetter: number;
}

export interface EntityInfo {
  readonly kind: Entity['kind'];
  readonly path: string;
}

export interface LinkInfo {
  readonly connectionId: number;
  readonly path: string;
  /** The client's role. */
  readonly role: 'sender' | 'receiver';
  readonly sessionId?: string;
}

export function snapshotOf(message: StoredMessage): MessageSnapshot {
  const { content, lock, timeToLive } = message;
  const applicationProperties = Object.fromEntries(
    Array.from(content.applicationProperties(), ([name, value]) => [
      name,
      typeof value === 'bigint' && Number.isSafeInteger(Number(value)) ? Number(value) : value,
    ]),
  );
  return {
    ...content.fields,
    body: content.body(),
    applicationProperties,
    timeToLive: timeToLive === Infinity ? undefined : timeToLive,
    sequenceNumber: Long.fromString(String(message.sequenceNumber)),
    state: message.state,
    deliveryCount: message.deliveryCount,
    enqueuedTimeUtc: new Date(message.arrival.enqueuedAt),
    lockedUntilUtc: lock && new Date(lock.session?.until ?? lock.until),
    deadLetterReason: applicationProperties.DeadLetterReason?.toString(),
    deadLetterErrorDescription: applicationProperties.DeadLetterErrorDescription?.toString(),
  };
}
