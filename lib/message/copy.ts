import { createHash } from 'node:crypto';
import type { ServiceBusMessage } from '@azure/service-bus';
import { bytesOf } from './decode.js';
import { Property, originalIdOf } from './message.js';
import type { ReceivedMessage } from './message.js';

/**
 * A received message, ready to be sent again with the same bytes and no time-to-live.
 * Duplicate detection would drop it under its old id. The new one depends only on where and when
 * the message was stored, so that a repeat of this very copy is still dropped.
 */
export function copyOf(message: ReceivedMessage, sourcePath: string): ServiceBusMessage {
  const place = [sourcePath.toLowerCase(), message.sequenceNumber?.toString(), message.enqueuedTimeUtc];
  const properties = { ...message.applicationProperties, [Property.originalId]: originalIdOf(message) };
  for (const stale of ['DeadLetterReason', 'DeadLetterErrorDescription', Property.attempt]) {
    Reflect.deleteProperty(properties, stale);
  }
  const { contentType, correlationId, partitionKey, replyTo, replyToSessionId, sessionId, subject, to } =
    message;
  return {
    ...{ contentType, correlationId, partitionKey, replyTo, replyToSessionId, sessionId, subject, to },
    // The SDK takes the body's AMQP type from here.
    ...{ _rawAmqpMessage: message._rawAmqpMessage },
    messageId: createHash('sha256').update(JSON.stringify(place)).digest('hex'),
    body: bytesOf(message) ?? message.body,
    applicationProperties: properties,
  };
}
