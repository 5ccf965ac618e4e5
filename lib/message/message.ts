import type { CorrelationRuleFilter, ServiceBusReceivedMessage, SqlRuleFilter } from '@azure/service-bus';

export type Pattern = string | number | object;

export type PropertyValue = string | number | boolean | Date | null;

/** The fields of a message beside its payload, under the SDK's names. */
export interface MessageOptions {
  /** Defaults to a UUID. */
  messageId?: string;
  /** Messages of one session are handled in order. */
  sessionId?: string;
  partitionKey?: string;
  correlationId?: string;
  /** Defaults to `application/json`, or `application/octet-stream` for bytes. */
  contentType?: string;
  /** Set it for receivers that are not Nest apps. Otherwise `pattern` sets it. */
  subject?: string;
  to?: string;
  replyTo?: string;
  replyToSessionId?: string;
  /** In milliseconds. */
  timeToLive?: number;
  scheduledEnqueueTimeUtc?: Date;
  applicationProperties?: Record<string, PropertyValue | undefined>;
}

export interface OutgoingMessage<Body = unknown> extends MessageOptions {
  pattern?: Pattern;
  body: Body;
}

/** A message that has been checked and encoded, and goes to the SDK as it is. */
export interface WireMessage extends MessageOptions {
  messageId: string;
  body: Buffer;
  /** @internal On a copy, the received AMQP value or sequence, still encoded. It is sent in place of `body`. */
  encodedBody?: Buffer;
  applicationProperties?: Record<string, PropertyValue>;
}

/** The SDK's message. Its `body` is not decoded, so it is a Buffer unless the sender used an AMQP value. */
export type ReceivedMessage = ServiceBusReceivedMessage;

/** Shapes what a sender or client puts on the wire. */
export interface MessageSerializer {
  serialize(message: OutgoingMessage): OutgoingMessage;
}

export interface IncomingPacket {
  pattern: Pattern | undefined;
  /** If `pattern` has no handler, the first of these that has one is used. Formats list inherited types here. */
  fallbackPatterns?: Pattern[];
  data: unknown;
}

/** Finds the pattern and the payload in a message of a foreign format. */
export interface MessageDeserializer {
  /** `body` is decoded as its content type says. If that is not possible, it is the bytes. */
  deserialize(message: ReceivedMessage, body: unknown): IncomingPacket | Promise<IncomingPacket>;
  /** The filter that lets a pattern's messages into a subscription. With it, an endpoint need not declare `rules`. */
  filterFor?(pattern: string): SqlRuleFilter | CorrelationRuleFilter;
}

/** The application properties of the wire format. */
export const Property = {
  timeout: 'nest-timeout',
  deadline: 'nest-deadline',
  streamTimeout: 'nest-stream-timeout',
  streamChecks: 'nest-stream-checks',
  requestTag: 'nest-request-tag',
  replyIndex: 'nest-reply-index',
  replyMore: 'nest-reply-more',
  replyEmpty: 'nest-reply-empty',
  replyError: 'nest-reply-error',
  lastError: 'nest-last-error',
  explainedDeliveries: 'nest-explained-deliveries',
  originalId: 'nest-original-id',
  attempt: 'nest-attempt',
  parked: 'nest-parked',
  parkedAt: 'nest-parked-at',
  parkedReason: 'nest-parked-reason',
  parkedDescription: 'nest-parked-description',
} as const;

export const PARKING_PROPERTIES: readonly string[] = [
  Property.parked,
  Property.parkedAt,
  Property.parkedReason,
  Property.parkedDescription,
];

/** What retries and parking note on a message. None of it applies to a new message that is made from that one. */
export const DELIVERY_PROPERTIES = [
  Property.attempt,
  Property.lastError,
  Property.explainedDeliveries,
  ...PARKING_PROPERTIES,
];

/** Returns the id that the first sender gave the message, even if this is a copy of it. */
export function originalIdOf(message: ReceivedMessage): string {
  const id = message.applicationProperties?.[Property.originalId] ?? message.messageId;
  return idToText(id);
}

/** Other languages may use numbers, UUIDs or bytes as ids. */
export function idToText(id: PropertyValue | Buffer | undefined): string {
  if (!Buffer.isBuffer(id)) return String(id ?? '');
  // The SDK gives a UUID, and a number too large for JavaScript, as bytes.
  if (id.length === 8 && id.readBigUInt64BE() > Number.MAX_SAFE_INTEGER) return String(id.readBigUInt64BE());
  return id.toString('hex').replace(/^(.{8})(.{4})(.{4})(.{4})(.{12})$/, '$1-$2-$3-$4-$5');
}
