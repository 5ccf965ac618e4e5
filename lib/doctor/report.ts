import type { Question, Result, Status } from './result.js';

const INDENT = ' '.repeat('inconclusive  '.length);

/** The guarantees in short, by their numbers. */
const GUARANTEES: Record<number, string> = {
  1: 'a message is completed only after its handlers have succeeded, or else says why not',
  2: 'the messages of a session are handled one at a time and in order',
  3: 'every message is delivered at least once',
  4: 'the defaults are safe with a credential that may only listen or only send',
  5: 'a set-up that cannot work fails at start, and one that can keeps running',
  6: 'a payload is never changed silently',
  7: 'a healthy message does not pay for a problem elsewhere',
  8: "one caller's data never reaches another caller",
};

interface Report {
  /** The version of this format. */
  format: 1;
  versions: { package: string; node: string };
  passed: boolean;
  counts: Record<Status, number>;
  results: (Question & Pick<Result, 'status' | 'seen'> & { entity?: number })[];
}

/** The report that users may publish. Each field is copied by name, so that a new one cannot slip in unseen. */
export function reportOf(results: Result[], packageVersion: string): Report {
  const counts = { ok: 0, differs: 0, fails: 0, skipped: 0, inconclusive: 0 };
  for (const { status } of results) counts[status]++;
  return {
    format: 1,
    versions: { package: packageVersion, node: process.versions.node },
    passed: counts.fails + counts.inconclusive === 0,
    counts,
    results: results.map(({ id, entity, status, expected, seen, guarantee }) => ({
      id,
      ...(entity && { entity: entity.number }),
      status,
      expected,
      seen,
      guarantee,
    })),
  };
}

/** The lines for people, which have the names and remedies that the report leaves out. */
export function describeResults(results: Result[]): string[] {
  return results.flatMap(({ id, entity, status, expected, seen, guarantee, details = [] }) => [
    `${status.padEnd(INDENT.length)}${id}${entity ? ` of the ${entity.label}` : ''} (guarantee ${guarantee})`,
    ...[
      `Expected: ${expected}`,
      `Seen:     ${seen}`,
      ...(status === 'fails' ? [`At stake: ${GUARANTEES[guarantee]}.`] : []),
      ...details,
    ].map((line) => INDENT + line),
  ]);
}
