import type { Database, Row } from '../postgres/database.js';

export interface KnexTransaction {
  readonly isTransaction?: boolean;
  raw(sql: string, parameters: string[]): PromiseLike<{ rows: Row[] }>;
}

export interface KnexDatabase extends KnexTransaction {
  readonly client: { pool?: { max?: number } };
  transaction<Result>(work: (transaction: KnexTransaction) => Promise<Result>): Promise<Result>;
}

/** For a `Knex` instance. A transaction is its `Knex.Transaction`. */
export function fromKnex(knex: KnexDatabase): Database<KnexTransaction> {
  return {
    poolSize: knex.client.pool?.max,
    transaction: (work) => knex.transaction(work),
    isTransaction: (handle) => (handle as KnexTransaction).isTransaction === true,
    query: async (transaction, sql, parameters) =>
      (await (transaction ?? knex).raw(sql.replace('$1', '?'), parameters)).rows,
  };
}
