import { checkResults } from './checker/results.js';

const accepted = [{ id: 0 }, { id: 1, session: 's' }, { id: 2, session: 's' }, { id: 3 }];

test.each([
  [[1, 2, 0], []],
  [[0, 1, 2, 0], ['result repeated']],
  [[0, 1, 2, 3], ['result unearned']],
  [[0, 1, 2, 9], ['result unearned']],
  [[0, 2, 1], ['result order']],
  [[0, 1], ['result missing']],
])('With message 3 a dead letter, the results %j break %j', (ids, rules) => {
  const broker = { remaining: [], deadLetters: [{ id: 3 }], results: { out: ids } };
  const violations = checkResults({ replicas: [], others: [{ accepted }], broker } as any);
  expect(Array.from(violations, ({ rule }) => rule)).toEqual(rules);
});
