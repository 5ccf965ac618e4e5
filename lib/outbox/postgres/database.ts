/** Every column that the store reads is text, so no client's type mapping matters. */
export type Row = Record<string, string | null>;

/** How the store reaches PostgreSQL through one client library. */
export interface Database<Transaction = unknown> {
  /** The most connections that its pool opens, if that is known. */
  readonly poolSize?: number;

  /** Commits if the work resolves, and rolls back if it rejects. */
  transaction<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result>;

  isTransaction(handle: unknown): boolean | Promise<boolean>;

  /**
   * Runs one statement in the transaction or, without one, on the pool.
   * It has no parameter or one, a string, which stands in the text once, as `$1`.
   */
  query(transaction: Transaction | undefined, sql: string, parameters: [] | [string]): Promise<Row[]>;
}

/** Asks the server, for a client that cannot tell. It refuses LOCK outside a transaction, and this lock blocks nobody. */
export async function isInTransaction(run: (sql: string) => PromiseLike<unknown>): Promise<boolean> {
  try {
    await run('LOCK pg_catalog.pg_am IN ACCESS SHARE MODE');
    return true;
  } catch (error) {
    const { code, cause } = error as { code?: string; cause?: { code?: string } };
    if ((code ?? cause?.code) === '25P01') return false;
    throw error;
  }
}
