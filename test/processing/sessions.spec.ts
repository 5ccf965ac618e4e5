import { once } from 'node:events';
import { setTimeout as delay } from 'node:timers/promises';
import { jest } from '@jest/globals';
import { SessionTiming } from '../../lib/processing/sessions/timing.js';
import { eventually } from '../support/eventually.js';
import { events, fail, onEvent, range } from '../support/handlers.js';
import {
  BRIEF_TIMEOUT_MS,
  Journal,
  cleanUp,
  deadLetters,
  drained,
  gate,
  logs,
  sdkClient,
  sendRaw,
  startApp,
  startBus,
} from '../support/harness.js';

const inSession = (sessionId, count) => events('e', count, { sessionId });
const label = (n, context) => `${context.getSession().id}${n}`;

function consumer(bus, handler, options = {}) {
  return startApp(
    bus,
    { queue: 'work', sessions: true, ...options },
    { controllers: [onEvent('e', handler)] },
  );
}

async function consume(handler, options = {}) {
  const bus = await startBus({ queues: { work: { requiresSession: true } } });
  return { bus, ...(await consumer(bus, handler, options)) };
}

describe.each(['auto', 8])('with prefetchCount %s, sessions', (prefetchCount) => {
  it('run side by side, each in order and one at a time, through failures and dead letters', async () => {
    const handled = new Map();
    const running = new Set();
    let [most, overlaps] = [0, 0];
    const handler = async (n, context) => {
      const { id } = context.getSession();
      if (running.has(id)) overlaps++;
      most = Math.max(most, running.add(id).size);
      await new Promise(setImmediate);
      running.delete(id);
      if (n === 5 || (n % 7 === 3 && context.getAttempt() === 1)) fail('no');
      handled.set(id, [...(handled.get(id) ?? []), n]);
    };
    const bus = await startBus({ queues: { work: { requiresSession: true } } });
    await sendRaw(bus, 'work', ...range(8).flatMap((id) => inSession(`s${id}`, 20)));
    await consumer(bus, handler, {
      prefetchCount,
      maxConcurrentSessions: 4,
      retry: { maxAttempts: 2, delayMs: 1 },
    });
    await drained(bus, 'work');

    expect([...handled.values()]).toEqual(range(8).map(() => range(20).filter((n) => n !== 5)));
    expect(deadLetters(bus, 'work')).toHaveLength(8);
    expect(overlaps).toBe(0);
    expect([2, 3, 4]).toContain(most);
  });

  it('are accepted again after a lost lock, and the old handler ends before the next starts', async () => {
    const steps = new Journal();
    const handler = async (n, context) => {
      steps.push(`start ${n}`);
      if (n === 1 && context.getAttempt() === 1) {
        await once(context.getSignal(), 'abort');
        await bus.until(() => bus.links().some(({ sessionId }) => sessionId));
      }
      steps.push(`end ${n}`);
    };
    const { bus } = await consume(handler, { prefetchCount });
    await sendRaw(bus, 'work', ...inSession('a', 3));
    await steps.reach(3);
    await bus.until(() => bus.messages('work').length === 2);
    bus.faults.loseLocks('work');
    expect(await steps.reach(8)).toEqual([0, 1, 1, 2].flatMap((n) => [`start ${n}`, `end ${n}`]));
    await bus.until(() => bus.links().length === 0 && bus.messages('work').length === 0);
  });
});

