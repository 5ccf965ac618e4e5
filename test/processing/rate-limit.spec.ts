import { setTimeout as delay } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { Test } from '@nestjs/testing';
import fc from 'fast-check';
import { lastValueFrom } from 'rxjs';
import { DeadLetterException, ServiceBusModule, ServiceBusServer } from '../../lib/index.js';
import { TokenBucket } from '../../lib/processing/rate-limit/token-bucket.js';
import { TestBus } from '../../lib/testing/index.js';
import { events, fail, onEvent, onRequest, range } from '../support/handlers.js';
import { Journal, cleanUp, deadLetters, drained, logger, logs, sendRaw } from '../support/harness.js';
import { foreignRequest, serve } from '../support/requests.js';
import { consume, lockAfterTwoCrashes, outcomesOf } from './consume.js';

const HOURLY = { limit: 1, intervalMs: 3_600_000 };
const IMPATIENT_REQUEST = foreignRequest({ applicationProperties: { 'nest-timeout': 20_000 } });

/** An app's own limiter, whose tokens the test gives out. */
function manualLimiter() {
  const asked = new Journal();
  const acquire = (signal) => new Promise((give, refuse) => asked.push({ give, refuse, signal }));
  return { asked, rateLimit: { acquire } };
}

function countingLimiter() {
  return {
    taken: 0,
    async acquire() {
      this.taken++;
    },
  };
}

const deliveryCounts = (bus) => new Set(bus.messages('work').map(({ deliveryCount }) => deliveryCount));

describe('the token bucket, on a clock of its own', () => {
  beforeEach(() => void jest.useFakeTimers({ doNotFake: ['nextTick', 'queueMicrotask'] }));
  afterEach(() => void jest.useRealTimers());

  function startBucket(options) {
    const bucket = new TokenBucket(options, () => {});
    const starts: number[] = [];
    const ask = (count) =>
      range(count).forEach(
        () => void bucket.acquire(new AbortController().signal).then(() => starts.push(performance.now())),
      );
    const pass = async (ms) => {
      await Promise.resolve();
      for (let left = ms; left > 0; left -= 10) {
        jest.advanceTimersByTime(10);
        await Promise.resolve();
      }
    };
    return { bucket, starts, ask, pass };
  }

  it('lets no interval see more than the limit and the burst, through idling and stalls', async () => {
    const step = fc.record({ messages: fc.nat(30), passMs: fc.nat(150), stallMs: fc.nat(150) });
    const limits = fc.record({ limit: fc.constantFrom(1, 2, 5, 10), burst: fc.integer({ min: 1, max: 4 }) });
    const holds = async ({ limit, burst }, steps) => {
      const { starts, ask, pass } = startBucket({ limit, burst, intervalMs: 100 });
      const timerTime = performance.now.bind(performance);
      let stalledMs = 0;
      const clock = jest.spyOn(performance, 'now').mockImplementation(() => timerTime() + stalledMs);
      for (const { messages, passMs, stallMs } of steps) {
        ask(messages);
        await pass(passMs);
        stalledMs += stallMs;
      }
      clock.mockRestore();
      jest.clearAllTimers();
      return starts.every((at, index) => (starts[index + limit + burst] ?? Infinity) - at >= 100);
    };
    await fc.assert(fc.asyncProperty(limits, fc.array(step, { maxLength: 6 }), holds), {
      seed: 1,
      numRuns: 40,
    });
  });

  it('reaches the limit evenly, and saves up nothing while idle', async () => {
    const { starts, ask, pass } = startBucket({ limit: 20, intervalMs: 1_000, burst: 1 });
    ask(1);
    await pass(3_000);
    ask(30);
    await pass(990);
    expect(starts.slice(1).map((at) => at - starts[1])).toEqual(range(20).map((n) => n * 50));
  });

  it('announces a token only shortly before it is due', async () => {
    const { bucket, ask, pass } = startBucket({ limit: 1, intervalMs: 1_000, burst: 1 });
    const seen = [bucket.upcoming];
    ask(1);
    for (const ms of [790, 10, 2_000]) seen.push((await pass(ms), bucket.upcoming));
    expect(seen).toEqual([1, 0, 1, 1]);
  });
});

