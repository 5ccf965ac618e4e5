import { ServiceBusModule } from 'nestjs-servicebus';
import { onEvent } from '../support/handlers.js';
import { cleanUp, drained, sendRaw, startApp, startBus } from '../support/harness.js';
import { transcriptOf } from '../transactions/transcript.js';
import { Wiretap } from '../transactions/wiretap.js';
import { buildJava, INSTALL_TIMEOUT_MS, type Program } from './programs.js';

let java: Program;

beforeAll(async () => {
  java = await buildJava();
}, INSTALL_TIMEOUT_MS);

async function setUp() {
  const bus = await startBus({
    queues: { orders: {}, invoices: {} },
    topics: { events: { subscriptions: { all: {} } } },
  });
  await sendRaw(bus, 'orders', { subject: 'order', body: Buffer.from('1') });
  const tap = await Wiretap.start(bus);
  cleanUp(() => tap.stop());
  const bodies = (path: string) => bus.messages(path).map(({ body }) => body.toString());
  return {
    bus,
    tap,
    bodies,
    everything: () => ['orders', 'invoices', 'events/Subscriptions/all'].map(bodies),
  };
}

/** The Java program waits for each send, and we make ours at once, so those alone are sorted. */
function inPhases(lines: string[]) {
  const work = lines.filter((line) => !line.startsWith('attach'));
  return {
    links: lines.filter((line) => line.startsWith('attach')),
    beginning: work.slice(0, 2),
    sends: work.slice(2, -4).sort(),
    end: work.slice(-4),
  };
}

describe("Transactions of Microsoft's Java SDK", () => {
  it('commit a completion, a send and a schedule, none of which shows before', async () => {
    const { bus, bodies } = await setUp();
    const seen = await java(bus.connectionString, 'transaction', 'orders', 'commit');
    expect(seen.before).toEqual(['1']);
    expect(bodies('orders').sort()).toEqual(['scheduled', 'sent']);
    const scheduled = bus.messages('orders').find(({ state }) => state === 'scheduled')!;
    expect(scheduled.sequenceNumber.toNumber()).toBe(seen.scheduled);
  });

  it('roll all three back', async () => {
    const { bus, bodies } = await setUp();
    await java(bus.connectionString, 'transaction', 'orders', 'rollback');
    expect(bodies('orders')).toEqual(['1']);
  });

  it('roll back across entities', async () => {
    const { bus, everything } = await setUp();
    await java(bus.connectionString, 'transaction-across', 'orders', 'invoices', 'events', 'rollback');
    expect(everything()).toEqual([['1'], [], []]);
  });

  it('are refused past 100 messages, and on a second entity', async () => {
    const { bus, everything } = await setUp();
    expect(await java(bus.connectionString, 'transaction-refusals', 'orders', 'invoices')).toEqual({
      tooMany: expect.stringContaining('more than 100 messages'),
      secondEntity: expect.stringContaining('cannot span multiple top-level entities'),
      secondReceiver: expect.stringContaining('cannot span multiple top-level entities'),
    });
    expect(everything()).toEqual([['1'], [], []]);
  });

  it('commit across entities with the same links, sessions and states as a transactional endpoint', async () => {
    const theirs = await setUp();
    await java(theirs.tap.connectionString, 'transaction-across', 'orders', 'invoices', 'events', 'commit');
    expect(theirs.everything()).toEqual([[], ['first'], ['second']]);

    const ours = await setUp();
    const handler = onEvent('order', (_, context) => {
      context.send('invoices', { body: Buffer.from('first') });
      context.send('events', { body: Buffer.from('second') });
    });
    const senders = { invoices: { queue: 'invoices' }, events: { topic: 'events' } };
    const { app } = await startApp(
      ours.bus,
      { connection: ours.tap.connectionString, queue: 'orders', transactional: true },
      { controllers: [handler], imports: [ServiceBusModule.forFeature({ senders })] },
    );
    await drained(ours.bus, 'orders');
    await app.close();
    expect(ours.everything()).toEqual(theirs.everything());

    const [javaLines, ourLines] = [theirs, ours].map(({ tap }) => transcriptOf(tap.frames));
    // We start each connection with an empty transaction, to learn whether the namespace has them.
    expect(ourLines.splice(1, 4)).toContain('roll back txn 1, unsettled');
    expect(inPhases(ourLines.map((line) => line.replace('txn 2', 'txn 1')))).toEqual(inPhases(javaLines));
    expect(inPhases(javaLines)).toEqual({
      links: ['sender coordinator', 'receiver orders', 'sender invoices', 'sender events'].map(
        (link) => `attach ${link} on session 1`,
      ),
      beginning: ['declare, unsettled: none', 'answer from coordinator: declared txn 1'],
      sends: [
        'answer from events: accepted in txn 1',
        'answer from invoices: accepted in txn 1',
        'send to events, unsettled: txn 1',
        'send to invoices, unsettled: txn 1',
      ],
      end: [
        'settle on orders: accepted in txn 1',
        'answer from orders: accepted in txn 1',
        'commit txn 1, unsettled',
        'answer from coordinator: accepted',
      ],
    });
  });
});
