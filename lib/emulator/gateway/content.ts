import { randomUUID } from 'node:crypto';
import { padded } from '../amqp/link.js';
import { CODES } from '../amqp/protocol.js';
import { Sections } from '../amqp/sections.js';
import { amqp, createWriter, encode, malformed, type Field, type Typed } from '../amqp/types.js';
import {
  MAX_UINT,
  isBinary,
  itemsOf,
  mapOf,
  numberOf,
  textOf,
  timeOf,
  toFilterValue,
  toTyped,
} from '../amqp/values.js';
import { notAllowed, quotaExceeded } from '../broker/errors.js';
import { END_OF_TIME, LIMITS } from '../broker/limits.js';
import { lockedUntil } from '../broker/messages/message.js';
import type { Content, ContentChanges, MessageFields, StoredMessage } from '../broker/messages/message.js';
import type { FilterValue } from '../filters/rule.js';

/** Where the fields are in the properties section. */
const PROPERTIES = {
  messageId: 0,
  to: 2,
  subject: 3,
  replyTo: 4,
  correlationId: 5,
  contentType: 6,
  sessionId: 10,
  replyToSessionId: 12,
} as const;
const ABSOLUTE_EXPIRY_TIME = 8;
const CREATION_TIME = 9;
const PROPERTY_COUNT = 13;

const STATES = { deferred: 1, scheduled: 2 };

/** Annotations that only the broker may set. A received message that is sent again brings them along. */
const BROKER_ANNOTATIONS = new Set([
  'x-opt-sequence-number',
  'x-opt-enqueue-sequence-number',
  'x-opt-enqueued-time',
  'x-opt-locked-until',
  'x-opt-message-state',
  'x-opt-deadletter-source',
  'x-opt-lock-token',
  'x-opt-partition-key',
  'x-opt-scheduled-enqueue-time',
]);

/** A message in its AMQP encoding. The body and the types of all properties go out as they came in. */
export class AmqpContent implements Content {
  private constructor(
    readonly fields: MessageFields,
    private readonly sections: Sections,
  ) {}

  static parse(bytes: Buffer): Content {
    const sections = Sections.of(bytes);
    const properties = itemsOf(sections.decode('properties'));
    const annotations = mapOf(sections.decode('messageAnnotations'));
    const dueAt = timeOf(annotations.get('x-opt-scheduled-enqueue-time'));
    const header = itemsOf(sections.decode('header'));
    // Whatever cannot be decoded must fail now, not when it is delivered.
    sections.decode('deliveryAnnotations');
    checkProperties(mapOf(sections.decode('applicationProperties')));

    const fields: MessageFields = {
      messageId: textOf(properties[PROPERTIES.messageId]) || newMessageId(),
      to: textOf(properties[PROPERTIES.to]),
      subject: textOf(properties[PROPERTIES.subject]),
      replyTo: textOf(properties[PROPERTIES.replyTo]),
      correlationId: textOf(properties[PROPERTIES.correlationId]),
      contentType: textOf(properties[PROPERTIES.contentType]),
      sessionId: textOf(properties[PROPERTIES.sessionId]),
      replyToSessionId: textOf(properties[PROPERTIES.replyToSessionId]),
      partitionKey: textOf(annotations.get('x-opt-partition-key')),
      viaPartitionKey: textOf(annotations.get('x-opt-via-partition-key')),
      timeToLive: timeToLiveOf(numberOf(header[2]), properties),
      scheduledEnqueueTimeUtc: dueAt === undefined ? undefined : new Date(dueAt),
    };
    return new AmqpContent(fields, sections);
  }

  get size(): number {
    return this.sections.size;
  }

  get headerSize(): number {
    return this.sections.headSize;
  }

  applicationProperties(): Map<string, FilterValue> {
    const properties = mapOf(this.sections.decode('applicationProperties'));
    return new Map(Array.from(properties, ([name, value]) => [name, toFilterValue(value)]));
  }

  findBinaryProperty(): string | undefined {
    const properties = [...mapOf(this.sections.decode('applicationProperties'))];
    return properties.find(([, value]) => isBinary(value))?.[0];
  }

  /** A value or sequence body that is neither text nor bytes stays in its AMQP encoding. */
  body(): Buffer {
    const parts = this.sections.bodyParts();
    return Buffer.concat(parts.length > 0 ? parts : [this.sections.rest]);
  }

  with({ system = {}, set = new Map(), removed = new Set() }: ContentChanges): AmqpContent {
    const replaced: Parameters<Sections['with']>[0] = {};
    const changed = (Object.keys(PROPERTIES) as (keyof typeof PROPERTIES)[]).filter((name) => name in system);
    if (changed.length > 0) {
      const properties = padded(this.sections.decode('properties'), PROPERTY_COUNT);
      for (const name of changed) {
        properties[PROPERTIES[name]] = (name === 'contentType' ? amqp.symbol : amqp.string)(system[name]);
      }
      replaced.properties = encode(amqp.composite(CODES.properties, properties));
    }
    if (set.size > 0 || removed.size > 0) {
      const properties = mapOf(this.sections.decode('applicationProperties'));
      for (const name of removed) properties.delete(name);
      for (const [name, value] of set) properties.set(name, toTyped(value as FilterValue | Typed));
      const pairs = [...properties].flatMap(([name, value]) => [amqp.string(name), value]);
      replaced.applicationProperties = encode(
        amqp.described(CODES['application-properties'], amqp.pairs(pairs)),
      );
    }
    return new AmqpContent({ ...this.fields, ...system }, this.sections.with(replaced));
  }

