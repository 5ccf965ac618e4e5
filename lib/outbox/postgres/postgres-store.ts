import { z } from 'zod';
import { ConfigurationError } from '../../connection/errors.js';
import { ignore } from '../../connection/timing.js';
import { validate } from '../../connection/validate.js';
import { TransactionError } from '../errors.js';
import type {
  BatchLimits,
  BatchResult,
  OutboxRow,
  OutboxStats,
  OutboxStore,
  ParkedPage,
  ParkedRow,
  StoredMessage,
  TurnEnd,
} from '../store.js';
import type { Database, Row } from './database.js';
import { checkVersion, migrate, schemaName } from './migrations.js';
import type { SchemaOptions } from './migrations.js';
import { SILENCE_LIMIT_MS, statementsFor } from './statements.js';
import type { Statement } from './statements.js';

export interface PostgresStoreOptions extends SchemaOptions {
  /** True creates or upgrades the tables at start. By default their version is only checked. */
  migrate?: boolean;
}

const optionsSchema = z.strictObject({ schema: schemaName, migrate: z.boolean().default(false) });

const ROW_ID = /^\d{1,18}$/;

const idArray = (ids: string[]): string => `{${ids.join()}}`;

export class PostgresStore<Transaction = unknown> implements OutboxStore<Transaction> {
  private readonly settings: Required<PostgresStoreOptions>;
  private readonly statements: Record<Statement, string>;

  constructor(
    private readonly database: Database<Transaction>,
    options: PostgresStoreOptions = {},
  ) {
    this.settings = validate(optionsSchema, options, 'PostgresStore');
    this.statements = statementsFor(this.settings.schema);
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
    return this.database.transaction(work);
  }

  isTransaction(handle: unknown): boolean | Promise<boolean> {
    return this.database.isTransaction(handle);
  }

  async append(
    transaction: Transaction,
    destination: string,
    stored: StoredMessage[],
    lock: boolean,
  ): Promise<void> {
    const messages = stored.map(({ orderKey, fields, body }) => ({
      key: orderKey,
      fields,
      body: body.toString('base64'),
    }));
    await this.run(transaction, 'append', { destination, lock, messages });
  }

  async destinations(): Promise<string[]> {
    const rows = await this.run(undefined, 'destinations');
    return rows.map(({ destination }) => destination as string);
  }

  takeTurn(
    destination: string,
    limits: BatchLimits,
    send: (rows: OutboxRow[]) => Promise<BatchResult>,
  ): Promise<TurnEnd> {
    return this.readCommitted(async (transaction) => {
      const [{ locked }] = await this.run(transaction, 'beginTurn', { destination });
      if (locked !== 'true') return 'busy';

      const rows = await this.run(transaction, 'read', { destination, ...limits });
      const apply = async (statement: Statement, ids: string[], more?: object): Promise<void> => {
        if (ids.length > 0)
          await this.run(transaction, statement, { destination, ids: idArray(ids), ...more });
      };
      await apply(
        'hold',
        rows.filter(({ held }) => held).map(({ id }) => id as string),
      );
      const due = rows.filter(({ held }) => !held).map(toOutboxRow);
      if (due.length > 0) {
        const { sent, parked } = await this.keepAlive(transaction, send(due));
        const errors = Object.fromEntries(parked.map(({ id, error }) => [id, error]));
        await apply('remove', sent);
        await apply('park', Object.keys(errors), { errors });
      }
      return rows.length >= limits.rows || Number(rows.at(-1)?.total) >= limits.bytes ? 'more' : 'drained';
    });
  }

  async stats(): Promise<OutboxStats> {
    const [{ backlog, age, parked }] = await this.run(undefined, 'stats');
    return {
      backlog: Number(backlog),
      oldestAgeMs: Math.max(0, Math.round(Number(age))),
      parked: Number(parked),
    };
  }

  async listParked({ after = '0', limit }: ParkedPage): Promise<ParkedRow[]> {
    if (!ROW_ID.test(after)) throw new ConfigurationError('"after" must be the id of a parked message.');
    const rows = await this.run(undefined, 'listParked', { after, limit });
    return rows.map(({ at, ...row }) => ({ ...row, parkedAt: new Date(Number(at)) }) as ParkedRow);
  }

  async unpark(id: string, action: 'retry' | 'discard'): Promise<boolean> {
    if (!ROW_ID.test(id)) return false;
    return this.readCommitted(async (transaction) => {
      const [parked] = await this.run(transaction, 'findParked', { id });
      if (!parked) return false;
      // A turn that is under way may be moving more rows behind this one.
      await this.run(transaction, 'awaitTurn', parked);
      return (await this.run(transaction, 'unpark', { id, action })).length > 0;
    });
  }

  async claim(transaction: Transaction, key: string): Promise<{ replies: string | null } | undefined> {
    if ((await this.run(transaction, 'claim', { key })).length > 0) return undefined;
    // A statement of its own, which sees the commit that the first may have waited for.
    const [earlier] = await this.run(transaction, 'recall', { key });
    return earlier ? { replies: earlier.replies } : this.claim(transaction, key);
  }

  // After a failed statement PostgreSQL answers COMMIT with a rollback, and no error. Any other statement fails.
  async confirm(transaction: Transaction, key: string, replies: string | null): Promise<void> {
    const rows = await this.run(transaction, replies === null ? 'isClaimed' : 'storeReplies', {
      key,
      replies,
    });
    if (rows.length === 0) throw new TransactionError('The transaction has been rolled back.');
  }

  async prune(ageMs: number, limit: number): Promise<number> {
    const [{ count }] = await this.run(undefined, 'prune', { ageMs, limit });
    return Number(count);
  }

  private run(transaction: Transaction | undefined, statement: Statement, input?: object): Promise<Row[]> {
    return this.database.query(transaction, this.statements[statement], input ? [JSON.stringify(input)] : []);
  }

  /** Under a stricter default, a transaction would not see what the last holder of its lock has committed. */
  private readCommitted<Result>(work: (transaction: Transaction) => Promise<Result>): Promise<Result> {
    return this.database.transaction(async (transaction) => {
      await this.database.query(transaction, 'SET TRANSACTION ISOLATION LEVEL READ COMMITTED', []);
      return work(transaction);
    });
  }

  /** A slow send keeps its turn; only a frozen or cut-off relay loses it. */
  private async keepAlive<Result>(transaction: Transaction, work: Promise<Result>): Promise<Result> {
    let beat: Promise<unknown> = Promise.resolve();
    const timer = setInterval(() => {
      beat = beat.then(() => this.database.query(transaction, 'SELECT 1', [])).catch(ignore);
    }, SILENCE_LIMIT_MS / 3);
    try {
      return await work;
    } finally {
      clearInterval(timer);
      await beat;
    }
  }
}

function toOutboxRow({ id, key, fields, body }: Row): OutboxRow {
  return {
    id: id as string,
    orderKey: key,
    fields: fields as string,
    body: Buffer.from(body as string, 'hex'),
  };
}
