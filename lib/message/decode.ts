import { isUint8Array } from 'node:util/types';
import { UndecodableBodyError } from '../common/errors.js';
import { UNREADABLE_BODY } from './amqp/raw-message.js';
import { charsetOf, decodeText, formatOf } from './content-type.js';
import { parseJson } from './exact-json.js';
import type { ReceivedMessage } from './message.js';

/** Decodes the body of a message as its content type describes it. */
export function decodeBody(message: ReceivedMessage): unknown {
  if (message.body === UNREADABLE_BODY) {
    throw new UndecodableBodyError(
      'The body is an AMQP value that is nested too deeply, or has a map whose keys are not distinct, simple values.',
    );
  }
  const bytes = bytesOf(message);
  const { body, contentType } = message;
  if (bytes) return decodeBytes(bytes, contentType);
  // A JMS TextMessage is an AMQP string.
  const isJsonText = typeof body === 'string' && contentType && formatOf(contentType).kind === 'json';
  return isJsonText ? parseLabelled(body.replace(/^\uFEFF/, ''), Buffer.byteLength(body), contentType) : body;
}

/** Returns the bytes of the body, or undefined if the body is an AMQP value or sequence. */
export function bytesOf(message: ReceivedMessage): Buffer | undefined {
  if (message._rawAmqpMessage.bodyType !== 'data') return undefined;
  const sections: unknown = message.body ?? [];
  if (isUint8Array(sections)) return sections as Buffer;
  return Array.isArray(sections) && sections.every(isUint8Array) ? Buffer.concat(sections) : undefined;
}

/** Estimates how many bytes a received body holds, whether it is data or any AMQP value. */
export function weightOf(body: unknown): number {
  if (typeof body === 'string' || isUint8Array(body)) return body.length;
  let weight = 8;
  if (typeof body === 'object' && body !== null) {
    for (const [key, value] of Object.entries(body)) weight += key.length + weightOf(value);
  }
  return weight;
}

export function decodeBytes(bytes: Buffer, contentType: string | undefined): unknown {
  if (!contentType) return decodeUnlabelled(bytes);

  const { kind, charset } = formatOf(contentType);
  if (kind === 'bytes') return bytes;
  let text: string;
  try {
    text = decodeText(bytes, charset);
  } catch {
    throw mislabelled(`${charsetOf(bytes, charset)} text`, bytes.length, contentType);
  }
  return kind === 'json' ? parseLabelled(text, bytes.length, contentType) : text;
}

function decodeUnlabelled(bytes: Buffer): unknown {
  try {
    const text = decodeText(bytes);
    // XML in UTF-8 can stay bytes, as toString() reads those. In UTF-16 it would garble them.
    return text.startsWith('<') && charsetOf(bytes) !== 'utf-8' ? text : parseJson(text);
  } catch {
    return bytes;
  }
}

function parseLabelled(text: string, size: number, contentType: string): unknown {
  try {
    return parseJson(text);
  } catch (error) {
    const { name, message } = error as Error;
    // The message of a SyntaxError quotes the body, which must stay out of logs.
    throw name === 'SyntaxError'
      ? mislabelled('JSON', size, contentType)
      : new UndecodableBodyError(`The body (${size} bytes) cannot be read. ${message}`);
  }
}

function mislabelled(expected: string, size: number, contentType: string): Error {
  return new UndecodableBodyError(
    `The body (${size} bytes) is not valid ${expected}, though its content type is ${JSON.stringify(contentType)}.`,
  );
}
