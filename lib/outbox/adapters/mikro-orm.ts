import { ConfigurationError } from '../../common/errors.js';
import { ignore } from '../../common/timers.js';
import { TransactionError } from '../errors.js';
import type { Database } from '../postgres/database.js';
import { fromKnex, type KnexDatabase } from './knex.js';
import { throughKysely, type KyselyDatabase } from './kysely.js';
import { innermost, outsideSavepoints, trackSavepoints } from './mikro-orm-savepoints.js';
import type { MikroOrmConnection } from './mikro-orm-savepoints.js';
import { surviveDisconnects, type PgPool } from './pg-pool.js';

export interface MikroOrmManager {
  getTransactionContext(): unknown;
}

export interface MikroOrmRootManager extends MikroOrmManager {
  getConnection(type: 'write'): object;
  getEventManager(): { registerSubscriber(subscriber: object): void };
  fork(options: { disableTransactions: boolean }): {
    transactional<Result>(work: (manager: MikroOrmRootManager) => Promise<Result>): Promise<Result>;
  };
}

/** The connection of MikroORM 6. */
interface KnexConnection {
  getKnex(): KnexDatabase;
}

/** The connection of MikroORM 7. */
interface KyselyConnection {
  getClient(): KyselyDatabase;
  /** It rejects if the app has brought its own Kysely. */
  getNativeClient?(): Promise<PgPool>;
}

/**
 * Adapts MikroORM's `EntityManager`. As the transaction, use any `EntityManager` that is in one, such as the
 * injected one inside `transactional()`.
 */
export function fromMikroOrm(em: MikroOrmRootManager): Database<MikroOrmManager> {
  const connection = em?.getConnection?.('write') ?? {};
  // Statements go to the library beneath MikroORM, which would write each message into their text, and so into logs.
  const client = clientBeneath(connection);
  trackSavepoints(connection as MikroOrmConnection);
  return {
    get poolSize() {
      return client().poolSize;
    },
    // The fork has the caller's filters and schema, but none of its entities and not its transaction.
    transaction: (work) =>
      em.fork({ disableTransactions: false }).transactional((manager) => {
        const own = manager.getTransactionContext();
        // The fork is flushed after the work. If a hook then swallows a database error, COMMIT would roll back silently.
        manager.getEventManager().registerSubscriber({
          async beforeTransactionCommit({ transaction }: { transaction?: unknown }) {
            if (transaction === own) await client().query(own, 'SELECT 1', []);
          },
        });
        return work(manager);
      }),
    isTransaction(handle) {
      const transaction = (handle as Partial<MikroOrmManager>).getTransactionContext?.();
      return Boolean(transaction) && client().isTransaction(transaction);
    },
    identify: (manager) => transactionOf(manager) as MikroOrmManager,
    async query(manager, sql, parameters) {
      if (!manager) return client().query(undefined, sql, parameters);
      const transaction = transactionOf(manager);
      return outsideSavepoints(transaction, () => client().query(transaction, sql, parameters));
    },
  };
}

/** The handle is an `EntityManager`, or the transaction of Knex or Kysely that `identify` has found for one. */
function transactionOf(handle: Partial<MikroOrmManager>): object {
  const transaction = handle.getTransactionContext ? handle.getTransactionContext() : handle;
  if (!transaction) throw new TransactionError('The transaction has ended.');
  return innermost(transaction);
}

/** Returns a function, because MikroORM makes a new client whenever it connects. */
function clientBeneath(connection: object): () => Database {
  if ('getKnex' in connection) return () => fromKnex((connection as KnexConnection).getKnex());
  if ('getClient' in connection) return kyselyBeneath(connection as KyselyConnection);
  throw new ConfigurationError('fromMikroOrm needs the EntityManager of "@mikro-orm/postgresql".');
}

function kyselyBeneath(connection: KyselyConnection): () => Database {
  let pool: PgPool | undefined;
  return () => {
    const kysely: Database = throughKysely(connection.getClient());
    return {
      ...kysely,
      poolSize: pool?.options.max,
      isTransaction(transaction) {
        const { isCommitted, isRolledBack } = transaction as Record<string, unknown>;
        return !isCommitted && !isRolledBack;
      },
      async query(transaction, sql, parameters) {
        // The pool cannot be had synchronously. The store's first query runs at start, outside a transaction.
        if (!transaction) pool = (await connection.getNativeClient?.().catch(ignore)) ?? undefined;
        if (pool) surviveDisconnects(pool);
        return kysely.query(transaction, sql, parameters);
      },
    };
  };
}
