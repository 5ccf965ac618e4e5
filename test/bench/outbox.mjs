// The relay beside a loop that sends and deletes row by row, on a PostgreSQL server:
//   .ci/postgres npm run bench:outbox
// The emulator has a process of its own. Rounds of the things compared alternate, so that they share any noise.
import 'reflect-metadata';
import { fork } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { on, once } from 'node:events';
import { cpus, loadavg } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { ServiceBusClient } from '@azure/service-bus';
import { NestFactory } from '@nestjs/core';
import { ServiceBusModule } from 'nestjs-servicebus';
import { Outbox, OutboxModule, PostgresStore, fromPg } from 'nestjs-servicebus/outbox';
import pg from 'pg';

const ROUNDS = 5;
const BACKLOG = 10_000;
const DEEP_BACKLOG = 500_000;
const LOOP_ROWS = 1_000;
const BATCH = 1_000;
const IDLE_WRITES = 40;
const body = { text: 'x'.repeat(500) };

const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];
const round = (value, digits = 0) => Number(value.toFixed(digits));
const clock = () => Number(process.hrtime.bigint()) / 1e6;

async function serve() {
  const { ServiceBusEmulator } = await import('nestjs-servicebus/emulator');
  const bus = await ServiceBusEmulator.start({ queues: { plain: {}, sessions: { requiresSession: true } } });
  let taken = 0;
  const purge = () => {
    taken += bus.counts('plain').active + bus.counts('sessions').active;
    bus.purge();
  };
  // As consumers would.
  setInterval(purge, 1_000).unref();
  process.on('message', (order) => {
    if (order === 'report arrivals') bus.on('accepted', () => process.send({ arrivedAt: clock() }));
    purge();
    process.send({ taken });
  });
  process.on('disconnect', () => void bus.stop());
  process.send({ connection: bus.connectionString });
}

/** Ends a drain after so many turns, so that a part of a deep backlog can be timed. */
class MeteredStore extends PostgresStore {
  turnsLeft = Infinity;

  async takeTurn(...args) {
    const end = await super.takeTurn(...args);
    return --this.turnsLeft > 0 ? end : 'drained';
  }
}

class Bench {
  pool = new pg.Pool({ connectionString: process.env.DATABASE_URL });
  database = fromPg(this.pool);
  schemas = new Set();

  constructor(emulator, connection) {
    Object.assign(this, { emulator, connection });
  }

  async startApp(name, relay = false) {
    const schema = `bench_${process.pid}_${name}`;
    this.schemas.add(schema);
    const store = new MeteredStore(this.database, { schema, migrate: true });
    const imports = [
      ServiceBusModule.forRoot({ connection: this.connection }),
      ServiceBusModule.forFeature({
        senders: { plain: { queue: 'plain' }, sessions: { queue: 'sessions' } },
      }),
      OutboxModule.forRoot({ store, relay }),
    ];
    const app = await NestFactory.createApplicationContext(
      { module: class {}, imports },
      { logger: ['warn', 'error'] },
    );
    return { schema, store, outbox: app.get(Outbox), close: () => app.close() };
  }

  async fill({ outbox }, queue, count) {
    for (let written = 0; written < count; written += BATCH) {
      const ids = Array.from({ length: BATCH / 10 }, () => randomUUID());
      const messages = Array.from({ length: BATCH }, (_, index) => ({
        pattern: 'order.placed',
        body,
        sessionId: queue === 'sessions' ? ids[index % ids.length] : undefined,
      }));
      await this.database.transaction((tx) => outbox.add(tx, queue, messages));
    }
  }

  async ask(order) {
    this.emulator.send(order);
    return (await once(this.emulator, 'message'))[0].taken;
  }

  /** Messages a second, after checking that exactly `count` arrived. */
  async rate(count, drain) {
    const before = await this.ask('count');
    const began = clock();
    await drain();
    const seconds = (clock() - began) / 1000;
    const arrived = (await this.ask('count')) - before;
    if (arrived !== count) throw new Error(`${arrived} messages arrived, not ${count}.`);
    return count / seconds;
  }

  relayRate({ outbox, store }, count) {
    store.turnsLeft = count / BATCH;
    return this.rate(count, () => outbox.flush());
  }

