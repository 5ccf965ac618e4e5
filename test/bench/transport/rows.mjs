// Each row has variants, which run in turn in every round, and figures that are worked out per round.
import { setTimeout as delay } from 'node:timers/promises';
import { buildJava } from '../../interop/programs.js';
import { CONCURRENCY } from './meter.mjs';

const THROTTLED_RATE = 1_000;
// Five waits for a session, and one of the peeks that keep an entity from deleting itself.
const IDLE_MS = 275_000;

/** Fills a queue and lets the contestant at it. */
const run =
  (contestant, { backlog, ...settings }) =>
  async (stage) => {
    const queue = await stage.queue({ count: backlog ?? settings.count, sessions: settings.sessionCount });
    return stage.launch(contestant, { queue, ...settings })();
  };

/** The SDK as it comes, and with Nagle's algorithm off. */
const sdk = (variantOf) => ({ sdk: variantOf({}), sdkNoDelay: variantOf({ noDelay: true }) });

const ratio = (label, top, bottom, target, figure = 'rate') => ({
  label,
  of: (round) => round[top][figure] / round[bottom][figure],
  unit: '×',
  needs: [top, bottom],
  ...target,
});
const againstSdk = (target, name = 'the SDK', figure = 'rate') => [
  ratio(name, 'ours', 'sdk', target, figure),
  ratio("the same, without Nagle's algorithm", 'ours', 'sdkNoDelay', {}, figure),
];

const equalShare = {
  label: 'off an equal share',
  of: ({ ours }) => ours.deviation * 100,
  unit: '%',
  atMost: 15,
  worst: true,
};

function events({ handlerMs = 5, ourCount, sdkCount }) {
  return {
    ours: run('ours.receive', { handlerMs, count: ourCount }),
    ...sdk((tuning) => run('sdk.receive', { handlerMs, count: sdkCount, ...tuning })),
  };
}

const java = (prefetch, count) => async (stage) => {
  const program = await buildJava({ jvmOptions: [], timeoutMs: 120_000 });
  return program(stage.delayed, 'throughput', await stage.queue({ count }), String(count), String(prefetch));
};

/** The SDK's loop ends sessions in waves of 16, so a shorter run of it must stop at a multiple of 16. */
function sessions(settings, forSdk) {
  return {
    ours: run('ours.receive', { ...settings, sessions: true }),
    ...sdk((tuning) => run('sdk.receiveSessions', { ...settings, ...forSdk, ...tuning })),
  };
}

const requests = (side, settings) => async (stage) => {
  const queues = {
    queue: await stage.queue(),
    replyQueue: await stage.queue({ sessions: 1, suffix: '.replies' }),
  };
  await stage.launch(`${side}.respond`, { ...queues, ...settings })();
  return stage.launch(`${side}.request`, { ...queues, ...settings })();
};

async function fourReplicas(stage) {
  const queue = await stage.queue({ count: 2_000 });
  await stage.askBroker('watch locks');
  const untilTime = Date.now() + 20_000;
  const replicas = [];
  while (replicas.length < 4) {
    replicas.push(stage.launch('ours.replica', { queue, handlerMs: 1_000, untilTime }));
    await replicas.at(-1)();
    await delay(1_000);
  }
  const allRunAt = Date.now();
  const handled = await Promise.all(replicas.map((report) => report()));
  const lockEvents = await stage.askBroker('stop watching');

  const shares = handled.map((list) => list.filter(([, time]) => time >= allRunAt).length);
  const equalShare = shares.reduce((a, b) => a + b) / shares.length;
  // A message that no replica had started by the end may be anyone's, so it counts against each.
  const started = new Set(handled.flat().map(([id]) => id));
  const lastStarted = lockEvents.findLastIndex(([id, isLocked]) => isLocked && started.has(id));
  const peaks = handled.map((list) => {
    const [own, locked] = [new Set(list.map(([id]) => id)), new Set()];
    let peak = 0;
    for (const [id, isLocked] of lockEvents.slice(0, lastStarted + 1)) {
      if (!isLocked) locked.delete(id);
      else if (own.has(id) || !started.has(id)) peak = Math.max(peak, locked.add(id).size);
    }
    return peak;
  });
  return {
    deviation: Math.max(...shares.map((share) => Math.abs(share / equalShare - 1))),
    locked: Math.max(...peaks),
  };
}

/** One-message sessions that are newer than the whole backlog of four slow sessions, on four slots. */
async function behindLongSessions(stage) {
  const queue = await stage.queue({ count: 4_000, sessions: 4 });
  await stage.fill(queue, 1_000, 1_000, 'short');
  return stage.launch('ours.longAndShortSessions', { queue, shortCount: 1_000, maxMs: 45_000 })();
}

