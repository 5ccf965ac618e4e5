// Each statement takes at most one parameter, JSON text, and returns text columns with one-word names.
// None may hold a question mark, which Knex takes for a parameter.

const INPUT = 'input AS MATERIALIZED (SELECT $1::text::json AS given)';
const COLUMNS = 'id, created_at, destination, order_key, fields, body';

/** The server ends the turn of a relay that has been silent for this long. */
export const SILENCE_LIMIT_MS = 30_000;

/** PostgreSQL cannot see a deadlock in which the holder of a session's lock waits for a connection of the pool. */
const SESSION_WAIT_MS = 10_000;

const given = (name: string): string => `(SELECT given ->> '${name}' FROM input)`;
// Without the bound, a planner that takes the table for empty walks the whole backlog to find them.
const GIVEN_IDS = `id = ANY (ARRAY(SELECT unnest(${given('ids')}::bigint[])))
  AND id <= (SELECT max(id) FROM unnest(${given('ids')}::bigint[]) AS id)`;
const DIGEST = `sha256(convert_to(${given('key')}, 'UTF8'))`;

export type Statement =
  | 'append'
  | 'destinations'
  | 'beginTurn'
  | 'awaitTurn'
  | 'read'
  | 'hold'
  | 'remove'
  | 'park'
  | 'stats'
  | 'listParked'
  | 'findParked'
  | 'unpark'
  | 'claim'
  | 'recall'
  | 'isClaimed'
  | 'storeReplies'
  | 'prune';

