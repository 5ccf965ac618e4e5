import { setTimeout as delay } from 'node:timers/promises';

export const CONCURRENCY = 16;

/** 1 KiB as JSON. */
export const PAYLOAD = { kind: 'order', amount: 1234.5, note: 'x'.repeat(982) };

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

const now = () => ({
  ms: performance.now(),
  cpu: Object.values(process.cpuUsage()).reduce((user, system) => user + system),
});

/** Counts finished work, and measures from number `warmUp` until number `count` or for `maxMs`, whichever is first. */
export function startMeter({
  count = Infinity,
  warmUp = Math.ceil(count / 4),
  maxMs = Infinity,
  heap = false,
}) {
  let [done, start, finish] = [0];
  const result = new Promise((resolve) => (finish = resolve));
  function tick() {
    if (++done === warmUp) start = now();
    if (!finish || done <= warmUp || (done < count && performance.now() - start.ms < maxMs)) return;
    const [end, measured] = [now(), done - warmUp];
    if (heap) globalThis.gc();
    finish({
      rate: (measured * 1000) / (end.ms - start.ms),
      cpuUs: (end.cpu - start.cpu) / measured,
      heapMb: process.memoryUsage().heapUsed / 2 ** 20,
    });
    finish = undefined;
  }
  return { tick, result };
}

/** The handler that every contestant runs. */
export function meteredHandler({ handlerMs, ...settings }) {
  const { tick, result } = startMeter(settings);
  return { result, handle: handlerMs > 0 ? () => delay(handlerMs).then(tick) : async () => tick() };
}

/** Each caller awaits one call after another. `primers` calls come first, 500 at a time, to get the code compiled. */
export async function callInLoops({ callers, primers = 0, ...settings }, call) {
  for (let made = 0; made < primers; made += 500) await Promise.all(Array.from({ length: 500 }, call));
  const { tick, result } = startMeter(settings);
  const latencies = [];
  const loop = async () => {
    for (;;) {
      const startedAt = performance.now();
      await call();
      latencies.push(performance.now() - startedAt);
      tick();
    }
  };
  const measured = await Promise.race([result, ...Array.from({ length: callers }, loop)]);
  return { ...measured, medianMs: median(latencies.slice(settings.warmUp)) };
}

/** The second of two runs, so that links are open and the code is compiled. */
export async function timeBurst(burst) {
  await burst();
  const startedAt = performance.now();
  await burst();
  return { ms: performance.now() - startedAt };
}
