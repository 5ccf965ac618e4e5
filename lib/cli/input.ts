import { createReadStream } from 'node:fs';
import { addAbortSignal } from 'node:stream';
import type { Terminal } from './terminal.js';

const ONE_BODY = { megabytes: 100, refusal: 'The body is over 100 MB, which no tier of Service Bus takes.' };

/** Reads a file, or standard input if its name is `-`. */
export async function readInput(
  { processContext }: Terminal,
  file: string,
  limit = ONE_BODY,
): Promise<Buffer> {
  const stream = file === '-' ? processContext.stdin : createReadStream(file);
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of addAbortSignal(processContext.signal, stream)) {
      if ((size += chunk.length) > limit.megabytes * 2 ** 20) throw new Error(limit.refusal);
      chunks.push(chunk);
    }
  } catch (cause) {
    const { syscall, message } = cause as NodeJS.ErrnoException;
    throw syscall ? new Error(`${file} could not be read: ${message}`, { cause }) : cause;
  }
  return Buffer.concat(chunks);
}
