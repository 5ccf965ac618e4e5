import { once } from 'node:events';
import type { IncomingMessage, ServerResponse } from 'node:http';
import { z } from 'zod';
import { ignore } from '../common/timers.js';
import { explainError, type Progress } from '../operations/operation.js';
import type { AnswerLine, Call, CallContext, Services } from './call.js';
import { Refusal } from './security.js';

const MAX_INPUT_MB = 64;
const PROGRESS_INTERVAL_MS = 200;

/** Runs a call, and streams its progress and result. The call is stopped when its connection closes. */
export async function answer(
  call: Call,
  services: Services,
  request: IncomingMessage,
  response: ServerResponse,
): Promise<void> {
  if (call.writes && !services.allowWrites) {
    throw new Refusal(403, 'This console is read-only. Start it with --allow-writes to change things.');
  }
  const left = new AbortController();
  response.on('close', () => left.abort());
  const { data: input, error } = call.input.safeParse(await readJson(request));
  if (error) throw new Refusal(400, z.prettifyError(error).replaceAll('✖ ', ''));

  response.writeHead(200, { 'Content-Type': 'application/x-ndjson', 'Content-Disposition': 'attachment' });
  const write = (line: AnswerLine): void => void response.write(`${JSON.stringify(line)}\n`);
  let snapshot: (() => unknown) | undefined;
  let progress: Progress | undefined;
  const reporter = setInterval(() => {
    if (progress && !response.writableNeedDrain) write({ progress, partial: snapshot?.() });
    progress = undefined;
  }, PROGRESS_INTERVAL_MS);
  const context: CallContext = {
    ...services,
    signal: left.signal,
    onProgress: (latest) => (progress = latest),
    showPartial: (given) => (snapshot = given),
    sendItem: (item) => write({ item }),
    async pace(messages, signal) {
      await services.pace?.(messages, signal);
      // A download is read no faster than the page takes it.
      if (response.writableNeedDrain) await once(response, 'drain', { signal }).catch(ignore);
    },
  };
  try {
    write({ result: (await call.run(input, context)) ?? null });
  } catch (cause) {
    write({ error: explainError(cause as Error) });
  } finally {
    clearInterval(reporter);
    response.end();
  }
}

/** No HTML form can send this content type, and no other site's script may without asking first. */
async function readJson(request: IncomingMessage): Promise<unknown> {
  if (request.method !== 'POST') throw new Refusal(405, 'A call is a POST.');
  if (!/^application\/json\s*(;|$)/i.test(request.headers['content-type'] ?? '')) {
    throw new Refusal(415, 'A call is sent as application/json.');
  }
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    if ((size += chunk.length) > MAX_INPUT_MB * 2 ** 20) {
      throw new Refusal(413, `The console takes up to ${MAX_INPUT_MB} MB. Use the command line for more.`);
    }
    chunks.push(chunk);
  }
  try {
    return JSON.parse(Buffer.concat(chunks).toString());
  } catch {
    throw new Refusal(400, 'The call is not valid JSON.');
  }
}
