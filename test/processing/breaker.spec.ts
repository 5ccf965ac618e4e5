import { RetryLaterException } from '../../lib/index.js';
import { LostAttempts } from '../../lib/processing/settling/lost-attempts.js';
import { events, fail, onEvent, range } from '../support/handlers.js';
import {
  Journal,
  deadLetters,
  drained,
  gate,
  logs,
  sendRaw,
  startApp,
  startBus,
} from '../support/harness.js';
import { consume, lockAfterTwoCrashes } from './consume.js';

// Ten attempts take a tenth of a second, and no hold runs out while a test lasts.
const retry = { delayMs: 1, maxDelayMs: 20 };
const breaker = { maxHoldMs: 600_000 };

async function serve(handler, options: any = {}, queue = {}) {
  const bus = await startBus({ queues: { q: queue, retries: queue } });
  const runs = new Journal();
  const noting = (data, context) => (runs.push(data), handler(data, context));
  const { server, app } = await startApp(
    bus,
    { queue: 'q', breaker, ...options, retry: { ...retry, ...options.retry } },
    { controllers: [onEvent('e', noting), onEvent('other', () => {})] },
  );
  const changes = new Journal();
  server.on('breaker', (change) => changes.push(change));
  const letters = () => [...deadLetters(bus, 'q'), ...deadLetters(bus, 'retries')];
  return { bus, app, server, runs, changes, letters };
}

const inSessions = (count) =>
  range(count).map((n) => ({ ...events('e', 1)[0], body: n, sessionId: `s${n % 8}` }));

describe('an outage', () => {
  it.each([
    ['ten deliveries', {}, {}],
    ['three deliveries', {}, { maxDeliveryCount: 3 }],
    ['a retry queue', { retry: { queue: 'retries' } }, { maxDeliveryCount: 3 }],
    ['sessions', { sessions: true }, { maxDeliveryCount: 3, requiresSession: true }],
    ['transactions', { transactional: true }, { maxDeliveryCount: 3 }],
  ])('costs no message with %s', async (_, options: any, queue) => {
    let isDown = true;
    const handled = new Journal();
    const { bus, server, runs, changes, letters } = await serve(
      (n) => (isDown ? fail('down') : handled.push(n)),
      options,
      queue,
    );
    await sendRaw(bus, 'q', ...(options.sessions ? inSessions(24) : events('e', 24)));
    await runs.until(() => runs.filter((n) => n === 0).length > 12);
    expect(server.getActivity().default).toMatchObject({ state: 'running', openBreakers: 1 });
    isDown = false;
    await handled.reach(24);

    expect(letters()).toEqual([]);
    expect([...changes]).toEqual([
      {
        endpoint: 'default',
        pattern: 'e',
        state: 'open',
        error: expect.objectContaining({ message: 'down' }),
      },
      { endpoint: 'default', pattern: 'e', state: 'closed' },
    ]);
    expect(logs.filter((line) => /The breaker/.test(line))).toHaveLength(2);
    if (options.sessions) expect(handled.filter((n) => n % 8 === 0)).toEqual([0, 8, 16]);
  });

  it.each([
    ['loses its link', (bus) => bus.faults.detachLinks('q')],
    [
      'is shut down and started again',
      async (bus, app, handler) => {
        await app.close();
        await startApp(
          bus,
          { queue: 'q', breaker, retry: { delayMs: 50, maxDelayMs: 300 } },
          { controllers: [onEvent('e', handler)] },
        );
      },
    ],
  ])('costs no message if the replica that holds it %s', async (_, strike) => {
    const [failed, handled] = [new Journal(), new Journal()];
    let isDown = true;
    const handler = (n) => (isDown ? (failed.push(n), fail('down')) : handled.push(n));
    const { bus, app, server, letters } = await serve(
      handler,
      { retry: { maxDelayMs: 300 } },
      { maxDeliveryCount: 3 },
    );
    const delays = new Journal();
    server.on('outcome', ({ delayMs }) => delays.push(delayMs));
    await sendRaw(bus, 'q', ...events('e', 8));
    await delays.until(
      () => delays.filter((ms) => ms > 200).length >= 8 && server.getActivity().default.waiting === 8,
    );
    await strike(bus, app, handler);
    await failed.reach(failed.length + 16);
    isDown = false;
    await handled.reach(8);
    expect(letters()).toEqual([]);
  });

  it('costs no message that is at its last attempt when a replica starts', async () => {
    const options = { retry: { maxAttempts: 3, delayMs: 100, maxDelayMs: 400 } };
    const { bus, app, runs, letters } = await serve(() => fail('down'), options);
    await sendRaw(bus, 'q', ...events('e', 8));
    await runs.reach(24);
    await app.close();
    const again = new Journal();
    const handler = (n) => (again.push(n), fail('down'));
    await startApp(bus, { queue: 'q', breaker, ...options }, { controllers: [onEvent('e', handler)] });
    await again.reach(9);
    expect(letters()).toEqual([]);
  });

  it('costs no lone message of another pattern, until something succeeds', async () => {
    const bus = await startBus({ queues: { q: {} } });
    const [opened, runs] = [gate(), new Journal()];
    const controllers = [
      onEvent('e', () => fail('down')),
      onEvent('quiet', () => (runs.push(1), fail('down'))),
      onEvent('fine', () => {}),
    ];
    const { server } = await startApp(bus, { queue: 'q', breaker, retry }, { controllers });
    server.on('breaker', () => opened.open());
    await sendRaw(bus, 'q', ...events('e', 5));
    await opened;
    await sendRaw(bus, 'q', ...events('quiet', 1));
    await runs.reach(12);
    await sendRaw(bus, 'q', ...events('fine', 1));
    await bus.until(() => deadLetters(bus, 'q').length > 0);
    expect(deadLetters(bus, 'q')).toMatchObject([{ subject: 'quiet' }]);
  });

  it('does cost messages with the breaker off', async () => {
    const { bus, changes, letters } = await serve(() => fail('down'), { breaker: false });
    await sendRaw(bus, 'q', ...events('e', 8));
    await drained(bus, 'q');
    expect([letters().length, changes.length]).toEqual([8, 0]);
  });

  it('that outlasts the default hold ends in dead letters, whatever other patterns do', async () => {
    const { bus, changes, letters } = await serve(() => fail('poison'), {
      breaker: undefined,
      retry: { maxAttempts: 5 },
    });
    await sendRaw(bus, 'q', ...events('e', 8));
    await changes.reach(1);
    await sendRaw(bus, 'q', ...events('other', 1));
    await drained(bus, 'q');
    expect(letters().map(({ deadLetterReason }) => deadLetterReason)).toEqual(Array(8).fill('Error'));
    expect(changes.map(({ state, error }) => `${state} ${error.message}`)).toEqual([
      'open poison',
      'closed poison',
    ]);
  });
});

