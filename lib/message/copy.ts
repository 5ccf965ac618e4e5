import { createHash } from 'node:crypto';
import { UNREADABLE_BODY, rawMessageOf } from './amqp/raw-message.js';
import { toAmqp } from './amqp/writer.js';
import { bytesOf } from './decode.js';
import { MAX_HEADER_BYTES, headerSizeOf } from './limits.js';
import {
  DELIVERY_PROPERTIES,
  Property,
  originalIdOf,
  type ReceivedMessage,
  type WireMessage,
} from './message.js';

export const STALE_PROPERTIES: string[] = [
  'DeadLetterReason',
  'DeadLetterErrorDescription',
  ...DELIVERY_PROPERTIES,
];

const COMPACT_ID_BYTES = 12;

/**
 * Copies a received message for sending, with the same bytes and no time to live. The copy needs a new id, or
 * duplicate detection would drop it. That id depends only on where and when the message was stored, so that
 * duplicate detection still drops a second send of the same copy.
 */
export function copyOf(message: ReceivedMessage, sourcePath: string): WireMessage {
  const place = [sourcePath.toLowerCase(), message.sequenceNumber?.toString(), message.enqueuedTimeUtc];
  const raw = rawMessageOf(message);
  const properties = (raw?.properties ?? Object.entries(message.applicationProperties ?? {})).filter(
    ([name]) => !STALE_PROPERTIES.includes(name),
  );
  const { contentType, correlationId, partitionKey, replyTo, replyToSessionId, sessionId, subject, to } =
    message;
  const copy = {
    ...{ contentType, correlationId, partitionKey, replyTo, replyToSessionId, sessionId, subject, to },
    // The SDK takes the body's AMQP type from here.
    _rawAmqpMessage: message._rawAmqpMessage,
    messageId: createHash('sha256').update(JSON.stringify(place)).digest('hex'),
    body: bytesOf(message) ?? (message.body === UNREADABLE_BODY ? raw?.encodedBody : message.body),
    ...(raw?.encodedBody && { encodedBody: raw.encodedBody }),
    applicationProperties: {
      ...Object.fromEntries(properties),
      [Property.originalId]: originalIdOf(message),
    },
  };
  return copy as WireMessage;
}

/**
 * Shrinks a copy that the property with its original id has taken over a size limit. That property is left out.
 * The original id cannot be used as the copy's id instead, because duplicate detection would silently drop the copy.
 */
export function compactCopyOf(copy: WireMessage): WireMessage {
  const { [Property.originalId]: _, ...properties } = copy.applicationProperties ?? {};
  return {
    ...copy,
    messageId: Buffer.from(copy.messageId, 'hex').toString('base64url', 0, COMPACT_ID_BYTES),
    applicationProperties: Object.keys(properties).length > 0 ? properties : undefined,
  };
}

/** Check this before sending. The broker reports an oversized header like a full entity, and refuses the whole batch. */
export function fitsHeader(copy: WireMessage): boolean {
  const estimate = headerSizeOf(copy);
  if (estimate <= MAX_HEADER_BYTES) return true;
  const withoutBody = { ...copy, encodedBody: Buffer.alloc(0) };
  return toAmqp(withoutBody, estimate).length <= MAX_HEADER_BYTES;
}
