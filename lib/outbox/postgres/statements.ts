// Each statement takes at most one parameter, JSON text, and returns `columns` with one-word names.
// None may hold a question mark, which Knex takes for a parameter.
import { columns } from './columns.js';

/** Every statement starts with this, so that it can be recognized in the server's log and on a connection. */
export const SIGNATURE = '/* nestjs-servicebus */';

/** `sqlOf` puts the name of the store's schema in its place. */
const SCHEMA_NAME = '<schema>';
const SCHEMA = `"${SCHEMA_NAME}"`;
const INPUT = 'input AS MATERIALIZED (SELECT $1::text::json AS given)';
const COLUMNS = 'id, created_at, destination, order_key, fields, body';

/** The server ends the turn of a relay that has been silent for this long. */
export const SILENCE_LIMIT_MS = 30_000;

/** Bounds the wait for a session's lock. PostgreSQL cannot detect that its holder waits for a pooled connection. */
const SESSION_WAIT_MS = 10_000;

const given = (name: string): string => `(SELECT given ->> '${name}' FROM input)`;
// Without the upper bound, a planner that takes the table for empty scans the whole backlog for these ids.
const GIVEN_IDS = `id = ANY (ARRAY(SELECT unnest(${given('ids')}::bigint[])))
  AND id <= (SELECT max(id) FROM unnest(${given('ids')}::bigint[]) AS id)`;
const DIGEST = `sha256(convert_to(${given('key')}, 'UTF8'))`;
const TURN_LOCK = `hashtextextended('${SCHEMA_NAME} relay ' || ${given('destination')}, 0)`;
const OF_DESTINATION = `destination = ${given('destination')}`;
const hasPrefix = (column: string): string => `starts_with(${column}, ${given('prefix')})`;

/** A setting of the transaction, which lists the calls of `append` that have begun in it. */
const MARKS = "'nestjs_servicebus.marks'";
const COMMIT_GUARD = 'nestjs_servicebus_inbox';

export type Statement = keyof typeof STATEMENTS;

export function sqlOf(statement: Statement, schemaName: string): string {
  return `${SIGNATURE} ${STATEMENTS[statement].replaceAll(SCHEMA_NAME, schemaName)}`;
}

