import Long from 'long';
import type { EntityKind } from './broker/entities/settings.js';
import type { MessageEventType } from './broker/environment.js';
import {
  lockedUntil,
  type MessageFields,
  type MessageState,
  type StoredMessage,
} from './broker/messages/message.js';

export interface MessageSnapshot extends MessageFields {
  readonly body: Buffer;
  readonly applicationProperties: Record<string, string | number | bigint | boolean | Date | null>;
  readonly sequenceNumber: Long;
  readonly state: MessageState;
  /** The number of earlier deliveries. As in the JavaScript SDK, it is 0 on the first. */
  readonly deliveryCount: number;
  readonly enqueuedTimeUtc: Date;
  readonly lockedUntilUtc?: Date;
  readonly deadLetterReason?: string;
  readonly deadLetterErrorDescription?: string;
}

export interface MessageEvent {
  readonly type: MessageEventType;
  /** The path of the entity. For `dead-lettered`, it is the entity that the message left. */
  readonly path: string;
  readonly message: MessageSnapshot;
}

/** The number of messages in each state. Every message is counted exactly once. */
export interface MessageCounts {
  readonly active: number;
  readonly locked: number;
  readonly scheduled: number;
  readonly deferred: number;
  readonly deadLetter: number;
  readonly transferDeadLetter: number;
}

export interface EntityInfo {
  readonly kind: EntityKind;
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
    lockedUntilUtc: lock && new Date(lockedUntil(lock)),
    deadLetterReason: applicationProperties.DeadLetterReason?.toString(),
    deadLetterErrorDescription: applicationProperties.DeadLetterErrorDescription?.toString(),
  };
}
