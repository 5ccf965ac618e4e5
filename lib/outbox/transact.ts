import { ReadOnlyError } from './errors.js';

const USUAL_POOL_SIZE = 10;

/** Runs a transaction, and rejects with the work's own error, which some clients replace when the rollback fails. */
export async function transact<Transaction, Result>(
  open: (work: (transaction: Transaction) => Promise<Result>) => Promise<unknown>,
  work: (transaction: Transaction) => Promise<Result>,
): Promise<Result> {
  let failure: { error: unknown } | undefined;
  try {
    return (await open(async (transaction) => {
      failure = undefined;
      try {
        return await work(transaction);
      } catch (error) {
        failure = { error };
        throw error;
      }
    })) as Result;
  } catch (error) {
    throw failure ? failure.error : error;
  }
}

/** Retries on `ReadOnlyError`, often enough to replace every connection in the pool. */
export async function onWritableConnection<Result>(
  poolSize: number | undefined,
  attempt: () => Promise<Result>,
): Promise<Result> {
  for (let left = poolSize ?? USUAL_POOL_SIZE; ; left--) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof ReadOnlyError) || left <= 0) throw error;
    }
  }
}
