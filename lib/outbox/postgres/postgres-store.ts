import { z } from 'zod';
import { ConfigurationError } from '../../common/errors.js';
import { ignore, sleep } from '../../common/timers.js';
import { validate } from '../../common/validate.js';
import { ReadOnlyError, TransactionError } from '../errors.js';
import type {
  BatchLimits,
  BatchResult,
  OutboxRow,
  OutboxStats,
  OutboxStore,
  ParkedPage,
  ParkedRow,
  StoreSection,
  StoredMessage,
  TurnEnd,
} from '../store.js';
import { onWritableConnection, transact } from '../transact.js';
import { append } from './append.js';
import { bytesOf, decoded, textOf } from './columns.js';
import { sqlStateOf, type Database, type Row } from './database.js';
import { checkVersion, migrate, schemaName, type SchemaOptions } from './migrations.js';
import { SILENCE_LIMIT_MS, sqlOf, type Statement } from './statements.js';

export interface PostgresStoreOptions extends SchemaOptions {
  /** With `true`, the tables are created or upgraded at start. By default only their version is checked. */
  migrate?: boolean;
}

const optionsSchema = z.strictObject({ schema: schemaName, migrate: z.boolean().default(false) });

const ROW_ID = /^\d{1,18}$/;
const READ_ONLY_TRANSACTION = '25006';
const DISCONNECT_MS = 20;

const idArray = (ids: string[]): string => `{${ids.join()}}`;

export class PostgresStore<Transaction = unknown> implements OutboxStore<Transaction> {
  private readonly settings: Required<PostgresStoreOptions>;

  constructor(
    private readonly database: Database<Transaction>,
    options: PostgresStoreOptions = {},
  ) {
    this.settings = validate(optionsSchema, options, 'PostgresStore');
  }

  get poolSize(): number | undefined {
    return this.database.poolSize;
  }

  async open(): Promise<void> {
    const { schema } = this.settings;
    if (this.settings.migrate) await migrate(this.database, { schema });
    await checkVersion(this.database, schema);
  }