  /** At its best: it reads all rows in one query, takes no lock, and uses the bare SDK. */
  async rowByRow({ schema }, sender) {
    const { rows } = await this.pool.query(`SELECT * FROM ${schema}.outbox ORDER BY id`);
    for (const { destination, id, fields, body } of rows) {
      await sender.sendMessages({ ...JSON.parse(fields), body });
      await this.pool.query(`DELETE FROM ${schema}.outbox WHERE destination = $1 AND id = $2`, [
        destination,
        id,
      ]);
    }
  }

  /** The medians of the steps, after a round of warming up. */
  async alternate(...steps) {
    const samples = steps.map(() => []);
    for (let count = 0; count <= ROUNDS; count++) {
      for (const [index, step] of steps.entries()) samples[index].push(await step());
    }
    return samples.map((values) => median(values.slice(1)));
  }

  async drain(queue) {
    const app = await this.startApp('short');
    const client = new ServiceBusClient(this.connection);
    const sender = client.createSender(queue);
    const [relay, loop] = await this.alternate(
      () => this.fill(app, queue, BACKLOG).then(() => this.relayRate(app, BACKLOG)),
      () =>
        this.fill(app, queue, LOOP_ROWS).then(() => this.rate(LOOP_ROWS, () => this.rowByRow(app, sender))),
    );
    await Promise.all([client.close(), app.close()]);
    return { queue, 'relay/s': round(relay), 'row by row/s': round(loop), times: round(relay / loop, 1) };
  }

  async depth(queue) {
    const [short, deep] = [await this.startApp('short'), await this.startApp('deep')];
    await this.fill(deep, queue, DEEP_BACKLOG - BACKLOG);
    const [few, many] = await this.alternate(
      ...[short, deep].map(
        (app) => () => this.fill(app, queue, BACKLOG).then(() => this.relayRate(app, BACKLOG)),
      ),
    );
    const rest = await this.relayRate(deep, DEEP_BACKLOG - BACKLOG);
    await Promise.all([short.close(), deep.close()]);
    return {
      queue,
      '10,000 waiting/s': round(few),
      '500,000 waiting/s': round(many),
      ratio: round(many / few, 2),
      'to the end/s': round(rest),
    };
  }

  /** From the call of COMMIT to the broker's acceptance. A relay in another app hears nothing of the write. */
  async latency(where) {
    const relay = await this.startApp('idle', true);
    const writer = where === 'same app' ? relay : await this.startApp('idle');
    const arrivals = on(this.emulator, 'message');
    const samples = [];
    for (let count = 0; count < IDLE_WRITES; count++) {
      await sleep(250 + 100 * Math.random());
      const committedAt = await this.database.transaction((tx) =>
        writer.outbox.add(tx, 'plain', { body }).then(clock),
      );
      samples.push((await arrivals.next()).value[0].arrivedAt - committedAt);
    }
    await arrivals.return();
    await Promise.all([...new Set([relay, writer])].map((app) => app.close()));
    return {
      relay: where,
      'median ms': round(median(samples), 1),
      'slowest ms': round(Math.max(...samples), 1),
    };
  }

  async run(parts) {
    const [{ server_version: version }] = (await this.pool.query('SHOW server_version')).rows;
    console.log(`${cpus().length} x ${cpus()[0].model}, Node ${process.version}, PostgreSQL ${version}`);
    const tables = {
      drain: async () => [await this.drain('plain'), await this.drain('sessions')],
      depth: async () => [await this.depth('sessions')],
      latency: async () => (
        await this.ask('report arrivals'),
        [await this.latency('same app'), await this.latency('other app')]
      ),
    };
    for (const [name, measure] of Object.entries(tables)) {
      if (parts.length > 0 && !parts.includes(name)) continue;
      console.table(await measure());
      console.log(`Load ${loadavg()[0].toFixed(1)}`);
    }
  }

  async close() {
    for (const schema of this.schemas) await this.pool.query(`DROP SCHEMA IF EXISTS ${schema} CASCADE`);
    await this.pool.end();
    this.emulator.disconnect();
  }
}

if (process.argv[2] === 'serve') await serve();
else {
  if (!process.env.DATABASE_URL)
    throw new Error('Set DATABASE_URL, or run: .ci/postgres npm run bench:outbox');
  const emulator = fork(fileURLToPath(import.meta.url), ['serve']);
  const bench = new Bench(emulator, (await once(emulator, 'message'))[0].connection);
  await bench.run(process.argv.slice(2)).finally(() => bench.close());
}
