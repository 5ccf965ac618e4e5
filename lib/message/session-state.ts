import { isUint8Array } from 'node:util/types';
import { decodeText } from './content-type.js';
import { parseJson } from './exact-json.js';
import { toJson } from './json.js';

/** Returns undefined for a state that clears the session's. The result shares no memory with the state. */
export function encodeState(state: unknown): Buffer | undefined {
  if (state === null || state === undefined) return undefined;
  return isUint8Array(state) ? Buffer.from(state) : toJson(state, 'state');
}

/** Session state has no content type, so whatever is valid JSON is read as JSON. */
export function decodeState(bytes: Buffer | undefined): unknown {
  try {
    return bytes && (parseJson(decodeText(bytes)) ?? undefined);
  } catch {
    return bytes;
  }
}
