/**
 * A parked message is a deferred message with a marker in its properties. One settlement sets both, so no crash can
 * leave a session half parked, and the session's state stays the app's own.
 */
import type { Settlement } from '../../connection/settlement.js';
import { keyOf } from '../../message/key.js';
import { MAX_HEADER_BYTES, headerSizeOf } from '../../message/limits.js';
import { PARKING_PROPERTIES, Property, type ReceivedMessage } from '../../message/message.js';

// The marker, the time and the names of all our properties take less than this.
const MARKER_BYTES = 200;
const MIN_TEXT_BYTES = 50;
const MAX_REASON_BYTES = 256;
const MAX_DESCRIPTION_BYTES = 2_048;

/** Why a message has failed for good, as its dead letter would have said. */
export interface ParkingCause {
  reason: string;
  description: string;
}

const NOT_RECORDED: ParkingCause = {
  reason: 'NotRecorded',
  description: 'The properties of the message leave no room for a cause. The log has it.',
};

const EXPIRED: ParkingCause = {
  reason: 'Expired',
  description: 'The message has outlived its time to live, so it can only be skipped.',
};

/** This stands in for the cause of a message that has none, and yet is the first that is parked. */
export const INTERRUPTED: ParkingCause = {
  reason: 'ResumeInterrupted',
  description:
    'A resume ended before it was done with this message. Resume the session again. If the message crashes the process, skip it by its sequence number.',
};

/** The marker holds the sequence number, so that it means nothing on a message that an app has copied from a parked one. */
export function isParked(message: ReceivedMessage): boolean {
  if (message.state !== 'deferred') return false;
  return message.applicationProperties?.[Property.parked] === keyOf(message) || !hasRoomForMarker(message);
}

/** Why a parked message cannot run. One that only waits behind another has no cause. */
export function causeOf(message: ReceivedMessage, now: number): ParkingCause | undefined {
  if (hasExpired(message, now)) return EXPIRED;
  if (!hasRoomForMarker(message)) return NOT_RECORDED;
  const { [Property.parkedReason]: reason, [Property.parkedDescription]: description } =
    message.applicationProperties ?? {};
  return reason ? { reason: String(reason), description: String(description ?? '') } : undefined;
}

export function hasExpired({ expiresAtUtc }: ReceivedMessage, now: number): boolean {
  return Number(expiresAtUtc) <= now;
}

/** The settlement that parks a message. Without a cause, the message only waits behind another. */
export function park(message: ReceivedMessage, now: number, cause?: ParkingCause): Settlement {
  // The broker would dead-letter a message whose properties grow too large. Such a one counts as parked once it is deferred.
  if (!hasRoomForMarker(message)) return { kind: 'defer' };
  const room = roomForText(message);
  // An empty reason also overwrites one that came with a copied message.
  const reason = cause ? cut(cause.reason || 'Error', Math.min(room, MAX_REASON_BYTES)) : '';
  const descriptionRoom = Math.min(room - Buffer.byteLength(reason), MAX_DESCRIPTION_BYTES);
  return {
    kind: 'defer',
    properties: {
      [Property.parked]: keyOf(message),
      [Property.parkedAt]: new Date(now).toISOString(),
      [Property.parkedReason]: reason,
      [Property.parkedDescription]: cut(cause?.description ?? '', descriptionRoom),
    },
  };
}

/** Turns a parked message into one that the app itself has deferred. */
export const UNPARK: Settlement = { kind: 'defer', properties: { [Property.parked]: '' } };

function hasRoomForMarker(message: ReceivedMessage): boolean {
  return roomForText(message) >= MIN_TEXT_BYTES;
}

/** This counts only what the sender has set, so it is the same whether the message was received or peeked. */
function roomForText(message: ReceivedMessage): number {
  const { messageId, correlationId, contentType, partitionKey, sessionId, subject } = message;
  const { replyTo, replyToSessionId, to, applicationProperties = {} } = message;
  const others = Object.entries(applicationProperties).filter(([name]) => !PARKING_PROPERTIES.includes(name));
  const usedBytes = headerSizeOf({
    ...{ contentType, partitionKey, sessionId, subject, replyTo, replyToSessionId, to },
    messageId: String(messageId),
    correlationId: String(correlationId ?? ''),
    body: Buffer.alloc(0),
    applicationProperties: Object.fromEntries(others),
  });
  return MAX_HEADER_BYTES - MARKER_BYTES - usedBytes;
}

function cut(text: string, maxBytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(maxBytes)).read);
}