const STATEMENTS = {
  mark: `
    WITH ${INPUT}
    SELECT 1 AS marked WHERE set_config(${MARKS}, concat(current_setting(${MARKS}, true), ${given('mark')}), true) <> ''`,

  // Without its mark, this does nothing. It raises no error, which would abort some other caller's transaction. The
  // ids are drawn after the locks are held, so that within a key they follow the order of the commits.
  append: `
    WITH input AS MATERIALIZED (
      SELECT * FROM json_to_record($1::text::json)
        AS given (destination text, lock boolean, mark text, last boolean, messages json)
      WHERE strpos(current_setting(${MARKS}, true), mark) > 0
    ), messages AS MATERIALIZED (
      SELECT message.* FROM input, ROWS FROM (
        json_to_recordset(input.messages) AS (key text, fields text, body text)
      ) WITH ORDINALITY AS message (key, fields, body, place)
    ), bounded AS MATERIALIZED (
      SELECT set_config('lock_timeout', '${SESSION_WAIT_MS}', true) FROM input
      WHERE lock AND current_setting('lock_timeout') = '0'
    ), locks AS MATERIALIZED (
      SELECT pg_advisory_xact_lock(hash) FROM (
        SELECT DISTINCT hashtextextended('${SCHEMA_NAME} key ' || destination || ' ' || key, 0) AS hash
        FROM input, messages WHERE lock AND key IS NOT NULL ORDER BY hash
      ) AS sorted WHERE (SELECT count(*) FROM bounded) >= 0
    ), restored AS MATERIALIZED (
      SELECT set_config('lock_timeout', '0', true) FROM bounded WHERE (SELECT count(*) FROM locks) >= 0
    ), inserted AS (
      INSERT INTO ${SCHEMA}.outbox (destination, order_key, fields, body)
      SELECT (SELECT destination FROM input), key, fields, decode(body, 'base64') FROM messages
      WHERE (SELECT count(*) FROM locks) + (SELECT count(*) FROM restored) >= 0 ORDER BY place
    )
    SELECT CASE WHEN last THEN length(set_config(${MARKS}, replace(current_setting(${MARKS}), mark, ''), true)) END
      AS written
    FROM input`,

  // This takes one index probe for each destination, however many rows wait.
  destinations: `
    WITH RECURSIVE found AS (
      (SELECT destination FROM ${SCHEMA}.outbox ORDER BY destination LIMIT 1)
      UNION ALL
      SELECT (
        SELECT destination FROM ${SCHEMA}.outbox WHERE destination > found.destination ORDER BY destination LIMIT 1
      ) FROM found WHERE found.destination IS NOT NULL
    )
    SELECT ${columns({ destination: 'destination' })} FROM found WHERE destination IS NOT NULL`,

  // The statistics of a queue table are always stale, so the planner is forced to use the indexes. The empty DELETE
  // reveals a missing right or a read-only server before any row is sent.
  beginTurn: `
    WITH ${INPUT}, rehearsal AS (DELETE FROM ${SCHEMA}.outbox WHERE false)
    SELECT ${columns({
      locked: `pg_try_advisory_xact_lock(${TURN_LOCK})`,
      timeout: `set_config('idle_in_transaction_session_timeout', '${SILENCE_LIMIT_MS}', true)`,
      seqscan: "set_config('enable_seqscan', 'off', true)",
      bitmapscan: "set_config('enable_bitmapscan', 'off', true)",
      jit: "set_config('jit', 'off', true)",
    })}`,

  awaitTurn: `WITH ${INPUT} SELECT pg_advisory_xact_lock(${TURN_LOCK})::text`,

  // Each read starts at the oldest row, because a cursor would skip a transaction that commits late.
  read: `
    WITH ${INPUT}, oldest AS (
      SELECT id, destination, order_key, fields, body, octet_length(fields) + octet_length(body) AS size
      FROM ${SCHEMA}.outbox WHERE ${OF_DESTINATION} ORDER BY id LIMIT ${given('rows')}::integer
    ), measured AS (
      SELECT *, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS total FROM oldest
    )
    SELECT ${columns({ id: 'id', key: 'order_key', fields: 'fields', body: { bytes: 'body' }, total: 'total' })}, (
      SELECT ${columns({ held: 'true' })} FROM ${SCHEMA}.outbox_parked AS parked
      WHERE parked.destination = measured.destination AND parked.order_key = measured.order_key LIMIT 1
    ) AS held
    FROM measured WHERE total - size < ${given('bytes')}::bigint ORDER BY measured.id`,

  remove: `WITH ${INPUT} DELETE FROM ${SCHEMA}.outbox WHERE ${OF_DESTINATION} AND ${GIVEN_IDS}`,

  // A row that has no entry in `errors` waits behind a parked one. It is moved so that later reads need not skip it.
  park: `
    WITH ${INPUT}, moved AS (
      DELETE FROM ${SCHEMA}.outbox WHERE ${OF_DESTINATION} AND ${GIVEN_IDS} RETURNING ${COLUMNS}
    )
    INSERT INTO ${SCHEMA}.outbox_parked (${COLUMNS}, error)
    SELECT ${COLUMNS}, ${given('errors')}::jsonb ->> id::text FROM moved`,

  stats: `
    WITH ${INPUT}
    SELECT ${columns({
      backlog: 'count(*) FILTER (WHERE NOT parked)',
      parked: 'count(*) FILTER (WHERE parked)',
      age: '1000 * extract(epoch FROM clock_timestamp() - min(created_at) FILTER (WHERE NOT parked))',
    })}
    FROM (
      SELECT destination, created_at, false AS parked FROM ${SCHEMA}.outbox
      UNION ALL SELECT destination, created_at, error IS NOT NULL FROM ${SCHEMA}.outbox_parked
    ) AS waiting WHERE ${hasPrefix('destination')}`,

  listParked: `
    WITH ${INPUT}
    SELECT ${columns({ id: 'id', destination: 'destination', fields: 'fields', error: 'error', at: '1000 * extract(epoch FROM parked_at)' })}
    FROM ${SCHEMA}.outbox_parked AS parked WHERE error IS NOT NULL AND id > ${given('after')}::bigint
    ORDER BY parked.id LIMIT ${given('limit')}::integer`,

  findParked: `
    WITH ${INPUT}
    SELECT ${columns({ destination: 'destination' })} FROM ${SCHEMA}.outbox_parked
    WHERE id = ${given('id')}::bigint AND error IS NOT NULL`,

  // The rows get their old ids back, which restores their order.
  unpark: `
    WITH ${INPUT}, culprit AS (
      DELETE FROM ${SCHEMA}.outbox_parked WHERE id = ${given('id')}::bigint AND error IS NOT NULL
      RETURNING ${COLUMNS}
    ), behind AS (
      DELETE FROM ${SCHEMA}.outbox_parked WHERE error IS NULL
        AND destination = (SELECT destination FROM culprit) AND order_key = (SELECT order_key FROM culprit)
      RETURNING ${COLUMNS}
    ), restored AS (
      INSERT INTO ${SCHEMA}.outbox (${COLUMNS})
      SELECT * FROM culprit WHERE ${given('action')} = 'retry' UNION ALL SELECT * FROM behind
    )
    SELECT id::text FROM culprit`,

  claim: `
    WITH ${INPUT}
    INSERT INTO ${SCHEMA}.inbox (digest, key) VALUES (${DIGEST}, ${given('key')})
    ON CONFLICT DO NOTHING RETURNING 'true' AS claimed`,

  recall: `WITH ${INPUT} SELECT ${columns({ replies: 'replies' })} FROM ${SCHEMA}.inbox WHERE digest = ${DIGEST}`,

  // COMMIT runs the query of a cursor WITH HOLD. This one fails, and the transaction then rolls back, key and all.
  // random() keeps the planner from failing it at once.
  forbidCommit: `
    DECLARE ${COMMIT_GUARD} NO SCROLL CURSOR WITH HOLD FOR
    SELECT ('An @Inbox() handler must not COMMIT its transaction' || left(random()::text, 0))::integer`,

  // This fails in any transaction other than the one that declared the cursor.
  allowCommit: `CLOSE ${COMMIT_GUARD}`,

  isCommitForbidden: `SELECT 1 AS forbidden FROM pg_cursors WHERE name = '${COMMIT_GUARD}'`,

  storeReplies: `
    WITH ${INPUT}, updated AS (
      UPDATE ${SCHEMA}.inbox SET replies = ${given('replies')} WHERE digest = ${DIGEST} RETURNING 1
    )
    SELECT 'true' AS claimed FROM updated`,

  prune: `
    WITH ${INPUT}, pruned AS (
      DELETE FROM ${SCHEMA}.inbox WHERE digest = ANY (ARRAY(
        SELECT digest FROM ${SCHEMA}.inbox
        WHERE created_at < now() - ${given('ageMs')}::float8 * interval '1 millisecond' AND ${hasPrefix('key')}
        ORDER BY created_at LIMIT ${given('limit')}::integer FOR UPDATE SKIP LOCKED
      )) RETURNING 1
    )
    SELECT ${columns({ count: 'count(*)' })} FROM pruned`,

  clear: `
    WITH ${INPUT},
      waiting AS (DELETE FROM ${SCHEMA}.outbox WHERE ${hasPrefix('destination')}),
      parked AS (DELETE FROM ${SCHEMA}.outbox_parked WHERE ${hasPrefix('destination')})
    DELETE FROM ${SCHEMA}.inbox WHERE ${hasPrefix('key')}`,
};