describe('a session', () => {
  it('backs off in order while others go on, and its attempts survive a restart', async () => {
    const seen = new Journal();
    const handler = (n, context) => {
      seen.push(`${label(n, context)}#${context.getAttempt()}`);
      if (label(n, context) === 'a0' && context.getAttempt() < 3) fail('no');
    };
    const options = { maxConcurrentSessions: 1, retry: { delayMs: 60_000 } };
    const { bus, app } = await consume(handler, options);
    await sendRaw(bus, 'work', ...inSession('a', 2), ...inSession('b', 2));
    expect(await seen.reach(3)).toEqual(['a0#1', 'b0#1', 'b1#1']);

    await app.close();
    const { server } = await consumer(bus, handler, options);
    await logs.until(() => logs.some((line) => line.includes('attempt 2) failed')));
    await new Promise(setImmediate);
    server.skipRetryDelays();
    expect((await seen.reach(6)).slice(3)).toEqual(['a0#2', 'a0#3', 'a1#1']);
  });

  it('in backoff keeps its worker once too many wait', async () => {
    const seen = new Journal();
    const options = { maxConcurrentSessions: 1, retry: { delayMs: 60_000, maxWaiting: 2 } };
    const { bus } = await consume((n) => (seen.push(n), fail('no')), options);
    await sendRaw(bus, 'work', ...range(6).flatMap((id) => inSession(`s${id}`, 1)));
    await seen.reach(3);
    await sdkClient(bus).createReceiver('work').peekMessages(1);
    expect(bus.links()).toHaveLength(3);
  });

  it('has each settlement confirmed before the next handler starts', async () => {
    const left = new Journal();
    const { bus } = await consume(() => left.push(bus.messages('work').length));
    await sendRaw(bus, 'work', ...inSession('a', 20));
    expect(await left.reach(20)).toEqual(range(20).map((n) => 20 - n));
  });

  it('does not pass a message whose completion the broker turned down', async () => {
    const seen = new Journal();
    const { bus } = await consume((n) => seen.push(n) === 2 && heal(), {
      operationTimeoutMs: BRIEF_TIMEOUT_MS,
    });
    const heal = bus.faults.serverBusy({ operations: ['settle'] });
    await sendRaw(bus, 'work', ...inSession('a', 3));
    expect(await seen.reach(4)).toEqual([0, 0, 1, 2]);
  });

  it('stores, reads and really clears its state', async () => {
    const states = new Journal();
    const next = [{ step: 1 }, Buffer.from([0xff, 0]), null];
    const { bus } = await consume(async (n, context) => {
      const state = await context.getSession().getState();
      if (n < 3) await context.getSession().setState(next[n]);
      states.push(state);
    });
    await sendRaw(bus, 'work', ...inSession('a', 4));
    expect(await states.reach(4)).toEqual([undefined, next[0], next[1], undefined]);
    await drained(bus, 'work');
    expect(await sdkClient(bus).listMessageSessions('work').next()).toMatchObject({ done: true });
  });

  it('refuses a state that JSON would empty', async () => {
    const refusal = gate<Error>();
    const { bus } = await consume((_, context) =>
      context
        .getSession()
        .setState({ seen: new Set([1]) })
        .catch(refusal.open),
    );
    await sendRaw(bus, 'work', ...inSession('a', 1));
    expect((await refusal).message).toContain('state.seen is a Set');
  });

  it('that is busy gives way to one that waits', async () => {
    const other = gate();
    const bus = await startBus({ queues: { work: { requiresSession: true } } });
    const sender = sdkClient(bus).createSender('work');
    const handler = (_, context) =>
      context.getSession().id === 'busy' ? sender.sendMessages(inSession('busy', 1)) : other.open();
    await sendRaw(bus, 'work', ...inSession('busy', 2), ...inSession('other', 1));
    const { app } = await consumer(bus, handler, { maxConcurrentSessions: 1 });
    await other;
    await app.close();
    expect(bus.messages('work').map(({ sessionId }) => sessionId)).toEqual(['busy', 'busy']);
  });

  it('loses nothing with receiveAndDelete, though the app stops half way', async () => {
    const seen = new Journal();
    const { bus, app } = await consume((n) => seen.push(n), {
      receiveMode: 'receiveAndDelete',
      prefetchCount: 5,
    });
    await sendRaw(bus, 'work', ...inSession('a', 300));
    await seen.reach(10);
    await app.close();
    expect([...seen, ...bus.messages('work').map(({ body }) => Number(body))]).toEqual(range(300));
  });
});

