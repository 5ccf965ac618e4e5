// MikroORM runs a nested `transactional()` as a savepoint, and its rollback undoes all that the connection has run
// meanwhile. The entities of another branch survive that, because they are flushed later. Its messages must survive too.
import { AsyncLocalStorage } from 'node:async_hooks';
import { Condition } from '../../common/condition.js';
import { TransactionError } from '../errors.js';
import { onceForEach } from './once.js';

export interface MikroOrmConnection {
  transactional(work: (transaction: object) => unknown, options?: { ctx?: object }): Promise<unknown>;
}

/** The wait needs a limit, because the savepoint's work may itself be waiting for the statement. */
const MAX_WAIT_MS = 10_000;

const openCounts = new WeakMap<object, number>();
const endChecks = new WeakMap<object, () => boolean>();
const savepointEnded = new Condition();
/** The savepoints that the caller runs in, each under its parent. */
const callersSavepoints = new AsyncLocalStorage<Map<object, object>>();

/** MikroORM 7 would let a savepoint be used after its rollback, and the write would then land in its parent. */
const hasEnded = (transaction: object): boolean => endChecks.get(transaction)?.() ?? false;

/** Wraps the connection's `transactional()`, to learn which savepoints are open and who runs in them. */
export const trackSavepoints = onceForEach((connection: MikroOrmConnection) => {
  const transactional = connection.transactional.bind(connection);
  connection.transactional = (work, options) => {
    const parent = options?.ctx;
    if (!parent) return transactional(work, options);
    const count = (change: number): void => {
      openCounts.set(parent, (openCounts.get(parent) ?? 0) + change);
      savepointEnded.changed();
    };
    const outer = callersSavepoints.getStore();
    const tracked = (savepoint: object): Promise<unknown> => {
      let isOver = false;
      endChecks.set(savepoint, () => isOver || hasEnded(parent));
      const working = callersSavepoints.run(new Map(outer).set(parent, savepoint), async () =>
        work(savepoint),
      );
      return working.finally(() => (isOver = true));
    };
    count(1);
    return transactional(tracked, options).finally(() => count(-1));
  };
});

/** The innermost savepoint of this transaction that the caller runs in, or else the transaction itself. */
export function innermost(transaction: object): object {
  const savepoint = callersSavepoints.getStore()?.get(transaction);
  return savepoint ? innermost(savepoint) : transaction;
}

/** Runs a statement when the transaction has no open savepoint. If it has none now, the statement starts synchronously. */
export async function outsideSavepoints<Result>(
  transaction: object,
  run: () => Promise<Result>,
): Promise<Result> {
  const hasNone = (): boolean => !openCounts.get(transaction);
  while (!hasNone()) {
    if (await savepointEnded.until(hasNone, { ms: MAX_WAIT_MS })) continue;
    throw new TransactionError(
      `Another branch has kept a nested transaction open for ${MAX_WAIT_MS / 1000} s, and its rollback would undo this write. Make the call before or after that transaction.`,
    );
  }
  if (hasEnded(transaction)) throw new TransactionError('The nested transaction has ended.');
  return run();
}
