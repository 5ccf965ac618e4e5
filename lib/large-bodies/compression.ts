import { promisify } from 'node:util';
import { gunzip, gzip, gzipSync } from 'node:zlib';
import { Semaphore } from '../common/semaphore.js';

// Each piece costs a trip to the thread pool, and zlib's own size for them is 16 KiB.
const MAX_CHUNK_BYTES = 256 * 1024;
const MIN_CHUNK_BYTES = 1024;

// A running compression takes 256 KiB and one of the four threads that also serve DNS and files.
const compressions = new Semaphore(2);

export function compress(body: Buffer, signal: AbortSignal): Promise<Buffer> {
  return compressions.run(async () => {
    signal.throwIfAborted();
    return promisify(gzip)(body);
  });
}

/** This blocks the event loop, but stops as soon as the result has outgrown `maxBytes`. It then returns undefined. */
export function compressNow(body: Buffer, maxBytes: number): Buffer | undefined {
  try {
    return gzipSync(body, { maxOutputLength: maxBytes });
  } catch (error) {
    return noneIfOverLimit(error);
  }
}

/** Stops as soon as the result has outgrown `maxBytes`, and then resolves with undefined. */
export function inflate(bytes: Buffer, maxBytes: number): Promise<Buffer | undefined> {
  const chunkSize = Math.min(Math.max(maxBytes, MIN_CHUNK_BYTES), MAX_CHUNK_BYTES);
  const options = { maxOutputLength: Math.max(maxBytes, 1), chunkSize };
  return promisify(gunzip)(bytes, options).catch(noneIfOverLimit);
}

function noneIfOverLimit(error: unknown): undefined {
  if ((error as NodeJS.ErrnoException).code !== 'ERR_BUFFER_TOO_LARGE') throw error;
}
