import { BrokerError } from '../broker/errors.js';
import { CODES, codeOfDescriptor } from './protocol.js';
import { type Field, malformed, Reader } from './types.js';

/** The encoded sections of a message, each with its descriptor. */
export interface Sections {
  header?: Buffer;
  deliveryAnnotations?: Buffer;
  messageAnnotations?: Buffer;
  properties?: Buffer;
  applicationProperties?: Buffer;
  /** The body sections and the footer. */
  rest: Buffer;
}

const NAMES = [
  'header',
  'deliveryAnnotations',
  'messageAnnotations',
  'properties',
  'applicationProperties',
] as const;

const LISTS = [0x40, 0x45, 0xc0, 0xd0];
const MAPS = [0x40, 0xc1, 0xd1];
const BINARIES = [0xa0, 0xb0];
const STRINGS = [0xa1, 0xb1];

interface Section {
  readonly code: number;
  readonly typecode: number;
  readonly start: number;
  readonly valueStart: number;
  readonly end: number;
}

/** Checks that the bytes are a row of sections, without decoding any. */
export function splitSections(bytes: Buffer): Sections {
  const sections: Sections = { rest: bytes.subarray(bytes.length) };
  for (const { code, typecode, start, end } of scan(bytes)) {
    if (code >= CODES.data) {
      if (sections.rest.length === 0) sections.rest = bytes.subarray(start);
      continue;
    }
    const name = NAMES[code - CODES.header];
    const types = name === 'header' || name === 'properties' ? LISTS : MAPS;
    if (sections.rest.length > 0) throw malformed(`the ${name} section follows the body`);
    if (!types.includes(typecode)) throw malformed(`the ${name} section has the wrong type`);
    sections[name] = bytes.subarray(start, end);
  }
  return sections;
}

/** The content of each body section that holds bytes or text. */
export function bodyParts(rest: Buffer): Buffer[] {
  return scan(rest)
    .filter(({ typecode }) => BINARIES.includes(typecode) || STRINGS.includes(typecode))
    .map(({ typecode, valueStart, end }) => rest.subarray(valueStart + (typecode < 0xb0 ? 2 : 5), end));
}

function scan(bytes: Buffer): Section[] {
  const sections: Section[] = [];
  try {
    for (const reader = new Reader(bytes); reader.remaining() > 0;) {
      const start = reader.position;
      const code = reader.read_uint(1) === 0 ? codeOfDescriptor(reader.read()) : undefined;
      if (!code || code < CODES.header || code > CODES.footer) throw malformed('expected a message section');
      const valueStart = reader.position;
      reader.skipValue();
      sections.push({ code, typecode: bytes[valueStart], start, valueStart, end: reader.position });
    }
  } catch (error) {
    throw BrokerError.from(error, 'amqp:decode-error');
  }
  return sections;
}

export function decode(section: Buffer | undefined): Field {
  try {
    return section?.length ? new Reader(section).read() : undefined;
  } catch (error) {
    throw BrokerError.from(error, 'amqp:decode-error');
  }
}
