/** What a content type says of a body, and how text in its charset is read. */
import { MIMEType } from 'node:util';
import { getBOMEncoding } from 'whatwg-encoding';

export const JSON_TYPE = 'application/json';
export const BYTES_TYPE = 'application/octet-stream';

export interface BodyFormat {
  kind: 'json' | 'text' | 'bytes';
  charset: string;
}

const PLAIN_JSON: BodyFormat = { kind: 'json', charset: 'utf-8' };
const utf8 = new TextDecoder('utf-8', { fatal: true });

export function formatOf(contentType: string): BodyFormat {
  if (contentType === JSON_TYPE) return PLAIN_JSON;

  let mime: MIMEType;
  try {
    mime = new MIMEType(contentType);
  } catch {
    // Service Bus allows any text here, and some frameworks put a class name in it.
    return { kind: 'bytes', charset: 'utf-8' };
  }
  const charset = mime.params.get('charset') ?? 'utf-8';
  if (/(^|\+)json$/.test(mime.subtype)) return { kind: 'json', charset };
  if (mime.type === 'text' || /(^|\+)xml$/.test(mime.subtype)) return { kind: 'text', charset };
  return { kind: 'bytes', charset };
}

/** A byte order mark outranks the declared charset, as it does on the web. */
export function charsetOf(bytes: Uint8Array, declared = 'utf-8'): string {
  return getBOMEncoding(bytes)?.toLowerCase() ?? declared;
}

/** Turns bytes into text without its byte order mark. It throws on bytes that the charset does not allow. */
export function decodeText(bytes: Uint8Array, declared?: string): string {
  const charset = charsetOf(bytes, declared);
  return (charset === 'utf-8' ? utf8 : new TextDecoder(charset, { fatal: true })).decode(bytes);
}
