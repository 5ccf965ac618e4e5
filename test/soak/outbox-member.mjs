// One writer, relay or consumer of the proof in outbox.mjs.
import 'reflect-metadata';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern, Payload } from '@nestjs/microservices';
import { ServiceBusModule, ServiceBusServer } from 'nestjs-servicebus';
import { Inbox, InboxTransaction, Outbox, OutboxModule, fromPg } from 'nestjs-servicebus/outbox';
import pg from 'pg';

const SESSIONS = 48;
const ROLLBACK_SHARE = 0.1;
const FAILURE_SHARE = 0.01;

const { role, index, quota, schema, connection } = JSON.parse(process.argv[2]);
// Smaller than a consumer's concurrency.
const pool = new pg.Pool({
  connectionString: process.env.DATABASE_URL,
  options: `-c search_path=${schema}`,
  max: 6,
});
const database = fromPg(pool);
let outbox;

class Rollback extends Error {}

function stage(name, next) {
  class Stage {
    async apply(change, tx) {
      const { token, session, version } = change;
      await tx.query('INSERT INTO effects (stage, token, session, version) VALUES ($1, $2, $3, $4)', [
        name,
        token,
        session,
        version,
      ]);
      if (next) await outbox.add(tx, next, { pattern: 'changed', body: change, sessionId: session });
      if (Math.random() < FAILURE_SHARE) throw new Error('Failed after its work');
    }
  }
  Payload()(Stage.prototype, 'apply', 0);
  InboxTransaction()(Stage.prototype, 'apply', 1);
  const method = Object.getOwnPropertyDescriptor(Stage.prototype, 'apply');
  for (const decorate of [EventPattern('changed', { endpoint: name }), Inbox()])
    decorate(Stage.prototype, 'apply', method);
  Controller()(Stage);
  return Stage;
}

/** One to three changes of one account. Their tokens are new in each attempt, so a rolled-back one would show. */
async function change(tx, number) {
  const session = `account-${Math.floor(Math.random() * SESSIONS)}`;
  const count = Math.random() < 0.9 ? 1 : 3;
  const { rows } = await tx.query(
    'INSERT INTO accounts VALUES ($1, $2) ON CONFLICT (session) DO UPDATE SET version = accounts.version + $2 RETURNING version',
    [session, count],
  );
  const changes = Array.from({ length: count }, (_, n) => ({
    token: randomUUID(),
    session,
    version: rows[0].version - count + n + 1,
  }));
  await outbox.add(
    tx,
    'first',
    changes.map((body) => ({ pattern: 'changed', body, sessionId: session })),
  );
  await tx.query('INSERT INTO written SELECT * FROM json_populate_recordset(NULL::written, $1)', [
    JSON.stringify(changes),
  ]);
  await tx.query('INSERT INTO attempts VALUES ($1, $2, true)', [index, number]);
  // Now and then younger rows commit first.
  if (Math.random() < 0.02) await sleep(50);
  if (Math.random() < ROLLBACK_SHARE) throw new Rollback();
}

async function write() {
  let allowed = 0;
  process.on('message', (share) => (allowed = Math.ceil(share * quota)));
  for (let number; ;) {
    try {
      // After a lost connection only the database knows whether the commit worked.
      number ??= (await pool.query('SELECT count(*)::int FROM attempts WHERE writer = $1', [index])).rows[0]
        .count;
      while (number >= allowed) await once(process, 'message');
      await database
        .transaction((tx) => change(tx, number))
        .catch((error) => {
          if (!(error instanceof Rollback)) throw error;
          return pool.query('INSERT INTO attempts VALUES ($1, $2, false)', [index, number]);
        });
      number++;
    } catch {
      number = undefined;
      await sleep(100);
    }
  }
}

const endpoints = { first: { queue: 'first' }, second: { queue: 'second' } };
const receiving = { endpoints, sessions: true, retry: { maxAttempts: 1000, delayMs: 20, maxDelayMs: 500 } };
const root = {
  module: class {},
  imports: [
    ServiceBusModule.forRoot({ connection, ...(role === 'consumer' && receiving) }),
    ServiceBusModule.forFeature({ senders: endpoints }),
    OutboxModule.forRoot({ database, schema, relay: role === 'relay' }),
  ],
  controllers: role === 'consumer' ? [stage('first', 'second'), stage('second')] : [],
};

process.on('disconnect', () => process.exit());
const settings = { logger: false, abortOnError: false };
if (role === 'consumer') {
  const strategy = { inject: [ServiceBusServer], useFactory: (strategy) => ({ strategy }) };
  const app = await NestFactory.createMicroservice(root, { ...settings, ...strategy });
  outbox = app.get(Outbox);
  await app.listen();
} else outbox = (await NestFactory.createApplicationContext(root, settings)).get(Outbox);
if (role === 'writer') void write();
process.send('ready');
