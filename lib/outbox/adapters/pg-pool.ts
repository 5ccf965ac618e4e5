import { ignore } from '../../common/timers.js';
import { onceForEach } from './once.js';
import { SilenceWatch, type PgConnection } from './silence-watch.js';

interface PgQueryable {
  query(sql: string, parameters?: string[]): Promise<{ rows: unknown[] }>;
}

export interface PgClient extends PgQueryable {
  release(destroy?: boolean): void;
  getTransactionStatus?(): string | null;
}

interface Emitter {
  on(event: 'error' | 'acquire' | 'release', listener: (first: unknown, second?: unknown) => void): unknown;
  listeners(event: string): unknown[];
}

export interface PgPool extends PgQueryable, Emitter {
  readonly options: { max?: number };
  readonly idleCount?: number;
  connect(): Promise<PgClient>;
}

/** Lets a `Pool` of pg outlive connections that are cut or go silent. */
export const surviveDisconnects = onceForEach((pool: PgPool) => {
  const watch = new SilenceWatch({
    settings: () => pool.options,
    closeIdleConnections: () => closeIdle(pool),
  });
  ignoreErrorEvents(pool);
  pool.on('acquire', (client) => {
    ignoreErrorEvents(client as Emitter);
    watch.acquired(client as PgConnection);
  });
  pool.on('release', (_error, client) => watch.released(client as PgConnection));
});

/** pg reports a lost connection as an event, which ends the process if nobody listens. The next query fails too. */
function ignoreErrorEvents(poolOrClient: Emitter): void {
  if (!poolOrClient.listeners('error').includes(ignore)) poolOrClient.on('error', ignore);
}

/** Idle connections are closed through the pool, which would otherwise report each one as an error. */
function closeIdle(pool: PgPool): void {
  for (let left = pool.idleCount ?? 0; left > 0; left--) {
    pool.connect().then((client) => {
      client.release(true);
      // A silent server would never answer the request to close, so the socket is destroyed.
      (client as Pick<PgConnection, 'connection'>).connection?.stream.destroy();
    }, ignore);
  }
}