  /** The message as a receiver gets it. */
  encode(message: StoredMessage, { withLock = true, withBody = true } = {}): Buffer {
    const { sections } = this;
    const lock = withLock ? message.lock : undefined;
    const { timeToLive, arrival } = message;
    const expires = timeToLive !== Infinity;
    const writer = createWriter(this.size + 512);

    const [durable, priority] = itemsOf(sections.decode('header'));
    writer.write(
      amqp.composite(CODES.header, [
        durable,
        priority,
        expires ? amqp.uint(Math.min(Math.round(timeToLive), MAX_UINT)) : undefined,
        undefined,
        amqp.uint(message.deliveryCount),
      ]),
    );

    const deliveryAnnotations = annotationsOfSender(sections.decode('deliveryAnnotations'));
    if (lock) deliveryAnnotations.push(amqp.symbol('x-opt-lock-token'), amqp.uuid(lock.token));
    writer.write(amqp.described(CODES['delivery-annotations'], amqp.pairs(deliveryAnnotations)));

    const annotations = annotationsOfSender(sections.decode('messageAnnotations'));
    const annotate = (name: string, value: Field | false): void => {
      if (value) annotations.push(amqp.symbol(name), value);
    };
    const { partitionKey, scheduledEnqueueTimeUtc: dueAt, deadLetterSource } = this.fields;
    const { enqueuedSequenceNumber } = arrival;

    annotate('x-opt-enqueued-time', amqp.timestamp(arrival.enqueuedAt));
    annotate('x-opt-sequence-number', amqp.long(message.sequenceNumber));
    annotate(
      'x-opt-enqueue-sequence-number',
      enqueuedSequenceNumber !== undefined && amqp.long(enqueuedSequenceNumber),
    );
    annotate('x-opt-message-state', message.state !== 'active' && amqp.int(STATES[message.state]));
    annotate('x-opt-locked-until', lock && amqp.timestamp(lockedUntil(lock)));
    annotate('x-opt-partition-key', partitionKey !== undefined && amqp.string(partitionKey));
    annotate('x-opt-scheduled-enqueue-time', dueAt && amqp.timestamp(dueAt.getTime()));
    annotate('x-opt-deadletter-source', deadLetterSource !== undefined && amqp.string(deadLetterSource));
    writer.write(amqp.described(CODES['message-annotations'], amqp.pairs(annotations)));

    const properties = padded(sections.decode('properties'), PROPERTY_COUNT);
    if (!textOf(properties[PROPERTIES.messageId]))
      properties[PROPERTIES.messageId] = amqp.string(this.fields.messageId);
    // The JS SDK takes the time to live from these two, so they must show the entity's ceiling.
    if (expires) {
      properties[CREATION_TIME] = amqp.timestamp(arrival.enqueuedAt);
      properties[ABSOLUTE_EXPIRY_TIME] = amqp.timestamp(Math.min(Math.round(message.expiresAt), END_OF_TIME));
    }
    writer.write(amqp.composite(CODES.properties, properties));

    writer.write_bytes(sections.encoded('applicationProperties'));
    if (withBody) writer.write_bytes(sections.rest);
    return writer.toBuffer();
  }
}

export const encodeMessage = (
  message: StoredMessage,
  options?: Parameters<AmqpContent['encode']>[1],
): Buffer => (message.content as AmqpContent).encode(message, options);

export function checkProperties(properties: Map<string, Typed>): Map<string, Typed> {
  for (const [name, property] of properties) {
    const { value } = property;
    // A rule may make a date the time of a schedule.
    if (value instanceof Date) timeOf(property);
    if (Array.isArray(value)) {
      throw notAllowed(
        `The application property '${name}' is a list or a map, which Service Bus does not support.`,
      );
    }
    const size = typeof value === 'string' || Buffer.isBuffer(value) ? Buffer.byteLength(value) : 0;
    if (size > LIMITS.propertyBytes) {
      throw quotaExceeded(
        `The application property '${name}' has ${size} bytes; the limit is ${LIMITS.propertyBytes}.`,
      );
    }
  }
  return properties;
}

/** The header cannot hold more than 49 days. Clients put a longer time in the properties. */
function timeToLiveOf(ttl: number | undefined, properties: Typed[]): number | undefined {
  if (ttl !== undefined && ttl < 0) throw malformed('the time to live is negative');
  if (ttl !== MAX_UINT) return ttl;
  return Math.max(ttl, lifetimeIn(properties) ?? 0);
}

/** The time to live that the properties of a message state, apart from its header. */
export function lifetimeIn(properties: Typed[]): number | undefined {
  const [created, expires] = [timeOf(properties[CREATION_TIME]), timeOf(properties[ABSOLUTE_EXPIRY_TIME])];
  return created === undefined || expires === undefined ? undefined : expires - created;
}

const newMessageId = (): string => randomUUID().replaceAll('-', '');

function annotationsOfSender(section: Field): Typed[] {
  const items = itemsOf(section);
  const isKept = (index: number): boolean =>
    (index | 1) < items.length && !BROKER_ANNOTATIONS.has(items[index & ~1].value as string);
  return items.filter((_, index) => isKept(index));
}
