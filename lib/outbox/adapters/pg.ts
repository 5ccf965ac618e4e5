import { ConfigurationError } from '../../connection/errors.js';
import { ignore } from '../../connection/timing.js';
import { isInTransaction } from '../postgres/database.js';
import type { Database, Row } from '../postgres/database.js';

interface PgQueryable {
  query(sql: string, parameters?: string[]): Promise<{ rows: unknown[] }>;
}

export interface PgClient extends PgQueryable {
  release(destroy?: boolean): void;
  getTransactionStatus?(): string | null;
}

interface Emitter {
  on(event: 'error' | 'acquire', listener: (subject: unknown) => void): unknown;
  listeners(event: string): unknown[];
}

export interface PgPool extends PgQueryable, Emitter {
  readonly options: { max?: number };
  connect(): Promise<PgClient>;
}

/** For a `Pool` of `pg`. A transaction is a client on which `BEGIN` has run. */
export function fromPg(pool: PgPool): Database<PgClient> {
  if (!pool?.options) throw new ConfigurationError('fromPg takes a Pool of "pg", not a Client.');
  surviveDisconnects(pool);
  return {
    poolSize: pool.options.max,

    async transaction(work) {
      const client = await pool.connect();
      let isBroken = false;
      try {
        await client.query('BEGIN');
        const result = await work(client);
        await client.query('COMMIT');
        return result;
      } catch (error) {
        await client.query('ROLLBACK').catch(() => (isBroken = true));
        throw error;
      } finally {
        client.release(isBroken);
      }
    },

    isTransaction(handle) {
      const client = handle as PgClient;
      if (client.getTransactionStatus) return ['T', 'E'].includes(client.getTransactionStatus() ?? '');
      // Earlier releases of pg keep no status.
      return 'query' in client && !('totalCount' in client) && isInTransaction((sql) => client.query(sql));
    },

    query: async (client, sql, parameters) => (await (client ?? pool).query(sql, parameters)).rows as Row[],
  };
}

/** pg reports a lost connection as an event, which ends the process if nobody listens. The next query fails too. */
export function surviveDisconnects(pool: Emitter): void {
  muteErrors(pool);
  if (!pool.listeners('acquire').includes(muteErrors)) pool.on('acquire', muteErrors);
}

function muteErrors(poolOrClient: unknown): void {
  const emitter = poolOrClient as Emitter;
  if (!emitter.listeners('error').includes(ignore)) emitter.on('error', ignore);
}
