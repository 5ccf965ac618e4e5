/** Every column that the store reads is a `varchar`, which every client gives as a string. */
export type Row = Record<string, string | null>;

/** How the store reaches PostgreSQL through one client library. */
export interface Database<Transaction = unknown> {
  /** The most connections that its pool opens, if that is known. */
  readonly poolSize?: number;

  /** Commits if the work resolves, and rolls back if it rejects. */
  transaction<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result>;

  /** Whether the handle is an open transaction. One that has ended is not, even if its connection is in another. */
  isTransaction(handle: unknown): boolean | Promise<boolean>;

  /**
   * For a library in which one handle stands for different transactions, depending on the async context: returns a
   * handle for `query` that stands for the caller's transaction alone, and is the same object each time.
   */
  identify?(transaction: Transaction): Transaction;

  /**
   * Runs one statement in the transaction or, without one, on the pool. The statement has at most one parameter: a
   * string that appears once in the text, as `$1`.
   */
  query(transaction: Transaction | undefined, sql: string, parameters: [] | [string]): Promise<Row[]>;
}

/** Asks the server, for clients that cannot tell. LOCK fails outside a transaction, and this one blocks nobody. */
export async function isInTransaction(run: (sql: string) => PromiseLike<unknown>): Promise<boolean> {
  try {
    await run('LOCK pg_catalog.pg_am IN ACCESS SHARE MODE');
    return true;
  } catch (error) {
    if (sqlStateOf(error) === '25P01') return false;
    throw error;
  }
}

interface ClientError {
  code?: unknown;
  severity?: unknown;
  cause?: ClientError;
  meta?: { code?: string; driverAdapterError?: { cause?: { originalCode?: string } } };
}

/** PostgreSQL's code for an error, wherever the client keeps it. Undefined if the error is not the server's. */
export function sqlStateOf(error: unknown): string | undefined {
  const { code, severity, cause, meta } = (error ?? {}) as ClientError;
  if (severity !== undefined && typeof code === 'string') return code;
  return meta?.driverAdapterError?.cause?.originalCode ?? meta?.code ?? (cause && sqlStateOf(cause));
}
