// The emulator's cost per message beside that of one SDK client. Each has a process, so each has its own CPU time.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { cpus, loadavg } from 'node:os';
import { fileURLToPath } from 'node:url';
import { ServiceBusClient } from '@azure/service-bus';

const ROUNDS = 5;
const MESSAGES = 10_000;
const SESSIONS_VISITED = 100;
const MESSAGES_PER_SESSION = 10;
const body = Buffer.alloc(1024, 'x');

const cpuMicroseconds = () => Object.values(process.cpuUsage()).reduce((user, system) => user + system);
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

async function serve() {
  const { ServiceBusEmulator } = await import('nestjs-servicebus/emulator');
  const began = performance.now();
  const bus = await ServiceBusEmulator.start({ queues: { plain: {}, sessions: { requiresSession: true } } });
  process.send({ startMs: performance.now() - began, connectionString: bus.connectionString });
  process.on('message', () => process.send({ cpu: cpuMicroseconds(), rss: process.memoryUsage.rss() }));
  process.on('disconnect', () => void bus.stop());
}

async function withEmulator(use) {
  const child = fork(fileURLToPath(import.meta.url), ['serve']);
  const [{ startMs, connectionString }] = await once(child, 'message');
  const client = new ServiceBusClient(connectionString);
  const usage = async () => {
    child.send('usage');
    return (await once(child, 'message'))[0];
  };
  try {
    return await use({ client, usage, startMs });
  } finally {
    await client.close();
    child.disconnect();
  }
}

/** Runs the steps in turn, for one round of warming up and then ROUNDS more. Reports each step's medians. */
async function measure(usage, count, steps) {
  const samples = Object.keys(steps).map(() => []);
  for (let round = 0; round <= ROUNDS; round++) {
    for (const [index, step] of Object.values(steps).entries()) {
      const before = { emulator: (await usage()).cpu, client: cpuMicroseconds(), time: performance.now() };
      await step();
      const [seconds, client] = [(performance.now() - before.time) / 1000, cpuMicroseconds() - before.client];
      if (round > 0)
        samples[index].push({ seconds, client, emulator: (await usage()).cpu - before.emulator });
    }
  }
  const { rss } = await usage();
  return Object.keys(steps).map((step, index) => {
    const of = (name) => median(samples[index].map((sample) => sample[name]));
    return {
      step,
      'messages/s': Math.round(count / of('seconds')),
      'emulator µs': Math.round(of('emulator') / count),
      'client µs': Math.round(of('client') / count),
      'emulator MB': Math.round(rss / 2 ** 20),
    };
  });
}

async function sendBatches(sender, count, fieldsOf = () => ({})) {
  for (let sent = 0; sent < count; sent += 200) {
    await sender.sendMessages(
      Array.from({ length: 200 }, (_, index) => ({ body, ...fieldsOf(sent + index) })),
    );
  }
}

async function sendSingly(sender, count) {
  let left = count;
  const caller = async () => {
    while (left-- > 0) await sender.sendMessages({ body });
  };
  await Promise.all(Array.from({ length: 64 }, caller));
}

async function complete(receiver, count) {
  for (let left = count; left > 0;) {
    const messages = await receiver.receiveMessages(Math.min(left, 500));
    await Promise.all(messages.map((message) => receiver.completeMessage(message)));
    left -= messages.length;
  }
}

const RECEIVING = { maxAutoLockRenewalDurationInMs: 0, skipParsingBodyAsJson: true };

const withBacklog = (backlog) =>
  withEmulator(async ({ client, usage }) => {
    const [sender, receiver] = [client.createSender('plain'), client.createReceiver('plain', RECEIVING)];
    await sendBatches(sender, backlog);
    const rows = await measure(usage, MESSAGES, {
      'send singly': () => sendSingly(sender, MESSAGES),
      'receive, complete': () => complete(receiver, MESSAGES),
    });
    const [batches] = await measure(usage, MESSAGES, {
      'send in batches': () => sendBatches(sender, MESSAGES),
    });
    return [...rows, batches].map((row) => ({ holding: `${backlog} messages`, ...row }));
  });

const withSessions = (sessions) =>
  withEmulator(async ({ client, usage }) => {
    const sender = client.createSender('sessions');
    let sent = 0;
    const nextSession = () => ({ sessionId: String(Math.floor(sent++ / MESSAGES_PER_SESSION)) });
    await sendBatches(sender, sessions * MESSAGES_PER_SESSION, nextSession);
    const count = SESSIONS_VISITED * MESSAGES_PER_SESSION;
    const rows = await measure(usage, count, {
      'send, accept, receive, complete, close': async () => {
        await sendBatches(sender, count, nextSession);
        let left = SESSIONS_VISITED;
        const worker = async () => {
          while (left-- > 0) {
            const receiver = await client.acceptNextSession('sessions', RECEIVING);
            await complete(receiver, MESSAGES_PER_SESSION);
            await receiver.close();
          }
        };
        await Promise.all(Array.from({ length: 16 }, worker));
      },
    });
    return rows.map((row) => ({ holding: `${sessions} sessions`, ...row }));
  });

async function report() {
  console.log(
    `Node ${process.version}, ${cpus().length} x ${cpus()[0].model}, load ${loadavg()[0].toFixed(1)}`,
  );
  const starts = [];
  while (starts.length < ROUNDS) starts.push(await withEmulator(({ startMs }) => startMs));
  console.log(`The first start() of a process takes ${median(starts).toFixed(1)} ms.`);
  const rows = [];
  for (const backlog of [10_000, 500_000]) rows.push(...(await withBacklog(backlog)));
  for (const sessions of [100, 50_000]) rows.push(...(await withSessions(sessions)));
  console.table(rows);
}

await (process.argv[2] === 'serve' ? serve() : report());
