import { isUtf8 } from 'node:buffer';
import { isUint8Array } from 'node:util/types';
import { gunzipSync } from 'node:zlib';
import { ConfigurationError, InvalidMessageError } from '../common/errors.js';
import { charsetOf, decodeText, formatOf } from '../message/content-type.js';
import { bytesOf } from '../message/decode.js';
import { stringifyJson } from '../message/exact-json.js';
import { hasClaim, isCompressed, originalTypeOf, withPlainBody } from '../message/large-body.js';
import type { ReceivedMessage, WireMessage } from '../message/message.js';

const MAX_UNPACKED_BYTES = 64 * 2 ** 20;

/**
 * Validates JSON and returns it as typed, in UTF-8 unless the content type names another charset. Serializing it again
 * would round long decimals. Any other body is returned as it is.
 */
export function checkBody(bytes: Buffer, contentType: string): Buffer {
  const { kind, charset } = formatOf(contentType);
  if (kind !== 'json') return bytes;
  try {
    const text = decodeText(bytes, charset);
    JSON.parse(text);
    return /^utf-?8$/i.test(charset) ? Buffer.from(text) : bytes;
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    const problem =
      code === 'ERR_ENCODING_INVALID_ENCODED_DATA'
        ? `is not ${charsetOf(bytes, charset)} text. Save it as ${charset}`
        : `is not JSON: ${message}`;
    throw new InvalidMessageError(`The body ${problem}.`, { cause });
  }
}

/** Gives a copy other bytes as its body. These travel as they are, even if the old ones were compressed or stored. */
export function withBody(copy: WireMessage, body: Buffer): WireMessage {
  if (copy.encodedBody || !isUint8Array(copy.body)) {
    throw new ConfigurationError('The body is an AMQP value, and only a body of bytes can be replaced.');
  }
  const corrected = withPlainBody(copy, body);
  const checked = checkBody(body, corrected.contentType ?? '');
  // A file in UTF-16 is converted, but UTF-8 keeps every byte, even a byte order mark.
  return isUtf8(body) ? corrected : { ...corrected, body: checked };
}

/** Gives a compressed message its original body and content type, for showing and searching it. */
export function unpacked(message: ReceivedMessage): ReceivedMessage {
  if (!isCompressed(message) || hasClaim(message)) return message;
  try {
    const body = gunzipSync(bytesOf(message)!, { maxOutputLength: MAX_UNPACKED_BYTES });
    return { ...message, body, contentType: originalTypeOf(message) };
  } catch {
    // A damaged body may be the very reason for a dead letter, which must still be shown.
    return message;
  }
}

/** The body as text to search in. */
export function bodyTextOf(received: ReceivedMessage): string {
  const message = unpacked(received);
  const bytes = bytesOf(message);
  if (!bytes) return stringifyJson(message.body ?? null);
  try {
    const charset = message.contentType ? formatOf(message.contentType).charset : 'utf-8';
    return new TextDecoder(charsetOf(bytes, charset)).decode(bytes);
  } catch {
    // The sender may name a charset that does not exist.
    return bytes.toString();
  }
}