async function sessionsOnFourReplicas(stage) {
  const queue = await stage.queue({ sessions: 1 });
  const untilTime = Date.now() + 25_000;
  const replicas = Array.from({ length: 4 }, () =>
    stage.launch('ours.replica', { queue, sessions: true, handlerMs: 100, untilTime }),
  );
  await Promise.all(replicas.map((ready) => ready()));
  const handled = Promise.all(replicas.map((report) => report()));
  const before = await stage.askBroker('operations');
  await stage.fill(queue, 4_000, 4_000);
  const shares = (await handled).map((list) => list.length);
  const after = await stage.askBroker('operations');
  const total = shares.reduce((a, b) => a + b);
  return {
    handled: total,
    deviation: Math.max(...shares.map((share) => Math.abs(share / (total / shares.length) - 1))),
    billedEach: (after.billable - before.billable) / total,
  };
}

/** Starts an app on empty queues, every second one with sessions. */
async function startEndpoints(stage, count) {
  const endpoints = {};
  for (let n = 0; n < count; n++) {
    const sessions = n % 2 === 0;
    endpoints[n] = { queue: await stage.queue({ sessions: Number(sessions) }), sessions };
  }
  const report = stage.launch('ours.manyEndpoints', { endpoints });
  return { endpoints, report, start: await report() };
}

async function idleEndpoints(stage) {
  const { endpoints, report } = await startEndpoints(stage, 20);
  await delay(2_000);
  const before = await stage.askBroker('operations');
  await delay(IDLE_MS);
  const after = await stage.askBroker('operations');
  const [handled, sentAt] = [report(), Date.now()];
  await stage.fill(endpoints[0].queue, 1, 1);
  return {
    billedPerHour: ((after.billable - before.billable) * 3_600_000) / IDLE_MS,
    pickUpMs: (await handled) - sentAt,
  };
}

const longSessions = { handlerMs: 5, count: 8_000, sessionCount: 16, warmUp: 480 };