export function statementsFor(schemaName: string): Record<Statement, string> {
  const schema = `"${schemaName}"`;
  const turnLock = `hashtextextended('${schemaName} relay ' || ${given('destination')}, 0)`;
  const ofDestination = `destination = ${given('destination')}`;

  return {
    // The ids are drawn after the locks are held, so that within a key their order is that of the commits.
    append: `
      WITH input AS MATERIALIZED (
        SELECT * FROM json_to_record($1::text::json) AS given (destination text, lock boolean, messages json)
      ), messages AS MATERIALIZED (
        SELECT message.* FROM input, ROWS FROM (
          json_to_recordset(input.messages) AS (key text, fields text, body text)
        ) WITH ORDINALITY AS message (key, fields, body, place)
      ), bounded AS MATERIALIZED (
        SELECT set_config('lock_timeout', '${SESSION_WAIT_MS}', true) FROM input
        WHERE lock AND current_setting('lock_timeout') = '0'
      ), locks AS MATERIALIZED (
        SELECT pg_advisory_xact_lock(hash) FROM (
          SELECT DISTINCT hashtextextended('${schemaName} key ' || destination || ' ' || key, 0) AS hash
          FROM input, messages WHERE lock AND key IS NOT NULL ORDER BY hash
        ) AS sorted WHERE (SELECT count(*) FROM bounded) >= 0
      ), restored AS MATERIALIZED (
        SELECT set_config('lock_timeout', '0', true) FROM bounded WHERE (SELECT count(*) FROM locks) >= 0
      )
      INSERT INTO ${schema}.outbox (destination, order_key, fields, body)
      SELECT (SELECT destination FROM input), key, fields, decode(body, 'base64') FROM messages
      WHERE (SELECT count(*) FROM locks) + (SELECT count(*) FROM restored) >= 0 ORDER BY place`,

    // One index probe for each destination, however many rows wait.
    destinations: `
      WITH RECURSIVE found AS (
        (SELECT destination FROM ${schema}.outbox ORDER BY destination LIMIT 1)
        UNION ALL
        SELECT (
          SELECT destination FROM ${schema}.outbox WHERE destination > found.destination ORDER BY destination LIMIT 1
        ) FROM found WHERE found.destination IS NOT NULL
      )
      SELECT destination FROM found WHERE destination IS NOT NULL`,

    // The statistics of a queue are always stale, so the planner is kept to the indexes.
    beginTurn: `
      WITH ${INPUT}
      SELECT pg_try_advisory_xact_lock(${turnLock})::text AS locked,
        set_config('idle_in_transaction_session_timeout', '${SILENCE_LIMIT_MS}', true) AS timeout,
        set_config('enable_seqscan', 'off', true) AS seqscan,
        set_config('enable_bitmapscan', 'off', true) AS bitmapscan,
        set_config('jit', 'off', true) AS jit`,

    awaitTurn: `WITH ${INPUT} SELECT pg_advisory_xact_lock(${turnLock})::text`,

    // Always from the oldest row: a cursor would pass over a transaction that commits late.
    read: `
      WITH ${INPUT}, oldest AS (
        SELECT id, destination, order_key, fields, body, octet_length(fields) + octet_length(body) AS size
        FROM ${schema}.outbox WHERE ${ofDestination} ORDER BY id LIMIT ${given('rows')}::integer
      ), measured AS (
        SELECT *, sum(size) OVER (ORDER BY id ROWS UNBOUNDED PRECEDING) AS total FROM oldest
      )
      SELECT id::text, order_key AS key, fields, encode(body, 'hex') AS body, total::text, (
        SELECT 'true' FROM ${schema}.outbox_parked AS parked
        WHERE parked.destination = measured.destination AND parked.order_key = measured.order_key LIMIT 1
      ) AS held
      FROM measured WHERE total - size < ${given('bytes')}::bigint ORDER BY measured.id`,

    // Moved aside, so that no later read has to step over them.
    hold: `
      WITH ${INPUT}, moved AS (
        DELETE FROM ${schema}.outbox WHERE ${ofDestination} AND ${GIVEN_IDS} RETURNING ${COLUMNS}
      )
      INSERT INTO ${schema}.outbox_parked (${COLUMNS}) SELECT ${COLUMNS} FROM moved`,

    remove: `WITH ${INPUT} DELETE FROM ${schema}.outbox WHERE ${ofDestination} AND ${GIVEN_IDS}`,

    park: `
      WITH ${INPUT}, moved AS (
        DELETE FROM ${schema}.outbox WHERE ${ofDestination} AND ${GIVEN_IDS} RETURNING ${COLUMNS}
      )
      INSERT INTO ${schema}.outbox_parked (${COLUMNS}, error)
      SELECT ${COLUMNS}, ${given('errors')}::jsonb ->> id::text FROM moved`,

    stats: `
      SELECT count(*) FILTER (WHERE NOT parked)::text AS backlog, count(*) FILTER (WHERE parked)::text AS parked,
        (1000 * extract(epoch FROM clock_timestamp() - min(created_at) FILTER (WHERE NOT parked)))::text AS age
      FROM (
        SELECT created_at, false AS parked FROM ${schema}.outbox
        UNION ALL SELECT created_at, error IS NOT NULL FROM ${schema}.outbox_parked
      ) AS waiting`,

    listParked: `
      WITH ${INPUT}
      SELECT id::text, destination, fields, error, (1000 * extract(epoch FROM parked_at))::text AS at
      FROM ${schema}.outbox_parked AS parked WHERE error IS NOT NULL AND id > ${given('after')}::bigint
      ORDER BY parked.id LIMIT ${given('limit')}::integer`,

    findParked: `
      WITH ${INPUT}
      SELECT destination FROM ${schema}.outbox_parked WHERE id = ${given('id')}::bigint AND error IS NOT NULL`,

    // The rows go back under their old ids, and so to their old places.
    unpark: `
      WITH ${INPUT}, culprit AS (
        DELETE FROM ${schema}.outbox_parked WHERE id = ${given('id')}::bigint AND error IS NOT NULL
        RETURNING ${COLUMNS}
      ), behind AS (
        DELETE FROM ${schema}.outbox_parked WHERE error IS NULL
          AND destination = (SELECT destination FROM culprit) AND order_key = (SELECT order_key FROM culprit)
        RETURNING ${COLUMNS}
      ), restored AS (
        INSERT INTO ${schema}.outbox (${COLUMNS})
        SELECT * FROM culprit WHERE ${given('action')} = 'retry' UNION ALL SELECT * FROM behind
      )
      SELECT id::text FROM culprit`,

    claim: `
      WITH ${INPUT}
      INSERT INTO ${schema}.inbox (digest, key) VALUES (${DIGEST}, ${given('key')})
      ON CONFLICT DO NOTHING RETURNING 'true' AS claimed`,

    recall: `WITH ${INPUT} SELECT replies FROM ${schema}.inbox WHERE digest = ${DIGEST}`,

    isClaimed: `WITH ${INPUT} SELECT 'true' AS claimed FROM ${schema}.inbox WHERE digest = ${DIGEST}`,

    storeReplies: `
      WITH ${INPUT}, updated AS (
        UPDATE ${schema}.inbox SET replies = ${given('replies')} WHERE digest = ${DIGEST} RETURNING 1
      )
      SELECT 'true' AS claimed FROM updated`,

    prune: `
      WITH ${INPUT}, pruned AS (
        DELETE FROM ${schema}.inbox WHERE digest = ANY (ARRAY(
          SELECT digest FROM ${schema}.inbox
          WHERE created_at < now() - ${given('ageMs')}::float8 * interval '1 millisecond'
          ORDER BY created_at LIMIT ${given('limit')}::integer FOR UPDATE SKIP LOCKED
        )) RETURNING 1
      )
      SELECT count(*)::text AS count FROM pruned`,
  };
}
