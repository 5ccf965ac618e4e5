import type { Evidence, Violation } from './evidence.js';

/** Each output holds one result for every message that was completed, none for any other, and a session's in order. */
export function* checkResults({ others, broker }: Evidence): Generator<Violation> {
  const jobs = new Map(others.flatMap((life) => life.accepted).map((job) => [job.id, job]));
  const uncompleted = new Set([...broker.deadLetters, ...broker.remaining].map(({ id }) => id));
  for (const [path, ids] of Object.entries(broker.results ?? {})) {
    const seen = new Set<number>();
    const latest = new Map<string | undefined, number>();
    for (const id of ids) {
      const session = jobs.get(id)?.session;
      if (seen.has(id)) {
        yield { rule: 'result repeated', detail: `${path} has the result of ${id} again.` };
      } else if (!jobs.has(id) || uncompleted.has(id)) {
        yield { rule: 'result unearned', detail: `${path} has a result of ${id}, which was not completed.` };
      } else if (session !== undefined && id < (latest.get(session) ?? 0)) {
        yield {
          rule: 'result order',
          detail: `${path} has ${id} after ${latest.get(session)} of ${session}.`,
        };
      }
      seen.add(id);
      latest.set(session, id);
    }
    for (const id of jobs.keys()) {
      if (seen.has(id) || uncompleted.has(id)) continue;
      yield { rule: 'result missing', detail: `${id} was completed, and ${path} has no result of it.` };
    }
  }
}
