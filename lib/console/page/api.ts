import type { z } from 'zod';
import type { AnswerLine } from '../call.js';
import type { CALLS } from '../server.js';
import { currentToken } from './token.js';

type Calls = typeof CALLS;
export type CallName = keyof Calls;
export type Input<Name extends CallName> = z.input<Calls[Name]['input']>;
export type Result<Name extends CallName> = Awaited<ReturnType<Calls[Name]['run']>>;

export interface CallOptions<Name extends CallName> {
  signal?: AbortSignal;
  /** Gets the lines that come before the result. */
  onLine?: (line: AnswerLine<Result<Name>>) => void;
}

/** The window gets this event when the server refuses the token, as it does after a restart. */
export const TOKEN_REFUSED = 'token-refused';

export async function call<Name extends CallName>(
  name: Name,
  input: Input<Name>,
  { signal, onLine }: CallOptions<Name> = {},
): Promise<Result<Name>> {
  try {
    const response = await fetch(`/api/${name}`, {
      method: 'POST',
      headers: { 'Content-Type': 'application/json', Authorization: `Bearer ${currentToken()}` },
      body: JSON.stringify(input),
      signal,
    });
    if (response.status === 401) dispatchEvent(new Event(TOKEN_REFUSED));
    for await (const text of linesOf(response)) {
      const line = JSON.parse(text) as AnswerLine<Result<Name>>;
      if (line.error !== undefined) throw new Error(line.error);
      if ('result' in line) return line.result as Result<Name>;
      onLine?.(line);
    }
  } catch (error) {
    // This is how `fetch` reports a server that has gone.
    if (!(error instanceof TypeError)) throw error;
  }
  throw new Error('The console does not answer. Check that its command is still running in your terminal.');
}

async function* linesOf(response: Response): AsyncIterable<string> {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let begun = '';
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = chunk.value.split('\n');
    lines[0] = begun + lines[0];
    begun = lines.pop()!;
    yield* lines;
  }
}