describe('a limit for each replica', () => {
  it('spaces out a backlog that comes after a quiet time, through a reconnect, and leaves it unlocked', async () => {
    const starts = new Journal();
    const rateLimit = { limit: 20, intervalMs: 1_000 };
    const { bus, send, server } = await consume(() => void starts.push(performance.now()), {
      rateLimit,
      prefetchCount: 100,
    });
    await delay(200);
    const sentAt = performance.now();
    let mostUnstarted = 0;
    const completed = outcomesOf(server);
    const watching = bus.until(() => {
      const { active } = bus.counts('work');
      if (active > 0) mostUnstarted = Math.max(mostUnstarted, 100 - active - starts.length);
      return completed.length >= 8;
    });
    await send(100);
    await watching;
    bus.faults.dropConnections();
    await starts.reach(16);
    expect(starts.filter((at, index) => at - sentAt < index * 50)).toEqual([]);
    expect(mostUnstarted).toBeLessThanOrEqual(6);
  });

  it('locks nothing while the next start is far off', async () => {
    const { bus, send, server } = await consume(() => {}, { rateLimit: HOURLY });
    const outcomes = outcomesOf(server);
    await send(5);
    await outcomes.reach(1);
    await bus.until(() => bus.messages('work').length === 4);
    // This leaves time for a tick of the endpoint.
    await delay(300);
    expect(bus.counts('work')).toMatchObject({ active: 4, locked: 0 });
  });

  it('goes on starting messages while failed ones wait for the breaker to tell an outage', async () => {
    // Only three messages are ever near their turn, and the breaker needs four.
    const options = {
      rateLimit: { limit: 10, intervalMs: 1_000 },
      breaker: { after: 4, maxHoldMs: 600_000 },
    };
    let runs = 0;
    const { bus, send } = await consume(() => ++runs > 4 || fail('down'), {
      ...options,
      retry: { maxAttempts: 1, delayMs: 1_000 },
    });
    await send(4);
    await drained(bus, 'work');
    expect(deadLetters(bus, 'work')).toEqual([]);
  });

  it('is skipped by the test kit', async () => {
    const builder = Test.createTestingModule({
      imports: [ServiceBusModule.forRoot({ queue: 'work', rateLimit: HOURLY })],
      controllers: [onEvent('e', () => {})],
    });
    const bus = await TestBus.start(builder.setLogger(logger), { timeoutMs: 20_000 });
    cleanUp(() => bus.close());
    await bus.publish(
      'work',
      range(5).map((body) => ({ pattern: 'e', body })),
    );
    await bus.settled();
    expect(bus.completed()).toHaveLength(5);
  });

  it.each([{ limit: 0, intervalMs: 1 }, { limit: 1 }, { ...HOURLY, brust: 1 }, { acquire: 1 }, 20])(
    'refuses %j',
    (rateLimit: any) => {
      expect(() => new ServiceBusServer({ queue: 'work', rateLimit })).toThrow(/rateLimit/);
    },
  );
});

describe('with sessions', () => {
  const inSessions = (handler, options) =>
    consume(handler, { sessions: true, ...options }, { requiresSession: true });

  it('keeps the limit and the order of each session', async () => {
    const starts = new Journal();
    const handler = (n, context) => starts.push([context.getSession().id, n, performance.now()]);
    const { send } = await inSessions(handler, { rateLimit: { limit: 50, intervalMs: 1_000 } });
    const sentAt = performance.now();
    await Promise.all(['a', 'b', 'c'].map((sessionId) => send(4, { sessionId })));
    await starts.reach(12);
    expect(starts.filter(([, , at], index) => at - sentAt < index * 20)).toEqual([]);
    for (const id of 'abc') expect(starts.filter(([of]) => of === id).map(([, n]) => n)).toEqual(range(4));
  });

  it('leaves other sessions unlocked while the next start is far off, and releases a waiting one at shutdown', async () => {
    const starts = new Journal();
    const { bus, send, server } = await inSessions((n) => starts.push(n), {
      rateLimit: HOURLY,
      gracePeriod: 600_000,
    });
    for (const sessionId of 'abc') await send(2, { sessionId });
    await starts.reach(1);
    await bus.until(() => bus.messages('work').length === 5 && bus.counts('work').locked === 1);
    await delay(300);
    expect(server.getActivity().default.holding).toBe(1);
    await server.close();
    expect([bus.counts('work').active, ...deliveryCounts(bus), starts.length]).toEqual([5, 0, 1]);
  });

  it('a long session does not starve a new one', async () => {
    const seen = new Journal();
    const { send } = await inSessions((_, context) => seen.push(context.getSession().id), {
      rateLimit: { limit: 4, intervalMs: 1_000 },
    });
    await send(200, { sessionId: 'long' });
    await seen.reach(1);
    await send(1, { sessionId: 'new' });
    expect((await seen.until(() => seen.includes('new'))).length).toBeLessThan(200);
  });
});

