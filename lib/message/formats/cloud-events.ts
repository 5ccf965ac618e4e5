import { randomUUID } from 'node:crypto';
import { isAnyArrayBuffer } from 'node:util/types';
import type { SqlRuleFilter } from '@azure/service-bus';
import { z } from 'zod';
import { validate } from '../../common/validate.js';
import { BYTES_TYPE, JSON_TYPE } from '../content-type.js';
import { decodeBytes } from '../decode.js';
import { encodeBody } from '../encode.js';
import type { IncomingPacket, MessageDeserializer, OutgoingMessage, ReceivedMessage } from '../message.js';
import { envelopeIn, envelopeOptions, notA, sqlText, textProperty, typeOf } from './format.js';
import type { Envelope, EnvelopeOptions, MessageFormat } from './format.js';

const WHAT = 'a CloudEvent';
// The AMQP binding allows both separators. The first is the one that JMS can use.
const TYPE_PROPERTIES = ['cloudEvents_type', 'cloudEvents:type'];
const ATTRIBUTE_PREFIX = /^cloudEvents[_:]/;
const STRUCTURED = /^application\/cloudevents/i;

const optionsSchema = envelopeOptions.extend({ source: z.string().min(1).optional() });

export interface CloudEventsOptions extends EnvelopeOptions {
  /** The `source` of the events that are written, such as `/orders`. Without it, the format can only read. */
  source?: string;
}

/** CloudEvents 1.0, with the event's `type` as the pattern. It reads the binary and the structured mode, and writes the structured. */
export function cloudEvents(options: CloudEventsOptions & { source: string }): MessageFormat;
export function cloudEvents(options?: CloudEventsOptions): MessageDeserializer;
export function cloudEvents(options: CloudEventsOptions = {}): MessageDeserializer {
  const { source, envelope } = validate(optionsSchema, options, 'cloudEvents()');
  return {
    deserialize(message, body) {
      const isBinary =
        !STRUCTURED.test(message.contentType ?? '') &&
        TYPE_PROPERTIES.some((name) => textProperty(message, name));
      if (!isBinary) return readStructured(envelopeIn(body, WHAT), envelope);
      const event = readBinary(message, body);
      return { pattern: event.type as string, data: envelope ? event : body };
    },
    filterFor,
    ...(source && { serialize: (message: OutgoingMessage) => write(message, source) }),
  };
}

export function readStructured(event: Envelope, wantsEnvelope: boolean): IncomingPacket {
  const { data_base64: base64, ...rest } = event;
  if (typeof event.type !== 'string' || event.type === '') throw notA(WHAT, 'it has no type');
  const data =
    typeof base64 === 'string' ? decodeBase64(base64, event.datacontenttype) : (event.data ?? null);
  return { pattern: event.type, data: wantsEnvelope ? { ...rest, data } : data };
}

function decodeBase64(base64: string, contentType: unknown): unknown {
  // Buffer.from() would skip any other character, and give the handler a damaged payload.
  if (/[^\w+/=\s-]/.test(base64)) throw notA(WHAT, 'its data_base64 is not Base64');
  return decodeBytes(
    Buffer.from(base64, 'base64'),
    typeof contentType === 'string' ? contentType : BYTES_TYPE,
  );
}

function readBinary({ applicationProperties = {}, contentType }: ReceivedMessage, data: unknown): Envelope {
  const attributes = Object.entries(applicationProperties)
    .filter(([name]) => ATTRIBUTE_PREFIX.test(name))
    .map(([name, value]) => [name.replace(ATTRIBUTE_PREFIX, ''), value]);
  // Bytes that are not what their content type says must not reach the handler inside an envelope either.
  if (Buffer.isBuffer(data)) decodeBytes(data, contentType);
  return { ...Object.fromEntries(attributes), datacontenttype: contentType, data };
}

/** An event in structured mode may have its type in the body alone, so a message without the property is let in too. */
function filterFor(pattern: string): SqlRuleFilter {
  const hasType = TYPE_PROPERTIES.map((name) => `[${name}] = ${sqlText(pattern)}`);
  const lacksType = TYPE_PROPERTIES.map((name) => `NOT EXISTS([${name}])`);
  return { sqlExpression: `${hasType.join(' OR ')} OR (${lacksType.join(' AND ')})` };
}

function write(message: OutgoingMessage, source: string): OutgoingMessage {
  const { body, contentType, messageId = randomUUID() } = message;
  const type = typeOf(message, 'A CloudEvent');
  const bytes =
    ArrayBuffer.isView(body) || isAnyArrayBuffer(body) ? encodeBody(body, contentType) : undefined;
  const content = bytes
    ? { datacontenttype: bytes.contentType, data_base64: bytes.body.toString('base64') }
    : { datacontenttype: contentType ?? JSON_TYPE, data: body ?? null };
  return {
    ...message,
    messageId,
    contentType: 'application/cloudevents+json',
    // The binding lets a structured event repeat its attributes as properties, where rules can see them.
    applicationProperties: { ...message.applicationProperties, [TYPE_PROPERTIES[0]]: type },
    body: { specversion: '1.0', id: messageId, source, type, time: new Date(), ...content },
  };
}
