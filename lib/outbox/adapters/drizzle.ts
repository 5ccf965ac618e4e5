import { ConfigurationError } from '../../common/errors.js';
import { TransactionError } from '../errors.js';
import { isInTransaction, type Database, type Row } from '../postgres/database.js';
import { onceForEach } from './once.js';
import { knownToBeOpen } from './pg.js';
import { distinguishCheckouts } from './pg-checkouts.js';
import { surviveDisconnects, type PgPool } from './pg-pool.js';

export interface DrizzleTransaction {
  execute(query: never): PromiseLike<unknown>;
}

export interface DrizzleDatabase extends DrizzleTransaction {
  readonly $client?: unknown;
  transaction<Result>(work: (transaction: DrizzleTransaction) => Promise<Result>): Promise<Result>;
}

/** A session opens transactions, and a transaction opens savepoints. */
interface Opener {
  transaction<Result>(
    work: (transaction: DrizzleTransaction) => Promise<Result>,
    config?: unknown,
  ): Promise<Result>;
}

interface Session extends Opener {
  readonly client?: object;
}

const trackEndsOnce = onceForEach(trackEnds);
const endChecks = new WeakMap<object, () => boolean>();

const sessionOf = (owner: object): Session => (owner as { session: Session }).session;
const hasEnded = (transaction: object): boolean => endChecks.get(transaction)?.() ?? false;

/** Adapts a Drizzle database. As the transaction, use the object that `db.transaction()` passes to its callback. */
export function fromDrizzle(db: DrizzleDatabase): Database<DrizzleTransaction> {
  const client = db.$client as Partial<PgPool> | undefined;
  if (client && 'connectionParameters' in client) {
    // With a single connection, the relay would see and commit the app's open transaction.
    throw new ConfigurationError('fromDrizzle takes a database on a Pool of "pg", not on a Client.');
  }
  const pool = client?.on && 'totalCount' in client ? (client as PgPool) : undefined;
  if (pool) {
    surviveDisconnects(pool);
    distinguishCheckouts(pool);
  }
  const session = sessionOf(db);
  trackEndsOnce(session);
  return {
    poolSize: client?.options?.max,
    transaction: (work) =>
      pool && session.client === pool ? transact(pool, session, work) : db.transaction(work),
    isTransaction(handle) {
      const transaction = handle as DrizzleTransaction;
      if (!('rollback' in transaction && 'execute' in transaction) || hasEnded(transaction)) return false;
      return (
        knownToBeOpen(sessionOf(transaction).client ?? {}) ??
        isInTransaction((sql) => transaction.execute(sql as never))
      );
    },
    async query(transaction, sql, params) {
      if (transaction && hasEnded(transaction)) throw new TransactionError('The transaction has ended.');
      // This is what Drizzle's `sql` tag compiles to. Importing the tag would make every bundler ask for drizzle-orm.
      const query = { getSQL: () => ({ toQuery: () => ({ sql, params }) }) };
      const result = await (transaction ?? db).execute(query as never).then(undefined, (error) => {
        // Drizzle's wrapper error quotes the parameter, which holds message bodies, so it is unwrapped.
        throw 'params' in error ? (error.cause ?? error) : error;
      });
      // postgres.js gives the bare rows.
      return Array.isArray(result) ? result : (result as { rows: Row[] }).rows;
    },
  };
}

/** Records when each transaction ends. Drizzle would let it be used later, when its connection is in another one. */
function trackEnds(opener: Opener): void {
  // oxlint-disable-next-line typescript/unbound-method
  const open = opener.transaction;
  opener.transaction = function <Result>(
    work: (transaction: DrizzleTransaction) => Promise<Result>,
    config?: unknown,
  ): Promise<Result> {
    const tracked = async (transaction: DrizzleTransaction): Promise<Result> => {
      let isOver = false;
      endChecks.set(transaction, () => isOver || hasEnded(opener));
      trackEnds(transaction as DrizzleTransaction & Opener);
      try {
        return await work(transaction);
      } finally {
        isOver = true;
      }
    };
    return Reflect.apply(open, this, [tracked, config]);
  };
}

/** Drizzle never releases a client whose BEGIN fails, so we check out the client and release it ourselves. */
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