describe('an endpoint with sessions', () => {
  it('works through many short sessions with few workers', async () => {
    const seen = new Journal();
    const { bus } = await consume((n, context) => seen.push(label(n, context)), { maxConcurrentSessions: 8 });
    await sendRaw(bus, 'work', ...range(80).flatMap((id) => inSession(`s${id}-`, 1)));
    expect(new Set(await seen.reach(80)).size).toBe(80);
  });

  it.each([{}, { prefetchCount: 4 }, { receiveMode: 'receiveAndDelete' }, { transactional: true }])(
    'serves short sessions behind older backlogs, which go on in order, with %j',
    async (options) => {
      const bus = await startBus({ queues: { work: { requiresSession: true } } });
      await sendRaw(bus, 'work', ...inSession('long-a', 900), ...inSession('long-b', 900));
      await sendRaw(bus, 'work', ...range(12).flatMap((id) => inSession(`short-${id}`, 1)));
      const short = new Journal();
      const long = { 'long-a': new Journal(), 'long-b': new Journal() };
      let [running, mostRunning] = [0, 0];
      const handler = async (n, context) => {
        const { id } = context.getSession();
        mostRunning = Math.max(mostRunning, ++running);
        if (id in long) await delay(50);
        (long[id] ?? short).push(n);
        running--;
      };
      await consumer(bus, handler, { maxConcurrentSessions: 2, ...options });
      await short.reach(12);
      for (const seen of Object.values(long)) {
        const count = seen.length + 2;
        expect((await seen.reach(count)).slice(0, count)).toEqual(range(count));
      }
      expect([short.length, mostRunning]).toEqual([12, 2]);
    },
  );

  it('leaves a session that it has accepted ahead to another replica when its own handler is slow', async () => {
    const [slowStarted, slowMayEnd, last] = [gate(), gate(), gate<number>()];
    const bus = await startBus({ queues: { work: { requiresSession: true } } });
    await sendRaw(bus, 'work', ...['a', 'b', 'c', 'slow', 'last'].flatMap((id) => inSession(id, 1)));
    const handler = (_, context) => context.getSession().id === 'slow' && (slowStarted.open(), slowMayEnd);
    await consumer(bus, handler, { maxConcurrentSessions: 1 });
    await slowStarted;
    await consumer(bus, (_, context) => last.open(context.getAttempt()));
    expect(await last).toBe(1);
    slowMayEnd.open();
  });

  it('holds no session once it is paused, whether that was running, suspended or accepted ahead', async () => {
    const shortRuns = gate();
    const bus = await startBus({ queues: { work: { requiresSession: true } } });
    await sendRaw(bus, 'work', ...inSession('long', 900));
    await sendRaw(bus, 'work', ...range(5).flatMap((id) => inSession(`short-${id}`, 1)));
    const handler = (_, context) =>
      context.getSession().id === 'long' ? delay(50) : server.pause().then(shortRuns.open);
    const { server } = await consumer(bus, handler, { maxConcurrentSessions: 1 });
    await shortRuns;
    await eventually(() => server.getActivity().default.holding === 0);
    const left = bus.messages('work');
    expect(left.filter(({ sessionId }) => sessionId !== 'long')).toHaveLength(4);
    expect(left.filter(({ deliveryCount }) => deliveryCount > 0)).toEqual([]);
  });

  it('keeps one accept waiting while it is idle, also after a burst', async () => {
    const seen = new Journal();
    const { bus } = await consume((n) => seen.push(n));
    await sendRaw(bus, 'work', ...range(20).flatMap((id) => inSession(`s${id}`, 1)));
    await seen.reach(20);
    await bus.until(() => bus.links().length === 0);
    // Long enough for any further accept to reach the broker.
    const settled = () => delay(100).then(() => sdkClient(bus).createReceiver('work').peekMessages(1));
    await settled();
    const before = bus.operations().accept;
    bus.advanceClock(56_000, { connections: true });
    await eventually(() => bus.operations().accept > before);
    await settled();
    expect(bus.operations().accept - before).toBe(1);
  });

  it('stays quiet past the accept timeout, and then handles what arrives', async () => {
    const bus = await startBus({ topics: { news: { subscriptions: { all: { requiresSession: true } } } } });
    const seen = new Journal();
    const options = { topic: 'news', subscription: 'all', sessions: true, maxConcurrentSessions: 3 };
    await startApp(bus, options, {
      controllers: [onEvent('e', (n, context) => seen.push(label(n, context)))],
    });
    await sendRaw(bus, 'news', ...inSession('first', 1));
    await seen.reach(1);
    await bus.until(() => bus.links().length === 0);
    bus.advanceClock(56_000, { connections: true });
    await sendRaw(bus, 'news', ...['a', 'b', 'c'].flatMap((id) => inSession(id, 1)));
    expect(new Set((await seen.reach(4)).slice(1))).toEqual(new Set(['a0', 'b0', 'c0']));
    expect(logs.filter((line) => /^(warn|error)/.test(line))).toEqual([]);
  });
});