describe('a message that has lost two of its three attempts to crashes', () => {
  async function runsOf(failures, options = {}, queue = {}) {
    const runs = new Journal();
    const handler = (_, context) => runs.push(context.getAttempt()) <= failures && fail('down');
    const { bus, server, send } = await consume(
      handler,
      { retry: { ...retry, maxAttempts: 3, ...options } },
      queue,
    );
    await server.pause();
    await send(1);
    const crashAgain = await lockAfterTwoCrashes(bus);
    await crashAgain();
    server.resume();
    const letters = () => [...deadLetters(bus, 'work'), ...deadLetters(bus, 'work.retry')];
    await bus.until(() => runs.length > failures || letters().length > 0);
    return { runs: [...runs], letters: letters().map((letter) => letter.deadLetterReason) };
  }

  it('gets them back, also on its last delivery', async () => {
    expect(await runsOf(2, {}, { maxDeliveryCount: 3 })).toEqual({ runs: [3, 3, 3], letters: [] });
  });

  it.each([
    ['under its lock', {}],
    ['through a retry queue', { queue: 'work.retry' }],
  ])('is dead-lettered when it has failed three times: %s', async (_, options) => {
    expect(await runsOf(Infinity, options)).toEqual({ runs: [3, 3, 3], letters: ['Error'] });
    expect(logs.filter((line) => /^warn: .*failed, and is retried/.test(line))).toHaveLength(2);
  });

  it('does not repeat for ever among more such messages than can be remembered', () => {
    const lostAttempts = new LostAttempts({ maxAttempts: 3, maxDelayMs: 60_000 });
    const delivery: any = { attempt: 3, unexplainedDeliveries: 2 };
    let repeating = range(1_024).map(String);
    for (const _ of range(3)) repeating = repeating.filter((id) => lostAttempts.giveBack(id, delivery));
    expect(repeating).toHaveLength(0);
  });

  it('gets none back after an error that is final', async () => {
    expect(await runsOf(Infinity, { shouldRetry: () => false })).toEqual({ runs: [3], letters: ['Error'] });
  });
});

