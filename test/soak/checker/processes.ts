import { CONCURRENCY, ENDPOINTS } from '../setup.js';
import type { Life, Run, Violation } from './evidence.js';

/** Two minutes. A shorter life is mostly warm-up. */
const MIN_HEAP_SAMPLES = 24;
const MAX_HEAP_GROWTH = 0.1;

const CLEAN_STATUS = { SIGKILL: 'SIGKILL', SIGTERM: 'SIGTERM', close: 0 };

export function* checkReplica(life: Life, isRollCall: (id: number) => boolean): Generator<Violation> {
  const { name, exit, destroyedAt } = life;
  for (const endpoint of ENDPOINTS) {
    const runs = life.runs.filter((run) => run.endpoint === endpoint);
    const peak = peakOf(runs);
    if (peak > CONCURRENCY)
      yield { rule: 'concurrency', detail: `${name} ran ${peak} at once on ${endpoint}.` };
    // The other replicas would hide one that has gone silent, or has leaked slots.
    const answered = peakOf(runs.filter(({ id }) => isRollCall(id)));
    if (exit?.asked === 'close' && answered < CONCURRENCY) {
      yield { rule: 'silent', detail: `${name} ended with ${answered} working slots on ${endpoint}.` };
    }
  }
  if (exit?.asked === 'SIGKILL') return;
  if (destroyedAt === undefined) yield { rule: 'shutdown', detail: `${name} ran no shutdown hooks.` };
  else if (life.runs.some(({ end, result }) => result === 'cut-off' || end > destroyedAt)) {
    yield { rule: 'shutdown', detail: `A handler of ${name} outlived its providers.` };
  }
}

export function* checkProcess({ name, exit, warnings }: Life): Generator<Violation> {
  if (exit && (!exit.asked || exit.status !== CLEAN_STATUS[exit.asked])) {
    yield { rule: 'exit', detail: `${name} ended with ${exit.status} after ${exit.asked ?? 'no request'}.` };
  }
  for (const warning of warnings) yield { rule: 'warning', detail: `${name}: ${warning}` };
}

export function* checkMemory(life: Life): Generator<Violation> {
  const quarters = heapByQuarter(life);
  if (quarters && quarters[3] > quarters[1] * (1 + MAX_HEAP_GROWTH)) {
    yield {
      rule: 'memory',
      detail: `The heap of ${life.name} grew from ${quarters[1]} to ${quarters[3]} bytes.`,
    };
  }
}

/** The median heap in each quarter of a long life. */
export function heapByQuarter({ heap }: Life): number[] | undefined {
  if (heap.length < MIN_HEAP_SAMPLES) return undefined;
  return [0, 1, 2, 3].map((quarter) => {
    const samples = heap.slice((quarter * heap.length) / 4, ((quarter + 1) * heap.length) / 4);
    return samples.map(({ bytes }) => bytes).sort((a, b) => a - b)[samples.length >> 1];
  });
}

function peakOf(runs: Run[]): number {
  const starts = Float64Array.from(runs, ({ start }) => start).sort();
  // One that was cut off held its slot to the end.
  const ends = Float64Array.from(runs, ({ end, result }) => (result === 'cut-off' ? Infinity : end)).sort();
  let peak = 0;
  for (let started = 0, ended = 0; started < starts.length; started++) {
    while (ends[ended] <= starts[started]) ended++;
    peak = Math.max(peak, started + 1 - ended);
  }
  return peak;
}
