/**
 * Reads a received message from its raw bytes, so that a copy keeps its AMQP types. After the SDK's decoding,
 * a double cannot be told from an int, or a decimal from a UUID.
 */
import rhea from 'rhea';
import type { Reader, TypeDesc, Typed } from 'rhea/typings/types.js';
import type { ReceivedMessage } from '../message.js';
import { SECTIONS, valueSection } from './sections.js';

/** rhea's typings leave its reader out. */
const RheaReader = (rhea.types as unknown as { Reader: typeof Reader }).Reader;

class ExactReader extends RheaReader {
  /** Keeps the bytes of a long just past 2^53, which rhea would round. */
  override read_fixed_width(type: TypeDesc): number | Buffer {
    const value = super.read_fixed_width(type);
    const isRounded = ['Long', 'Ulong'].includes(type.name) && !Number.isSafeInteger(value);
    return isRounded ? this.buffer.subarray(this.position - type.width, this.position) : value;
  }
}

const FRAMES = Symbol('frames');
type Annotated = ReceivedMessage['_rawAmqpMessage'] & { [FRAMES]?: Buffer[] };

// A section is named by a code or by a symbol.
const PROPERTIES: unknown[] = [SECTIONS.applicationProperties, 'amqp:application-properties:map'];
const DATA: unknown[] = [SECTIONS.data, 'amqp:data:binary'];
const SEQUENCE: unknown[] = [SECTIONS.sequence, 'amqp:amqp-sequence:list'];
const TYPED_BODY: unknown[] = [...SEQUENCE, SECTIONS.value, 'amqp:amqp-value:*'];

export interface RawMessage {
  /** Text values are plain strings, so that tracing can read them. */
  properties: [name: string, value: Typed | string][];
  bodyStart: number;
  /** The bytes that follow the properties. It is set only if the body is an AMQP value or sequence. */
  encodedBody?: Buffer;
}

export function setRawFrames(message: ReceivedMessage, frames: Buffer[] | undefined): void {
  (message._rawAmqpMessage as Annotated)[FRAMES] = frames;
}

export function rawMessageOf(message: ReceivedMessage): RawMessage | undefined {
  const frames = (message._rawAmqpMessage as Annotated)[FRAMES];
  return frames && readUpToBody(Buffer.concat(frames));
}

/** The body itself is not read, because it may be nested too deeply for rhea. */
export function readUpToBody(bytes: Buffer): RawMessage {
  const reader = new ExactReader(bytes);
  const properties: RawMessage['properties'] = [];
  while (reader.remaining() > 0) {
    const start = reader.position;
    reader.read_typecode();
    const section: unknown = reader.read().value;
    if (DATA.includes(section)) return { properties, bodyStart: start };
    if (TYPED_BODY.includes(section))
      return { properties, bodyStart: start, encodedBody: bytes.subarray(start) };
    const { value } = reader.read();
    if (!PROPERTIES.includes(section)) continue;
    for (let at = 0; at < value.length; at += 2)
      properties.push([value[at].value, plainIfText(value[at + 1])]);
  }
  return { properties, bodyStart: bytes.length };
}

/** Reads what `RawMessage.encodedBody` holds: one value, or one or more sequences. */
export function readTypedBody(encodedBody: Buffer): { bodyType: 'value' | 'sequence'; sections: Typed[] } {
  const reader = new ExactReader(encodedBody);
  const sections: Typed[] = [];
  let bodyType: 'value' | 'sequence' = 'value';
  while (reader.remaining() > 0) {
    reader.read_typecode();
    const section: unknown = reader.read().value;
    // Only a footer can follow the body.
    if (!TYPED_BODY.includes(section)) break;
    if (SEQUENCE.includes(section)) bodyType = 'sequence';
    sections.push(reader.read());
  }
  return { bodyType, sections };
}

function plainIfText(value: Typed): Typed | string {
  return rhea.types.is_string(value) && !value.descriptor ? value.value : value;
}

/**
 * rhea throws on some legal bodies, such as lists nested thousands deep, and the error would end the connection.
 * This text replaces such a body, so that its message can be shown, settled and dead-lettered.
 */
export const UNREADABLE_BODY = '(an AMQP value that cannot be read)';

const STRING = 0xa1;
const PLACEHOLDER = valueSection(
  Buffer.from([STRING, UNREADABLE_BODY.length, ...Buffer.from(UNREADABLE_BODY)]),
);

/** Returns the bytes of the message with `UNREADABLE_BODY` in place of an AMQP value or sequence. */
export function withPlaceholderBody(bytes: Buffer): Buffer {
  const { encodedBody } = readUpToBody(bytes);
  return encodedBody ? Buffer.concat([bytes.subarray(0, -encodedBody.length), PLACEHOLDER]) : bytes;
}

/** Returns the bytes as they are if rhea can decode them, and otherwise with the placeholder for a body. */
export function madeReadable(bytes: Buffer): Buffer {
  try {
    rhea.message.decode(bytes);
    return bytes;
  } catch {
    return withPlaceholderBody(bytes);
  }
}
