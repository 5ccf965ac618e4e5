// The proof of the outbox and the inbox. Writers, relays and consumers run in processes of their own, while
// these are killed, broker connections are cut and the database crashes.
//   .ci/postgres npm run test:soak:outbox -- --transactions 20000
import { execFile, fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { parseArgs, promisify } from 'node:util';
import { ServiceBusEmulator } from 'nestjs-servicebus/emulator';
import { fromPg, migrate } from 'nestjs-servicebus/outbox';
import pg from 'pg';

const ROLES = { writer: 8, relay: 3, consumer: 2 };
const STALL_MS = 120_000;

const { values } = parseArgs({
  options: { transactions: { type: 'string', default: '20000' }, rounds: { type: 'string', default: '8' } },
});
const [transactions, rounds] = [Number(values.transactions), Number(values.rounds)];
const { DATABASE_URL, DATABASE_CRASH } = process.env;
if (!DATABASE_CRASH) throw new Error('Run this through .ci/postgres: it crashes its database.');

const schema = `soak_${process.pid}`;
const pool = new pg.Pool({ connectionString: DATABASE_URL, options: `-c search_path=${schema}` });
await migrate(fromPg(pool), { schema });
await pool.query(`
  CREATE TABLE attempts (writer integer, number integer, committed boolean, PRIMARY KEY (writer, number));
  CREATE TABLE accounts (session text PRIMARY KEY, version integer);
  CREATE TABLE written (token uuid PRIMARY KEY, session text, version integer);
  CREATE TABLE effects (place bigserial, stage text, token uuid, session text, version integer);
`);

// The first stage forwards each message to the second through its own outbox.
const queue = { requiresSession: true, lockDuration: 'PT5S', maxDeliveryCount: 2000 };
const bus = await ServiceBusEmulator.start({ queues: { first: queue, second: queue } });

const problems = [];
const seen = { accepted: 0, resent: 0, faults: {} };
const ids = new Set();
let onAccepted = () => {};
bus.on('accepted', ({ message }) => {
  seen.accepted++;
  if (ids.has(message.messageId)) seen.resent++;
  ids.add(message.messageId);
  onAccepted();
});

class Member {
  ready = Promise.resolve();

  constructor(role, index) {
    Object.assign(this, { role, index });
    this.start();
  }

  start() {
    const { role, index } = this;
    const quota = Math.ceil((transactions - index) / ROLES.writer);
    const briefing = JSON.stringify({ role, index, quota, schema, connection: bus.connectionString });
    const child = (this.child = fork(new URL('outbox-member.mjs', import.meta.url), [briefing]));
    this.exited = once(child, 'exit').then(([code, signal]) => {
      if (!child.killed) problems.push(`${role} ${index} ended by itself (${signal ?? code}).`);
    });
    this.ready = Promise.race([once(child, 'message'), this.exited]);
  }

  async kill() {
    this.child.kill('SIGKILL');
    await this.exited;
  }
}

const members = Object.entries(ROLES).flatMap(([role, count]) =>
  Array.from({ length: count }, (_, index) => new Member(role, index)),
);
const all = (role) => members.filter((member) => member.role === role);
const any = (role) => all(role)[Math.floor(Math.random() * ROLES[role])];
const restart = (victims) => Promise.all(victims.map((victim) => victim.kill().then(() => victim.start())));

/** Strikes when the broker has stored a batch and its sender does not know yet. */
function afterNextSend(strike) {
  return new Promise((resolve) => {
    const fire = () => {
      onAccepted = () => {};
      clearTimeout(timer);
      resolve(strike());
    };
    const timer = setTimeout(fire, 2_000);
    onAccepted = fire;
  });
}

const FAULTS = {
  'relays killed': () => afterNextSend(() => restart(all('relay'))),
  'writer killed': () => restart([any('writer')]),
  'broker connections cut': () => afterNextSend(() => bus.faults.dropConnections()),
  'consumer killed': () => restart([any('consumer')]),
  // No process is starting then, since one that finds no database at its start rightly exits.
  'database crashed': () => afterNextSend(() => promisify(execFile)(DATABASE_CRASH)),
};

async function progress() {
  const query = `SELECT (SELECT count(*) FROM attempts)::int AS attempts, (SELECT count(*) FROM effects)::int AS effects,
    (SELECT count(*) FROM outbox)::int AS waiting`;
  return (await pool.query(query)).rows[0];
}

async function until(holds) {
  let [last, movedAt] = ['', Date.now()];
  for (; problems.length === 0; await sleep(100)) {
    // A connection from before a crash fails once.
    const now = await progress().catch(() => undefined);
    if (now && (await holds(now))) return;
    if (now && JSON.stringify(now) !== last) [last, movedAt] = [JSON.stringify(now), Date.now()];
    if (Date.now() - movedAt > STALL_MS) problems.push(`Nothing has moved for ${STALL_MS} ms: ${last}`);
  }
}

/** The writers may run only a little ahead of the faults, so that each fault meets work at every stage. */
async function allowWriters(share) {
  await Promise.all(members.map(({ ready }) => ready));
  for (const { child } of all('writer')) child.send(share, () => {});
}

const CHECKS = {
  'committed messages without an effect': `SELECT FROM written CROSS JOIN (VALUES ('first'), ('second')) AS stages (stage)
    LEFT JOIN effects USING (token, stage) WHERE place IS NULL`,
  'messages applied more than once': 'SELECT FROM effects GROUP BY stage, token HAVING count(*) > 1',
  'effects of messages that were rolled back':
    'SELECT FROM effects LEFT JOIN written USING (token) WHERE written.session IS NULL',
  'effects out of order': `SELECT FROM (
    SELECT version, row_number() OVER (PARTITION BY stage, session ORDER BY place) AS turn FROM effects
  ) AS applied WHERE version <> turn`,
  'parked rows': 'SELECT FROM outbox_parked',
};

const began = Date.now();
try {
  const plan = Array.from({ length: rounds }, () => Object.keys(FAULTS)).flat();
  for (const [index, fault] of plan.entries()) {
    await allowWriters((index + 1) / plan.length);
    await until(({ attempts }) => attempts >= ((index + 0.4) / plan.length) * transactions);
    await FAULTS[fault]();
    seen.faults[fault] = (seen.faults[fault] ?? 0) + 1;
  }
  await allowWriters(1);
  const isQuiet = () => ['first', 'second'].every((path) => bus.messages(path).length === 0);
  // A handler commits its outbox row before it completes its message, so nothing hides between these looks.
  await until(async ({ attempts, waiting }) => {
    const accepted = seen.accepted;
    if (attempts < transactions || waiting > 0 || !isQuiet()) return false;
    return (await progress()).waiting === 0 && seen.accepted === accepted;
  });

  const counts = {};
  for (const [name, query] of Object.entries(CHECKS)) counts[name] = (await pool.query(query)).rowCount;
  counts['dead letters'] = bus.counts('first').deadLetter + bus.counts('second').deadLetter;
  for (const [name, count] of Object.entries(counts)) if (count > 0) problems.push(`${count} ${name}.`);
  if (seen.resent === 0) problems.push('No message was sent twice, so the faults have missed.');

  const totals =
    await pool.query(`SELECT count(*)::int AS transactions, count(*) FILTER (WHERE NOT committed)::int AS "rolled back",
    (SELECT count(*)::int FROM written) AS "messages committed", (SELECT count(*)::int FROM effects) AS effects FROM attempts`);
  const seconds = Math.round((Date.now() - began) / 1000);
  console.table({
    ...totals.rows[0],
    ...seen.faults,
    'messages sent again': seen.resent,
    ...counts,
    seconds,
  });
} finally {
  await Promise.all(members.map((member) => member.kill()));
  await bus.stop();
  await pool.query(`DROP SCHEMA ${schema} CASCADE`);
  await pool.end();
}
for (const problem of problems) console.error(problem);
process.exitCode = problems.length > 0 ? 1 : 0;