  transaction<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    return transact((guarded) => this.database.transaction(guarded), work);
  }

  isTransaction(handle: unknown): boolean | Promise<boolean> {
    return this.database.isTransaction(handle);
  }

  async append(
    transaction: Transaction,
    destination: string,
    messages: StoredMessage[],
    lock: boolean,
  ): Promise<void> {
    const own = this.database.identify?.(transaction) ?? transaction;
    return append(own as object, (...args) => this.run(own, ...args), { destination, messages, lock });
  }

  async destinations(): Promise<string[]> {
    const rows = await this.run(undefined, 'destinations');
    return rows.map(({ destination }) => textOf(destination) as string);
  }

  takeTurn(
    destination: string,
    limits: BatchLimits,
    send: (rows: OutboxRow[]) => Promise<BatchResult>,
  ): Promise<TurnEnd> {
    return this.readCommitted(async (transaction) => {
      const [{ locked }] = await this.firstWrite(transaction, 'beginTurn', { destination });
      if (textOf(locked) !== 'true') return 'busy';

      const rows = await this.run(transaction, 'read', { destination, ...limits });
      const apply = async (statement: Statement, ids: string[], more?: object): Promise<void> => {
        if (ids.length > 0)
          await this.run(transaction, statement, { destination, ids: idArray(ids), ...more });
      };
      const heldIds = rows.filter(({ held }) => held).map(({ id }) => textOf(id) as string);
      await apply('park', heldIds, { errors: {} });
      const sendable = rows.filter(({ held }) => !held).map(toOutboxRow);
      if (sendable.length > 0) {
        const { sent, parked } = await this.keepAlive(transaction, send(sendable));
        const errors = Object.fromEntries(parked.map(({ id, error }) => [id, error]));
        await apply('remove', sent);
        await apply('park', Object.keys(errors), { errors });
      }
      const bytes = Number(textOf(rows.at(-1)?.total ?? null));
      return rows.length >= limits.rows || bytes >= limits.bytes ? 'more' : 'drained';
    });
  }

  stats(): Promise<OutboxStats> {
    return this.section('').stats();
  }

  async listParked({ after = '0', limit }: ParkedPage): Promise<ParkedRow[]> {
    if (!ROW_ID.test(after)) throw new ConfigurationError('"after" must be the id of a parked message.');
    const rows = await this.run(undefined, 'listParked', { after, limit });
    return rows
      .map(decoded)
      .map(({ at, ...row }) => ({ ...row, parkedAt: new Date(Number(at)) }) as ParkedRow);
  }

  async unpark(id: string, action: 'retry' | 'discard'): Promise<boolean> {
    if (!ROW_ID.test(id)) return false;
    return this.readCommitted(async (transaction) => {
      const [parked] = await this.run(transaction, 'findParked', { id });
      if (!parked) return false;
      // A turn that is under way may be moving more rows behind this one.
      await this.run(transaction, 'awaitTurn', decoded(parked));
      return (await this.firstWrite(transaction, 'unpark', { id, action })).length > 0;
    });
  }

  async claim(transaction: Transaction, key: string): Promise<{ replies: string | null } | undefined> {
    if ((await this.firstWrite(transaction, 'claim', { key })).length > 0) {
      await this.run(transaction, 'forbidCommit');
      return undefined;
    }
    // This must be a separate statement, so that it sees a commit that the claim may have waited for.
    const [earlier] = await this.run(transaction, 'recall', { key });
    return earlier ? { replies: textOf(earlier.replies) } : this.claim(transaction, key);
  }

  // After a failed statement, PostgreSQL answers COMMIT with a silent rollback. Any other statement reveals the
  // failure.
  async confirm(transaction: Transaction, key: string, replies: string | null): Promise<void> {
    await this.run(transaction, 'allowCommit');
    if (replies === null) return;
    const rows = await this.run(transaction, 'storeReplies', { key, replies });
    if (rows.length === 0) throw new TransactionError('The transaction does not hold the inbox key.');
  }

  async hasEnded(transaction: Transaction): Promise<boolean> {
    return (await this.run(transaction, 'isCommitForbidden')).length === 0;
  }

  prune(ageMs: number, limit: number): Promise<number> {
    return this.section('').prune(ageMs, limit);
  }

  section(prefix: string): StoreSection {
    return {
      stats: async () => {
        const [{ backlog, age, parked }] = (await this.run(undefined, 'stats', { prefix })).map(decoded);
        return {
          backlog: Number(backlog),
          oldestAgeMs: Math.max(0, Math.round(Number(age))),
          parked: Number(parked),
        };
      },
      prune: async (ageMs, limit) => {
        const [{ count }] = await this.run(undefined, 'prune', { ageMs, limit, prefix });
        return Number(textOf(count));
      },
      clear: () => this.run(undefined, 'clear', { prefix }).then(ignore),
    };
  }

  private async run(
    transaction: Transaction | undefined,
    statement: Statement,
    input?: object,
  ): Promise<Row[]> {
    const sql = sqlOf(statement, this.settings.schema);
    return this.database.query(transaction, sql, input ? [JSON.stringify(input)] : []);
  }

  /**
   * Runs a transaction's first write, and drops the connection if it is read-only. A pool would otherwise keep using a
   * demoted primary. Not every client can drop a connection, so a timeout makes the server do it.
   */
  private async firstWrite(transaction: Transaction, statement: Statement, input: object): Promise<Row[]> {
    try {
      return await this.run(transaction, statement, input);
    } catch (cause) {
      if (sqlStateOf(cause) !== READ_ONLY_TRANSACTION) throw cause;
      await this.database.query(transaction, 'ROLLBACK AND CHAIN', []);
      await this.database
        .query(transaction, 'SET LOCAL idle_in_transaction_session_timeout = 1', [])
        .catch(ignore);
      await sleep(DISCONNECT_MS);
      throw new ReadOnlyError('The database is read-only.', { cause });
    }
  }

  /** At a stricter isolation level, a transaction would not see what the last holder of its lock has committed. */
  private readCommitted<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    return onWritableConnection(this.poolSize, () =>
      this.transaction(async (transaction) => {
        await this.database.query(transaction, 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED', []);
        return work(transaction);
      }),
    );
  }

  /** Pings the server during a slow send, so that only a frozen or disconnected relay loses its lock. */
  private async keepAlive<Result>(transaction: Transaction, work: Promise<Result>): Promise<Result> {
    let ping: Promise<unknown> = Promise.resolve();
    const timer = setInterval(() => {
      ping = ping.then(() => this.database.query(transaction, 'SELECT 1', [])).catch(ignore);
    }, SILENCE_LIMIT_MS / 3);
    try {
      return await work;
    } finally {
      clearInterval(timer);
      await ping;
    }
  }
}

function toOutboxRow({ id, key, fields, body }: Row): OutboxRow {
  return {
    id: textOf(id) as string,
    orderKey: textOf(key),
    fields: textOf(fields) as string,
    body: bytesOf(body as string),
  };
}