describe('a session that waits for the only slot', () => {
  const PAST_TIME_SLICE_MS = 1_050;

  it('gets its turn after a pause that began and ended during one handler', async () => {
    const other = gate();
    const handler = async (n, context) => {
      if (context.getSession().id === 'other') return other.open();
      if (n !== 1) return delay(n === 0 ? PAST_TIME_SLICE_MS : 100);
      await server.pause();
      server.resume();
      await sendRaw(bus, 'work', ...inSession('other', 1));
    };
    const { bus, server } = await consume(handler, { maxConcurrentSessions: 1 });
    await sendRaw(bus, 'work', ...inSession('busy', 200));
    await other;
    expect(bus.messages('work').length).toBeGreaterThan(1);
  });

  it('gets its turn although handlers are slow and an accept takes many round trips', async () => {
    const other = gate();
    const handler = (n, context) => {
      if (context.getSession().id === 'other') return other.open();
      if (n === 0) bus.faults.slowAnswers({ operations: ['attach'], ms: 180 });
      return delay(520);
    };
    const { bus } = await consume(handler, { maxConcurrentSessions: 1 });
    await sendRaw(bus, 'work', ...inSession('busy', 40), ...inSession('other', 1));
    await other;
    expect(bus.messages('work').length).toBeGreaterThan(1);
  });

  it('goes to another replica while the slot still runs messages that receiving has deleted', async () => {
    const [slowStarted, slowMayEnd, other] = [gate(), gate(), gate()];
    const bus = await startBus({ queues: { work: { requiresSession: true } } });
    const isLocked = (id) => bus.links().some(({ sessionId }) => sessionId === id);
    const handler = async (n, context) => {
      if (context.getSession().id === 'other') return other.open();
      if (n === 0) await delay(PAST_TIME_SLICE_MS);
      if (n === 1) await bus.until(() => isLocked('other')).then(() => delay(50));
      if (n === 2) await (slowStarted.open(), slowMayEnd);
    };
    await sendRaw(bus, 'work', ...inSession('busy', 3), ...inSession('other', 1));
    const options = { maxConcurrentSessions: 1, receiveMode: 'receiveAndDelete', prefetchCount: 4 };
    await consumer(bus, handler, options);
    await slowStarted;
    await consumer(bus, handler, options);
    await other;
    slowMayEnd.open();
    expect(bus.messages('work')).toEqual([]);
  });
});

