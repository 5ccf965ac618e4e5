import { ConfigurationError } from '../../connection/errors.js';
import { isInTransaction } from '../postgres/database.js';
import type { Database, Row } from '../postgres/database.js';
import { surviveDisconnects } from './pg.js';
import type { PgPool } from './pg.js';

export interface DrizzleTransaction {
  execute(query: never): PromiseLike<unknown>;
}

export interface DrizzleDatabase extends DrizzleTransaction {
  readonly $client?: unknown;
  transaction<Result>(work: (transaction: DrizzleTransaction) => Promise<Result>): Promise<Result>;
}

interface Session extends Pick<DrizzleDatabase, 'transaction'> {
  readonly client?: unknown;
}

/** For a Drizzle database. A transaction is what `db.transaction()` passes. */
export function fromDrizzle(db: DrizzleDatabase): Database<DrizzleTransaction> {
  const client = db.$client as Partial<PgPool> | undefined;
  if (client && 'connectionParameters' in client) {
    // On one connection, the relay would see and commit the app's open transaction.
    throw new ConfigurationError('fromDrizzle takes a database on a Pool of "pg", not on a Client.');
  }
  const pool = client?.on && 'totalCount' in client ? (client as PgPool) : undefined;
  if (pool) surviveDisconnects(pool);
  const { session } = db as { session?: Session };
  // Loaded on demand, since only Drizzle's users have it.
  let drizzle: Promise<typeof import('drizzle-orm')> | undefined;
  return {
    poolSize: client?.options?.max,
    transaction: (work) =>
      pool && session?.client === pool ? transact(pool, session, work) : db.transaction(work),
    isTransaction(handle) {
      const transaction = handle as DrizzleTransaction;
      if (!('rollback' in transaction && 'execute' in transaction)) return false;
      // Drizzle lets a transaction be used after its end, and each statement then commits by itself.
      return isInTransaction((sql) => transaction.execute(sql as never));
    },
    async query(transaction, text, parameters) {
      const { sql } = await (drizzle ??= import('drizzle-orm'));
      const [before, after] = text.split('$1').map((part) => sql.raw(part));
      const query = after ? sql`${before}${parameters[0]}${after}` : before;
      const result = await (transaction ?? db).execute(query as never).then(undefined, (error) => {
        // Drizzle's wrapper quotes the parameter, and with it the bodies of messages.
        throw 'params' in error ? (error.cause ?? error) : error;
      });
      // postgres.js gives the bare rows.
      return Array.isArray(result) ? result : (result as { rows: Row[] }).rows;
    },
  };
}

/** Drizzle never releases a client whose BEGIN fails, so its session is lent one that we release. */
async function transact<Result>(
  pool: PgPool,
  session: Session,
  work: (transaction: DrizzleTransaction) => Promise<Result>,
): Promise<Result> {
  const client = await pool.connect();
  let hasBegun = false;
  try {
    const onClient: Session = Object.create(session, { client: { value: client } });
    return await onClient.transaction((transaction) => {
      hasBegun = true;
      return work(transaction);
    });
  } finally {
    client.release(!hasBegun);
  }
}