export const ROWS = {
  events30: {
    title: 'Events, 5 ms handler, 16 at once',
    roundTripMs: 30,
    variants: {
      ...events({ ourCount: 12_000, sdkCount: 1_000 }),
      limit: (stage) => stage.launch('sdk.limit', { handlerMs: 5, maxMs: 2_000 })(),
      java: java(0, 1_600),
      javaPrefetch: java(200, 3_000),
    },
    figures: [
      ...againstSdk({ atLeast: 10 }),
      ratio('the limit', 'ours', 'limit', { atLeast: 0.9 }),
      ratio("Java's processor", 'ours', 'java'),
      ratio("Java's processor, prefetch 200", 'ours', 'javaPrefetch'),
    ],
  },
  events10: {
    title: 'Events, 5 ms handler, 16 at once',
    roundTripMs: 10,
    variants: events({ ourCount: 12_000, sdkCount: 2_000 }),
    figures: againstSdk({ atLeast: 4 }),
  },
  events0: {
    title: 'Events, 5 ms handler, 16 at once',
    roundTripMs: 0,
    variants: events({ ourCount: 12_000, sdkCount: 8_000 }),
    figures: againstSdk({ atLeast: 1 }),
  },
  cpu: {
    title: 'Events, empty handler',
    roundTripMs: 0,
    variants: events({ handlerMs: 0, ourCount: 50_000, sdkCount: 50_000 }),
    figures: [
      ...againstSdk({ atMost: 1.5 }, "the SDK's CPU per message", 'cpuUs'),
      ratio("the SDK's rate", 'ours', 'sdk'),
    ],
  },
  longSessions: {
    title: '16 sessions of 500 messages, 5 ms handler',
    roundTripMs: 30,
    variants: {
      ...sessions(longSessions),
      prefetching: run('ours.receive', { ...longSessions, sessions: true, prefetchCount: 16 }),
    },
    figures: [
      ...againstSdk({ atLeast: 1.5 }, 'an accept-and-subscribe loop'),
      ratio('that loop, with prefetchCount 16', 'prefetching', 'sdk', { atLeast: 5 }),
    ],
  },
  shortSessions: {
    title: '2,000 sessions of one message, 16 at once',
    roundTripMs: 10,
    variants: sessions(
      { handlerMs: 5, count: 2_000, sessionCount: 2_000, warmUp: 32 },
      { count: 352, backlog: 2_000 },
    ),
    figures: againstSdk({ atLeast: 25 }, 'that loop with a 1 s idle wait'),
  },
  fairSessions: {
    title: '1,000 such sessions behind four long ones (100 ms handler), four at once',
    roundTripMs: 10,
    variants: { ours: behindLongSessions },
    figures: [
      { label: 'to serve them all', of: ({ ours }) => ours.ms / 1_000, unit: ' s', atMost: 20, worst: true },
      {
        label: 'at most between two messages of a long one',
        of: ({ ours }) => ours.longestGapMs / 1_000,
        unit: ' s',
        atMost: 5,
        worst: true,
      },
    ],
  },
  sessionReplicas: {
    title: '4,000 sessions of one message, 100 ms handler, four replicas',
    roundTripMs: 10,
    emulator: {},
    variants: { ours: sessionsOnFourReplicas },
    figures: [
      equalShare,
      { label: 'billed operations a message, with its send', of: ({ ours }) => ours.billedEach, atMost: 4.2 },
    ],
  },
  throttled: {
    title: 'Events on a throttled Standard namespace',
    roundTripMs: 10,
    emulator: { throttle: { creditsPerSecond: THROTTLED_RATE } },
    variants: { ours: run('ours.receiveCountingRepeats', { handlerMs: 5, count: 7_000, warmUp: 2_000 }) },
    figures: [
      { label: 'the rate it allows', of: ({ ours }) => ours.rate / THROTTLED_RATE, unit: '×', atLeast: 0.8 },
      { label: 'handlers run twice', of: ({ ours }) => ours.repeats, atMost: 0, worst: true },
    ],
  },
  replicas: {
    title: 'Events, 1 s handler, four replicas started in turn',
    roundTripMs: 10,
    emulator: {},
    variants: { ours: fourReplicas },
    figures: [
      equalShare,
      {
        label: 'locked by one replica at most',
        of: ({ ours }) => ours.locked,
        atMost: CONCURRENCY + 2,
        worst: true,
      },
    ],
  },
  idle: {
    title: '20 idle endpoints, half of them with sessions',
    roundTripMs: 30,
    emulator: {},
    // It counts, and does not time.
    rounds: 1,
    variants: { ours: idleEndpoints },
    figures: [
      { label: 'billed operations an hour', of: ({ ours }) => ours.billedPerHour, atMost: 1_500 },
      {
        label: 'to send to a new session and handle it',
        of: ({ ours }) => ours.pickUpMs,
        unit: ' ms',
        atMost: 500,
      },
    ],
  },
  start: {
    title: '200 endpoints, half of them with sessions',
    roundTripMs: 30,
    variants: { ours: async (stage) => (await startEndpoints(stage, 200)).start },
    figures: [{ label: 'to start', of: ({ ours }) => ours.ms / 1_000, unit: ' s', atMost: 2 }],
  },
  senders: {
    title: '64 concurrent senders',
    roundTripMs: 10,
    variants: {
      ours: run('ours.send', { callers: 64, primers: 20_000, warmUp: 6_000, maxMs: 3_000 }),
      ...sdk((tuning) =>
        run('sdk.send', { callers: 64, primers: 20_000, warmUp: 6_000, maxMs: 3_000, ...tuning }),
      ),
    },
    figures: [
      ...againstSdk({ atLeast: 1.5 }),
      ...againstSdk({ atMost: 0.7 }, "the SDK's CPU per message", 'cpuUs'),
    ],
  },
  burst: {
    title: '10,000 sends at once',
    roundTripMs: 30,
    variants: {
      ours: run('ours.burst', { count: 10_000, backlog: 0 }),
      ...sdk((tuning) => run('sdk.burst', { count: 10_000, backlog: 0, ...tuning })),
    },
    figures: [
      ...againstSdk({ atMost: 1.5 }, 'the time of hand-packed batches', 'ms'),
      { label: 'sends failed', of: ({ ours }) => ours.failed, atMost: 0, worst: true },
    ],
  },
  request1: {
    title: 'Request-reply, one caller',
    roundTripMs: 30,
    variants: { ours: requests('ours', { callers: 1, primers: 6_000, warmUp: 15, maxMs: 3_000 }) },
    figures: [
      {
        label: 'round trips at the median',
        of: ({ ours }, roundTripMs) => ours.medianMs / roundTripMs,
        atMost: 2.3,
      },
    ],
  },
  request64: {
    title: 'Request-reply, 64 callers',
    roundTripMs: 30,
    variants: {
      ours: requests('ours', { callers: 64, primers: 6_000, warmUp: 500, maxMs: 3_000 }),
      // Its callers start together, and their first requests end in one wave, at three times the later rate.
      ...sdk((tuning) => requests('sdk', { callers: 64, warmUp: 128, maxMs: 6_000, ...tuning })),
    },
    figures: againstSdk({ atLeast: 25 }, 'a reply session per request'),
  },
  backlog: {
    title: 'Ten times the backlog: 300,000 against 30,000',
    roundTripMs: 0,
    variants: {
      ours: run('ours.receive', { handlerMs: 0, count: 29_000, backlog: 300_000, heap: true }),
      small: run('ours.receive', { handlerMs: 0, count: 29_000, backlog: 30_000, heap: true }),
    },
    figures: [
      ratio('the rate', 'ours', 'small', { atLeast: 0.85, atMost: 1.15 }),
      ratio('the heap', 'ours', 'small', { atLeast: 0.85, atMost: 1.15 }, 'heapMb'),
    ],
  },
};
