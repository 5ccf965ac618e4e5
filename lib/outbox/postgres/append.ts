import { randomBytes } from 'node:crypto';
import { describeError } from '../../common/error-text.js';
import { ignore } from '../../common/timers.js';
import { TransactionError } from '../errors.js';
import type { StoredMessage } from '../store.js';
import { slicesOf } from '../stored-format.js';
import { sqlStateOf, type Row } from './database.js';

const MAX_STATEMENT_BYTES = 16 * 1024 * 1024;
const TOO_LATE =
  'The transaction ended, or was rolled back to a savepoint, before outbox.add could write. Await every call before the transaction ends.';

const lastCalls = new WeakMap<object, Promise<unknown>>();

/**
 * Writes messages in the transaction that is open at the call, or not at all. A first statement leaves a mark
 * that PostgreSQL erases when that transaction ends, and the insert writes only where it finds the mark.
 * Whatever the app has queued on the connection in between, the server decides.
 */
export function append(
  transaction: object,
  run: (statement: 'mark' | 'append', input: object) => Promise<Row[]>,
  { messages, ...options }: { destination: string; messages: StoredMessage[]; lock: boolean },
): Promise<void> {
  const mark = `${randomBytes(8).toString('hex')};`;
  const marked = run('mark', { mark }).catch(refuse);
  // Some clients run concurrent queries in any order, so each call waits for the previous one.
  const done = Promise.allSettled([marked, lastCalls.get(transaction)]).then(async () => {
    await marked;
    const slices = slicesOf(messages, MAX_STATEMENT_BYTES);
    for (const slice of slices) {
      const input = { ...options, mark, last: slice === slices.at(-1), messages: slice.map(toInput) };
      const written = await run('append', input).catch(refuse);
      if (written.length === 0) throw new TransactionError(TOO_LATE);
    }
  });
  lastCalls.set(transaction, done.catch(ignore));
  return done;
}

/** Turns each client's own error for an ended transaction into a `TransactionError`. Server errors pass unchanged. */
function refuse(cause: unknown): never {
  if (sqlStateOf(cause) !== undefined) throw cause;
  const message = `outbox.add cannot use its transaction. ${describeError(cause).message}`;
  throw new TransactionError(message, { cause });
}

function toInput({ orderKey, fields, body }: StoredMessage): object {
  return { key: orderKey, fields, body: body.toString('base64') };
}
