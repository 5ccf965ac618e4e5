import { MAX_ATTEMPTS } from '../setup.js';
import { describe } from './evidence.js';
import type { Allowances, History, Run, Violation } from './evidence.js';
import { USED_UP } from './messages.js';

/**
 * A replica learns late that it has lost a session, so its last run may overlap its successor's, or even
 * follow them. The broker marks such a run: the lost lock raises the delivery count, and the message runs
 * again under a higher attempt. No other run may be out of place.
 */
export function* checkSession(messages: History[], allowances: Allowances): Generator<Violation> {
  yield* checkOneAtATime(messages, allowances);
  // A message that the broker itself dead-lettered has left the order, and all its runs are outdated.
  const ordered = messages.filter(
    ({ runs, deadLetterReasons }) => runs.length > 0 && !deadLetterReasons.includes(USED_UP),
  );
  const mayRepeatSeveral = allowances.lostLocks && allowances.sessionPrefetch;
  for (let index = 1; index < ordered.length; index++) {
    const [earlier, later] = [ordered[index - 1], ordered[index]];
    const inOrder = mayRepeatSeveral
      ? firstConclusion(earlier) <= later.runs[0].start && lastRun(earlier).end <= lastRun(later).start
      : lastRun(earlier).end <= later.runs[0].start;
    if (!inOrder) yield { rule: 'order', detail: `${describe(later)} passed ${describe(earlier)}` };
  }
}

function* checkOneAtATime(messages: History[], { lostLocks }: Allowances): Generator<Violation> {
  const calls = messages
    .flatMap((history) => history.runs.map((run) => ({ run, history })))
    .sort((a, b) => a.run.start - b.run.start);
  let running: typeof calls = [];
  for (const call of calls) {
    running = running.filter(({ run }) => run.end > call.run.start);
    for (const other of running) {
      const isExcused =
        lostLocks &&
        other.run.process !== call.run.process &&
        [call, other].some(({ run, history }) => isOutdated(run, history));
      if (isExcused) continue;
      yield { rule: 'overlap', detail: `${describe(call.history)} ran beside ${describe(other.history)}` };
    }
    running.push(call);
  }
}

function isOutdated(run: Run, history: History): boolean {
  return history.deadLetterReasons.includes(USED_UP) || run.attempt < lastRun(history).attempt;
}

/** The run whose settlement counted. */
function lastRun({ runs }: History): Run {
  return runs.reduce((last, run) => (run.attempt >= last.attempt ? run : last));
}

/** When the message was first done with, even if that settlement was then lost. */
function firstConclusion({ job, runs }: History): number {
  return Math.min(...runs.filter((run) => concludes(job, run)).map(({ end }) => end));
}

function concludes(job: History['job'], { result, attempt }: Run): boolean {
  if (result === 'succeeded') return true;
  return result === 'failed' && (job.doom === 'Rejected' || attempt >= MAX_ATTEMPTS);
}