describe("the app's own limit", () => {
  it('is asked once for each attempt, also through the retry queue and in a replay', async () => {
    const rateLimit = countingLimiter();
    let isMended = false;
    const handler = (_, context) => {
      if (isMended) return;
      throw context.getAttempt() === 1 ? new Error('down') : new DeadLetterException('Bad');
    };
    const retry = { queue: 'work.retry', delayMs: 1 };
    const { bus, send, server } = await consume(handler, { rateLimit, retry });
    await send(2);
    await bus.until(() => deadLetters(bus, 'work.retry').length === 2, { timeoutMs: 20_000 });
    expect(rateLimit.taken).toBe(4);
    isMended = true;
    await server.pause();
    expect(await server.replayDeadLetters('default')).toEqual({ succeeded: 2, failed: 0, skipped: 0 });
    expect(rateLimit.taken).toBe(6);
  });

  it('keeps no more messages waiting than may run, and the wait does not count towards the timeout', async () => {
    const { asked, rateLimit } = manualLimiter();
    const aborted = new Journal();
    const { bus, send, server } = await consume((_, context) => aborted.push(context.getSignal().aborted), {
      rateLimit,
      maxConcurrentCalls: 2,
      prefetchCount: 50,
      handlerTimeoutMs: 100,
    });
    await send(10);
    await asked.reach(2);
    await delay(400);
    expect([bus.counts('work').locked, server.getActivity().default.stuck]).toEqual([2, 0]);
    asked[0].give();
    expect(await aborted.reach(1)).toEqual([false]);
  });

  it.each(['pause', 'close'])('%s() releases the waiting messages at no cost', async (method) => {
    const { asked, rateLimit } = manualLimiter();
    const { bus, send, server } = await consume(() => fail('ran'), { rateLimit, gracePeriod: 600_000 });
    const outcomes = outcomesOf(server);
    await send(3);
    await asked.reach(3);
    await server[method]();
    await bus.until(() => bus.counts('work').active === 3);
    expect(asked.map(({ signal }) => signal.aborted)).toEqual([true, true, true]);
    expect([...deliveryCounts(bus), ...outcomes]).toEqual([0]);
  });

  it('a message that may have crashed a process gets its token while the waiting ones are released', async () => {
    const { asked, rateLimit } = manualLimiter();
    const seen = new Journal();
    const { bus, send, server } = await consume((data) => seen.push(data), { rateLimit, autoStart: false });
    await send(1, { body: 'suspect' });
    const release = await lockAfterTwoCrashes(bus);
    await send(1);
    server.resume();
    await asked.reach(1);
    await release();
    await asked.reach(2);
    expect(asked[0].signal.aborted).toBe(true);
    asked[1].give();
    expect(await seen.reach(1)).toEqual(['suspect']);
  });

  it('a shutdown skips the dead letters that wait in a replay', async () => {
    const { asked, rateLimit } = manualLimiter();
    const handler = () => Promise.reject(new DeadLetterException('Bad'));
    const { bus, send, server } = await consume(handler, { rateLimit, gracePeriod: 600_000 });
    await send(1);
    (await asked.reach(1))[0].give();
    await bus.until(() => deadLetters(bus, 'work').length === 1);
    const report = server.replayDeadLetters('default');
    await asked.reach(2);
    await server.close();
    expect(await report).toEqual({ succeeded: 0, failed: 0, skipped: 1 });
  });

  it.each(['peekLock', 'receiveAndDelete'])(
    'an acquire() that fails costs no attempt and no message, and is logged once (%s)',
    async (receiveMode) => {
      let calls = 0;
      const acquire = () => (++calls <= 2 ? fail('Redis is down') : Promise.resolve());
      const attempts = new Journal();
      const { send } = await consume((_, context) => attempts.push(context.getAttempt()), {
        rateLimit: { acquire },
        receiveMode,
        retry: { maxAttempts: 1 },
      });
      await send(1);
      expect(await attempts.reach(1)).toEqual([1]);
      expect(logs.filter((line) => line.includes('Redis is down'))).toHaveLength(1);
    },
  );

  it('neither an expired request nor an event without a handler takes a token', async () => {
    const rateLimit = countingLimiter();
    const { bus, client, server } = await serve([onRequest('ask', () => 'answer')], {
      server: { rateLimit, unhandled: 'complete', autoStart: false },
    });
    await sendRaw(bus, 'work', IMPATIENT_REQUEST);
    bus.advanceClock(30_000);
    await sendRaw(bus, 'work', ...events('unknown', 1));
    server.resume();
    await drained(bus, 'work');
    expect(rateLimit.taken).toBe(0);
    expect([await lastValueFrom(client.send('ask', 1)), rateLimit.taken]).toEqual(['answer', 1]);
  });

  it('a request whose caller leaves during the wait is not run', async () => {
    const { asked, rateLimit } = manualLimiter();
    const { bus, server } = await serve([onRequest('ask', () => fail('ran'))], { server: { rateLimit } });
    const outcomes = outcomesOf(server);
    await sendRaw(bus, 'work', IMPATIENT_REQUEST);
    await asked.reach(1);
    // The next message tells the server how late it is.
    bus.advanceClock(30_000);
    await sendRaw(bus, 'work', foreignRequest({ messageId: 'r2' }));
    await asked.reach(2);
    asked[0].give();
    const [{ error }] = await outcomes.reach(1);
    expect(error.message).toMatch('its caller stopped waiting');
  });
});
