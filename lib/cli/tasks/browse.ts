import Long from 'long';
import type { Source } from '../../connection/source.js';
import type { ReceivedMessage } from '../../message/message.js';
import type { Context } from '../namespace.js';

/** The most that the service gives in one answer. */
const PAGE = 250;

/** Every message from `from` on, in sequence order. Nothing is locked. */
export async function* browse(
  { terminal, signal }: Context,
  source: Source,
  from = Long.ZERO,
): AsyncIterable<ReceivedMessage> {
  for (let read = 0; ;) {
    signal.throwIfAborted();
    // A short page is not the end: only an empty one is.
    const page = await source.peek(from, PAGE);
    if (page.length === 0) return;
    yield* page;
    from = page.at(-1)!.sequenceNumber!.add(1);
    terminal.progress(`Read ${(read += page.length)} messages of ${source.path}`);
  }
}

/** What tells the messages of one entity apart. */
export function keyOf(message: ReceivedMessage): string {
  return String(message.sequenceNumber);
}
