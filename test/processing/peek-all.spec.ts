import Long from 'long';
import { Connection } from '../../lib/connection/connection.js';
import { peekAll } from '../../lib/processing/reprocessing/peek-all.js';
import { events, onEvent } from '../support/handlers.js';
import { cleanUp, sdkClient, sendRaw, startApp, startBus } from '../support/harness.js';

const READINGS = ['merged', 'any-partition', 'named-partition'];
const queues = { q: { enablePartitioning: true } };
const numbersIn = (bus) =>
  bus
    .messages('q')
    .map(({ sequenceNumber }) => sequenceNumber)
    .sort((a, b) => a.compare(b))
    .map(String);

async function peeked(bus, from = Long.ZERO, mostPerPeek = Infinity) {
  const connection = new Connection({ connection: bus.connectionString });
  cleanUp(() => connection.close());
  const numbers: string[] = [];
  const source = connection.openSource({ entity: 'q' });
  const peek = source.peek.bind(source);
  source.peek = (start, count, options) => peek(start, Math.min(count, mostPerPeek), options);
  for await (const page of peekAll(source, from, 4))
    numbers.push(...page.map(({ sequenceNumber }) => String(sequenceNumber)));
  return numbers;
}

describe.each(READINGS)('where a partitioned peek is answered as %s', (partitionedPeek) => {
  test.each(['empty', 'refused'])(
    'every message is peeked once, with %s unknown partitions',
    async (unknown) => {
      const assume = { partitionedPeek, peekOfUnknownPartition: unknown };
      const bus = await startBus({ tier: 'Premium', partitions: 4, queues, assume });
      expect(await peeked(bus)).toEqual([]);
      await sendRaw(bus, 'q', ...events('e', 30));
      const all = numbersIn(bus);
      expect(await peeked(bus)).toEqual(all);
      expect(await peeked(bus, Long.fromString(all[11]))).toEqual(all.slice(11));
      expect(await peeked(bus, Long.fromString(all[6]).add(100))).toEqual(all.slice(7));
    },
  );

  test('48 messages on 16 partitions take a few peeks each', async () => {
    const bus = await startBus({ queues, assume: { partitionedPeek } });
    await sendRaw(bus, 'q', ...events('e', 48));
    expect(await peeked(bus)).toEqual(numbersIn(bus));
    expect(bus.operations().peek).toBeLessThan(partitionedPeek === 'any-partition' ? 350 : 80);
  });

  test('a replay reaches the dead letters of all 16 partitions', async () => {
    const bus = await startBus({ queues, assume: { partitionedPeek } });
    let isBroken = true;
    const controllers = [onEvent('e', (_, context) => isBroken && context.deadLetter({ reason: 'broken' }))];
    const { server } = await startApp(bus, { queue: 'q' }, { controllers });
    await sendRaw(bus, 'q', ...events('e', 40));
    await bus.until(() => bus.counts('q').deadLetter === 40);
    isBroken = false;
    expect(await server.replayDeadLetters('default')).toEqual({ succeeded: 40, failed: 0, skipped: 0 });
  });
});

test('every message is peeked where each peek gives only one', async () => {
  const bus = await startBus({ tier: 'Premium', partitions: 2, queues });
  await sendRaw(bus, 'q', ...events('e', 8));
  expect(await peeked(bus, Long.ZERO, 1)).toEqual(numbersIn(bus));
});

test('every message is peeked where one fills a page by itself', async () => {
  const q = { enablePartitioning: true, maxMessageSizeInKilobytes: 2_048 };
  const bus = await startBus({ tier: 'Premium', partitions: 2, queues: { q } });
  const sender = sdkClient(bus).createSender('q');
  // Messages without a key go to the two partitions in turn.
  for (const bytes of [1, 1, 1, 1, ...Array(6).fill(1_100_000), 1, 1])
    await sender.sendMessages({ body: Buffer.alloc(bytes) });
  expect(await peeked(bus)).toEqual(numbersIn(bus));
});

test('an entity without partitions costs no peek beyond its pages and the empty one', async () => {
  const bus = await startBus({ queues: { q: {} } });
  await sendRaw(bus, 'q', ...events('e', 10));
  expect(await peeked(bus)).toEqual(numbersIn(bus));
  expect(bus.operations().peek).toBe(4);
});
