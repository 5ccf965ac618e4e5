import { ServiceBusModule } from '../../../lib/index.js';
import { fail, onEvent, range } from '../../support/handlers.js';
import { deadLetters, drained, gate, logs, sendRaw, startApp, startBus } from '../../support/harness.js';
import { outcomesOf } from '../consume.js';
import { PARKING, entries, startLedger } from './ledger.js';

const HOUR_MS = 3_600_000;

describe('a skip', () => {
  it('that is called again during its resume leaves out no message that fails later', async () => {
    const { bus, send, idle, replica, apply, poisoned } = await startLedger();
    const [reached, proceed] = [gate(), gate()];
    const { resume, list } = await replica({}, async (name) => {
      if (name === 'A3') await (reached.open(), proceed);
      apply(name);
    });
    await send('A2', 'A3');
    await idle();
    poisoned.add('A3');
    const first = resume('skip');
    await reached;
    const second = resume('skip');
    // The broker answers peeks in order, so the second skip has looked at the session when this list comes.
    await list();
    proceed.open();
    await first;
    expect(await second).toMatchObject({ skipped: 0, stillParked: { messageId: 'A3' } });
    expect(deadLetters(bus, 'ledger')).toMatchObject([{ messageId: 'A2' }]);
  });

  it('reads no other session', async () => {
    const { bus, send, idle, replica } = await startLedger();
    const { server, resume } = await replica();
    await send('A2');
    await idle();
    await server.pause();
    await send(...range(1_000).map((n) => `B${n}`));
    const before = bus.operations().peek;
    await resume('skip', 'C');
    expect(bus.operations().peek - before).toBeLessThan(5);
  });

  it('reaches a session whose id is empty', async () => {
    const { bus, idle, replica } = await startLedger();
    const { resume, list } = await replica();
    await sendRaw(bus, 'ledger', { ...entries('A2')[0], sessionId: '' });
    await idle();
    const [{ sessionId }] = await list();
    expect(await resume('skip', sessionId)).toEqual({ succeeded: 0, failed: 0, skipped: 1 });
  });
});

describe('processDeferred', () => {
  it('finds the messages of all sessions of a partitioned queue', async () => {
    const { bus, send, idle, replica, applied, apply } = await startLedger({
      queue: { enablePartitioning: true },
    });
    const { server } = await replica({}, (name, context) =>
      context.getMessage().state === 'deferred' ? apply(name) : context.defer(),
    );
    await send('A1', 'B1', 'C1', 'D1');
    await idle();
    const numbers = bus.messages('ledger').map(({ sequenceNumber }) => sequenceNumber);
    // The lowest partition comes first, because any higher one may answer a peek in its place.
    numbers.sort((a, b) => a.compare(b));
    await server.processDeferred('ledger', numbers);
    expect([...applied].sort()).toEqual(['A1', 'B1', 'C1', 'D1']);
  });

  it('leaves a message alone that is parked while it waits for the session', async () => {
    const { send, replica, applied, apply, poisoned } = await startLedger();
    const [reached, proceed] = [gate(), gate()];
    const { server, list } = await replica({ retry: { maxAttempts: 1, delayMs: 0 } }, async (name) => {
      await (reached.open(), proceed);
      try {
        apply(name);
      } finally {
        poisoned.clear();
      }
    });
    await send('A2');
    await reached;
    const report = server.processDeferred('ledger', [1]);
    await list();
    proceed.open();
    expect(await report).toMatchObject({ skipped: 1 });
    expect([...applied]).toEqual([]);
  });
});

describe('many resumes at once', () => {
  it('lock no more sessions than there are slots', async () => {
    const { bus, idle, replica } = await startLedger();
    let isFixed = false;
    let mostLocked = 0;
    const options = { maxConcurrentSessions: 2, retry: { maxAttempts: 1 }, breaker: false };
    const { server, resume } = await replica(options, () => {
      if (!isFixed) fail('no');
      mostLocked = Math.max(mostLocked, bus.links().filter(({ sessionId }) => sessionId).length);
    });
    const ids = range(12).map(String);
    await sendRaw(bus, 'ledger', ...ids.map((sessionId) => ({ ...entries('A1')[0], sessionId })));
    await idle();
    await server.pause();
    await bus.until(() => !bus.links().some(({ sessionId }) => sessionId));
    isFixed = true;
    const reports = await Promise.all(ids.map((id) => resume('retry', id)));
    expect(reports).toEqual(ids.map(() => ({ succeeded: 1, failed: 0, skipped: 0 })));
    expect(mostLocked).toBeLessThanOrEqual(2);
  });
});

describe('a message that expires while a resume runs it', () => {
  async function start(transactional: boolean, end: () => void) {
    const bus = await startBus({ queues: { ledger: { requiresSession: true }, out: {} } });
    let isResuming = false;
    const handler = async (name, context) => {
      if (name === 'B1') return;
      context.send('out', { body: name });
      if (name !== 'A1') return;
      if (!isResuming) fail('no');
      // The replica learns the broker's time from a message.
      await Promise.all([outcomes.reach(outcomes.length + 1), sendRaw(bus, 'ledger', ...entries('B1'))]);
      end();
    };
    const { server } = await startApp(
      bus,
      { queue: 'ledger', transactional, ...PARKING },
      {
        controllers: [onEvent('e', handler)],
        imports: [ServiceBusModule.forFeature({ senders: { out: { queue: 'out' } } })],
      },
    );
    const outcomes = outcomesOf(server);
    await sendRaw(bus, 'ledger', { ...entries('A1')[0], timeToLive: HOUR_MS }, ...entries('A2'));
    await drained(bus, 'ledger');
    await bus.until(() => !bus.links().some(({ sessionId }) => sessionId));
    bus.advanceClock(HOUR_MS + 1);
    isResuming = true;
    return { bus, resume: (action) => server.resumeSession('default', 'A', action) };
  }

  it.each([
    ['fails again', false, () => fail('still no')],
    ['can no longer commit its transaction', true, () => {}],
  ])('keeps the session parked if it %s', async (_, transactional, end) => {
    const { bus, resume } = await start(transactional, end);
    expect(await resume('retry')).toMatchObject({
      failed: 1,
      stillParked: { messageId: 'A1', reason: 'Expired' },
    });
    expect(bus.messages('out')).toEqual([]);
    expect(await resume('skip')).toEqual({ succeeded: 1, failed: 0, skipped: 1 });
    expect(logs).toContainEqual(expect.stringMatching(/Message "A1".* is dropped.*Expired/));
  });
});
