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

/** Checks that the bytes are a row of sections, without decoding any. */
export function splitSections(bytes: Buffer): Sections {
  const sections: Sections = { rest: bytes.subarray(bytes.length) };
  const reader = new Reader(bytes);
  let hasBodyBegun = false;
  try {
    while (reader.remaining() > 0) {
      const start = reader.position;
      const code = reader.read_uint(1) === 0 ? codeOfDescriptor(reader.read()) : undefined;
      if (!code || code < CODES.header || code > CODES.footer) throw malformed('expected a message section');
      reader.skipValue();
      if (code < CODES.data) {
        if (hasBodyBegun) throw malformed('a section of properties follows the body');
        sections[NAMES[code - CODES.header]] = bytes.subarray(start, reader.position);
      } else if (!hasBodyBegun) {
        hasBodyBegun = true;
        sections.rest = bytes.subarray(start);
      }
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

export function dataSections(rest: Buffer): Buffer[] {
  const data: Buffer[] = [];
  for (const reader = new Reader(rest); reader.remaining() > 0;) {
    const { descriptor, value } = reader.read();
    if (codeOfDescriptor(descriptor) === CODES.data && Buffer.isBuffer(value)) data.push(value);
  }
  return data;
}
