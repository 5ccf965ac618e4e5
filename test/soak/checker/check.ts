import type { Allowances, Evidence, History, Violation } from './evidence.js';
import { checkMessage } from './messages.js';
import { checkMemory, checkProcess, checkReplica } from './processes.js';
import { checkSession } from './sessions.js';

/** Every broken rule. It is a pure function of the journals and the broker's final state. */
export function check(evidence: Evidence, allowances: Allowances): Violation[] {
  return [...violationsIn(evidence, allowances)];
}

function* violationsIn({ replicas, others, broker }: Evidence, allowances: Allowances): Generator<Violation> {
  const histories = new Map<number, History>();
  for (const job of others.flatMap((life) => life.accepted).sort((a, b) => a.id - b.id)) {
    histories.set(job.id, { job, runs: [], deadLetterReasons: [] });
  }
  for (const run of replicas.flatMap((life) => life.runs).sort((a, b) => a.start - b.start)) {
    const history = histories.get(run.id);
    if (history?.job.endpoint === run.endpoint) history.runs.push(run);
    else yield { rule: 'unknown', detail: `Nobody sent ${run.id} to ${run.endpoint}, yet it ran there.` };
  }
  for (const { id, reason } of broker.deadLetters) {
    const history = histories.get(id);
    if (history) history.deadLetterReasons.push(reason);
    else yield { rule: 'unknown', detail: `Nobody sent ${id}, yet it is a dead letter.` };
  }
  for (const { id, path } of broker.remaining) {
    const history = histories.get(id);
    if (history) history.remainsIn = path;
    else yield { rule: 'unknown', detail: `Nobody sent ${id}, yet it is in ${path}.` };
  }

  const sessions = new Map<string, History[]>();
  for (const history of histories.values()) {
    yield* checkMessage(history, allowances);
    const { session } = history.job;
    if (session === undefined) continue;
    if (!sessions.has(session)) sessions.set(session, []);
    sessions.get(session)!.push(history);
  }
  for (const messages of sessions.values()) yield* checkSession(messages, allowances);
  for (const life of replicas) yield* checkReplica(life, (id) => histories.get(id)?.job.rollCall === true);
  for (const life of [...replicas, ...others]) yield* [...checkProcess(life), ...checkMemory(life)];
}