describe('the breaker does not hold up', () => {
  it('healthy messages behind more poison than may wait for a retry', async () => {
    const handled = new Journal();
    const handler = (n) => (n < 30 ? fail('poison') : handled.push(n));
    const options = {
      maxConcurrentCalls: 2,
      prefetchCount: 0,
      retry: { maxWaiting: 20, delayMs: 50, maxDelayMs: 60_000 },
    };
    const { bus } = await serve(handler, options);
    await sendRaw(bus, 'q', ...events('e', 40));
    await handled.reach(10);
  });

  it('messages that a healthy replica can take from a sick one', async () => {
    const { bus, changes, letters } = await serve(() => fail('sick'));
    await sendRaw(bus, 'q', ...events('e', 200));
    await changes.reach(1);
    await startApp(bus, { queue: 'q' }, { controllers: [onEvent('e', () => {})] });
    await drained(bus, 'q');
    expect(letters()).toEqual([]);
  });

  it('messages that succeed at their third attempt', async () => {
    const { bus, runs } = await serve((_, context) => context.getAttempt() < 3 && fail('not yet'));
    await sendRaw(bus, 'q', ...events('e', 5));
    await drained(bus, 'q');
    expect(runs).toHaveLength(15);
  });

  it.each([
    ['a final error', () => fail('final'), { shouldRetry: () => false }],
    ['a final error at the last attempt', () => fail('final'), { shouldRetry: () => false, maxAttempts: 1 }],
    [
      'RetryLaterException',
      () => Promise.reject(new RetryLaterException({ delayMs: 1 })),
      { maxAttempts: 4 },
    ],
  ])('%s', async (_, handler, options) => {
    const { bus, changes, letters } = await serve(handler, { retry: options });
    await sendRaw(bus, 'q', ...events('e', 8));
    await drained(bus, 'q');
    expect([letters().length, changes.length]).toEqual([8, 0]);
  });

  it('failures with receiveAndDelete, where no message can be held', async () => {
    const options = { receiveMode: 'receiveAndDelete', retry: { maxAttempts: 1 } };
    const { bus, server, changes } = await serve(() => fail('down'), options);
    const outcomes = new Journal();
    server.on('outcome', ({ outcome }) => outcomes.push(outcome));
    await sendRaw(bus, 'q', ...events('e', 8));
    await outcomes.reach(8);
    expect([...changes]).toEqual([]);
  });

  it('one poison message that goes round a retry queue', async () => {
    const { bus, changes, letters } = await serve(() => fail('poison'), { retry: { queue: 'retries' } });
    await sendRaw(bus, 'q', ...events('e', 1));
    await bus.until(() => letters().length === 1);
    expect([...changes]).toEqual([]);
  });
});

describe('a pattern that this replica does not know', () => {
  const path = 't/Subscriptions/s';
  const keys = { listen: { key: 'secret', rights: ['Listen'] } } as any;
  const start = (bus, patterns, options = {}, handler: any = () => {}) =>
    startApp(
      bus,
      {
        connection: bus.connectionStringFor('listen'),
        topic: 't',
        subscription: 's',
        retry,
        breaker,
        ...options,
      },
      { controllers: patterns.map((pattern) => onEvent(pattern, handler)) },
    );
  const busWith = (rules) => startBus({ keys, topics: { t: { subscriptions: { s: { rules } } } } });

  it.each([
    { old: { filter: { subject: 'old' } }, new: { filter: { subject: 'new' } } },
    { both: { filter: { sqlExpression: "sys.Label IN ('old', 'new')" } } },
  ])('waits for a newer one, if a rule names it (%#)', async (rules) => {
    const bus = await busWith(rules);
    const { server } = await start(bus, ['old']);
    const outcomes = new Journal();
    server.on('outcome', ({ outcome }) => outcomes.push(outcome));
    await sendRaw(bus, 't', ...events('new', 20));
    await outcomes.reach(250);
    const handled = new Journal();
    await start(bus, ['old', 'new'], {}, (n) => handled.push(n));
    await drained(bus, path);
    expect([handled.length, deadLetters(bus, path)]).toEqual([20, []]);
  });

  it('ends as a dead letter that says so, if nobody ever handles it', async () => {
    const bus = await busWith({ new: { filter: { subject: 'new' } } });
    await start(bus, ['old'], { breaker: { maxHoldMs: 50 } });
    await sendRaw(bus, 't', ...events('new', 6));
    await drained(bus, path);
    expect(deadLetters(bus, path).map(({ deadLetterReason }) => deadLetterReason)).toEqual(
      Array(6).fill('NoHandlerError'),
    );
  });

  it('is dead-lettered at once on a subscription that takes everything, whose rules are read once', async () => {
    const bus = await busWith(undefined);
    await start(bus, ['own'], { retry: {}, maxConcurrentCalls: 1 });
    const before = bus.operations().management;
    await sendRaw(bus, 't', ...range(300).flatMap((n) => events(`foreign.${n}`, 1)), ...events('own', 1));
    await drained(bus, path);
    expect(deadLetters(bus, path)).toHaveLength(300);
    expect(bus.operations().management - before).toBeLessThanOrEqual(2);
  });
});
