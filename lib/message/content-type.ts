import { MIMEType } from 'node:util';

export const JSON_TYPE = 'application/json';
export const BYTES_TYPE = 'application/octet-stream';

export interface BodyFormat {
  kind: 'json' | 'text' | 'bytes';
  charset: string;
}

const PLAIN_JSON: BodyFormat = { kind: 'json', charset: 'utf-8' };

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