describe('the waits of an endpoint with sessions', () => {
  it('take note of a message that arrives just after its session has given way as empty', async () => {
    // The session counts as empty at once, and is then watched for as long as the test may take.
    jest.spyOn(SessionTiming.prototype, 'nextMessageMs', 'get').mockReturnValue(0);
    jest.spyOn(SessionTiming.prototype, 'roundTripMs', 'get').mockReturnValue(600_000);
    const onLateMessage = jest.spyOn(SessionTiming.prototype, 'onLateMessage');
    cleanUp(() => jest.restoreAllMocks());
    const seen = new Journal();
    const handler = (_, context) => seen.push(`${context.getSession().id}#${context.getAttempt()}`);
    const { bus } = await consume(handler, { maxConcurrentSessions: 1 });
    await sendRaw(bus, 'work', ...inSession('a', 1), ...inSession('b', 1));
    await seen.reach(2);
    expect(onLateMessage).not.toHaveBeenCalled();

    await sendRaw(bus, 'work', ...inSession('a', 1));
    expect(await seen.reach(3)).toEqual(['a#1', 'b#1', 'a#1']);
    expect(onLateMessage).toHaveBeenCalledTimes(1);
  });

  it('keep an empty session after a success only, and do not count its slot as used', async () => {
    jest.spyOn(SessionTiming.prototype, 'idleMs', 'get').mockReturnValue(600_000);
    cleanUp(() => jest.restoreAllMocks());
    const handler = (_, context) => context.getSession().id === 'parked' && fail('poison');
    const { bus, server } = await consume(handler, {
      onDeadLetter: 'park-session',
      retry: { maxAttempts: 1 },
    });
    const locked = () => bus.links().flatMap(({ sessionId }) => sessionId ?? []);
    await sendRaw(bus, 'work', ...inSession('parked', 2));
    await drained(bus, 'work');
    await bus.until(() => locked().length === 0);

    await sendRaw(bus, 'work', ...inSession('healthy', 1));
    await drained(bus, 'work');
    await eventually(() => server.getSessionSlots('default').inUse === 0);
    expect(locked()).toEqual(['healthy']);
  });

  it('give the next message more time after a late one', () => {
    const timing = new SessionTiming();
    timing.onRoundTrip(20);
    expect(timing.nextMessageMs).toBe(20);
    timing.onLateMessage();
    expect(timing.nextMessageMs).toBe(50);
  });

  it('do not take an outage for a round trip, nor a quiet entity for a slow accept', () => {
    const timing = new SessionTiming();
    timing.onAccepted(1_500, true);
    timing.onAccepted(50_000, false);
    expect(timing.nextSessionMs).toBe(125);
    timing.onRoundTrip(30_000);
    expect([timing.nextMessageMs, timing.idleMs]).toEqual([2_000, 6_000]);
  });
});

describe('a session whose settlements the broker throttles', () => {
  it.each(['auto', 8])(
    'runs each message once and in order, with prefetchCount %s',
    async (prefetchCount) => {
      const seen = new Journal();
      const { bus } = await consume((n) => seen.push(n), { prefetchCount });
      bus.faults.serverBusy({ times: 3, operations: ['settle'] });
      await sendRaw(bus, 'work', ...events('e', 20, { sessionId: 'a' }));
      await drained(bus, 'work');
      expect([...seen]).toEqual(range(20));
    },
  );

  it('counts every failed attempt', async () => {
    const attempts = new Journal();
    const handler = (_, context) => {
      attempts.push(context.getAttempt());
      bus.faults.serverBusy({ times: 1, operations: ['settle'] });
      if (attempts.length <= 5) fail('no');
    };
    const { bus } = await consume(handler, { retry: { maxAttempts: 2, delayMs: 1 } });
    await sendRaw(bus, 'work', ...events('e', 1, { sessionId: 'a' }));
    await bus.until(() => bus.messages('work').length === 0);
    expect([...attempts]).toEqual([1, 2]);
    expect(deadLetters(bus, 'work')).toMatchObject([{ deadLetterReason: 'Error' }]);
  });

  it('runs no further ahead of them than its prefetchCount', async () => {
    const leads = new Journal();
    const handler = (n) => leads.push(n - (40 - bus.messages('work').length));
    const { bus } = await consume(handler, { prefetchCount: 2 });
    bus.faults.serverBusy({ times: 9, operations: ['settle'] });
    await sendRaw(bus, 'work', ...events('e', 40, { sessionId: 'a' }));
    expect(Math.max(...(await leads.reach(40)))).toBeLessThanOrEqual(2);
  });
});

describe('a session that is detached in the moment it is granted', () => {
  it.each([true, false])('does not cost the connection (with an error: %s)', async (withError) => {
    const seen = new Journal();
    const { bus } = await consume((n) => seen.push(n), { maxConcurrentSessions: 1 });
    const connectionOf = () => bus.links().find(({ sessionId }) => sessionId)?.connectionId;
    const connections = new Journal();
    void bus.until(connectionOf).then(() => {
      connections.push(connectionOf());
      bus.faults.detachLinks('work', { withError });
      bus.once('message', () => connections.push(connectionOf()));
    });
    bus.createTopic('in', { subscriptions: { all: { forwardTo: 'work' } } });
    await sendRaw(bus, 'in', ...events('e', 1, { sessionId: 'a' }));
    await seen.reach(1);
    expect(await connections.reach(2)).toEqual([1, 1]);
  });
});
