import assert from 'node:assert/strict';
import { sleep } from '../connection/timing.js';
import type { BatchResult, OutboxRow, OutboxStore, StoredMessage, TurnEnd } from './store.js';

/** One test of a store. It needs one that is open and empty. */
export interface StoreCase {
  name: string;
  /** It holds several transactions at once, which a store with one connection cannot do. */
  concurrent: boolean;
  run: (store: OutboxStore) => Promise<void>;
}

// How long a call must stay pending to count as waiting. A slow machine can miss a fault, but not invent one.
const WAIT_MS = 150;
const ROOMY = { rows: 100, bytes: 1_000_000 };
const FAILURE = new Error('Rolled back on purpose.');

/** `a1` is a message of the order key `a`, and `-1` has none. */
function messages(...labels: string[]): StoredMessage[] {
  return labels.map((label) => ({
    orderKey: label[0] === '-' ? null : label[0],
    fields: JSON.stringify(label),
    body: Buffer.alloc(1_000),
  }));
}

function append(store: OutboxStore, stored: StoredMessage[], destination = 'to'): Promise<void> {
  return store.transaction((transaction) => store.append(transaction, destination, stored, true));
}

const labelOf = ({ fields }: { fields: string }): string => JSON.parse(fields);
const sendAll = (rows: OutboxRow[]): BatchResult => ({ sent: rows.map(({ id }) => id), parked: [] });
const parkFirst = ([{ id }]: OutboxRow[]): BatchResult => ({
  sent: [],
  parked: [{ id, error: 'It\'s "bad".' }],
});

async function turn(
  store: OutboxStore,
  decide: (rows: OutboxRow[]) => BatchResult | Promise<BatchResult> = sendAll,
  { limits = ROOMY, destination = 'to' } = {},
): Promise<[TurnEnd, ...string[]]> {
  let seen: string[] = [];
  const end = await store.takeTurn(
    destination,
    limits,
    async (rows) => ((seen = rows.map(labelOf)), decide(rows)),
  );
  return [end, ...seen];
}

/** Starts the work, and leaves it waiting at its call of `pause` until `end()`. */
async function paused(
  work: (pause: () => Promise<void>) => Promise<unknown>,
): Promise<{ end(): Promise<unknown> }> {
  let resume = (): void => {};
  let done: Promise<unknown> | undefined;
  await new Promise<void>((reached, failed) => {
    done = work(() => new Promise((resolve) => reached(void (resume = resolve))));
    done.catch(failed);
  });
  return { end: async () => (resume(), done) };
}

/** Checks that `pending` does not end before `first` has. */
async function after<Result>(first: { end(): Promise<unknown> }, pending: Promise<Result>): Promise<Result> {
  const waited = await Promise.race([pending.then(() => false), sleep(WAIT_MS).then(() => true)]);
  await first.end();
  assert.ok(waited, 'It did not wait for the transaction before it.');
  return pending;
}

function record(store: OutboxStore, key: string, replies: string | null = null): Promise<unknown> {
  return store.transaction(async (transaction) => {
    const earlier = await store.claim(transaction, key);
    if (!earlier) await store.confirm(transaction, key, replies);
    return earlier ? earlier.replies : 'new';
  });
}

type Cases = Record<string, StoreCase['run']>;

const SERIAL: Cases = {
  async 'gives back every byte and character'(store) {
    const text = `'"\\ ? $1 :name é 😀 \\u0000 {a,b}`;
    const body = Buffer.from(Array.from({ length: 256 }, (_, byte) => byte));
    const stored = [
      { orderKey: text, fields: JSON.stringify({ z: text, a: '\0' }), body },
      { orderKey: null, fields: '{}', body: Buffer.alloc(0) },
    ];
    await append(store, stored, text);
    assert.deepEqual([...(await store.destinations())], [text]);
    const flat = (row: StoredMessage): unknown[] => [row.orderKey, row.fields, row.body.toString('hex')];
    let seen: unknown[] = [];
    await store.takeTurn(text, ROOMY, async (rows) => ((seen = rows.map(flat)), sendAll(rows)));
    assert.deepEqual([...seen], stored.map(flat));
    assert.equal((await store.destinations()).length, 0);
  },

  async 'keeps nothing of a transaction that rolls back'(store) {
    const work = store.transaction(async (transaction) => {
      await store.append(transaction, 'to', messages('a1'), true);
      await store.claim(transaction, 'key');
      throw FAILURE;
    });
    await assert.rejects(work, (error) => error === FAILURE);
    assert.deepEqual(await turn(store), ['drained']);
    assert.equal(await record(store, 'key'), 'new');
  },

  async 'tells a transaction from anything else'(store) {
    assert.equal(await store.transaction(async (transaction) => store.isTransaction(transaction)), true);
    assert.equal(await store.isTransaction({}), false);
  },

  async 'gives the oldest rows of one destination, within the limits'(store) {
    const labels = Array.from({ length: 12 }, (_, index) => `${'ba-'[index % 3]}${index}`);
    await append(store, messages('c1'), 'other');
    await append(store, messages(...labels));
    assert.deepEqual([...(await store.destinations())].sort(), ['other', 'to']);
    assert.deepEqual(await turn(store, sendAll, { limits: { ...ROOMY, bytes: 1 } }), ['more', 'b0']);
    assert.deepEqual(await turn(store, sendAll, { limits: { ...ROOMY, bytes: 1_500 } }), [
      'more',
      'a1',
      '-2',
    ]);
    assert.deepEqual(await turn(store, sendAll, { limits: { ...ROOMY, rows: 2 } }), ['more', 'b3', 'a4']);
    assert.deepEqual(await turn(store), ['drained', ...labels.slice(5)]);
  },

  async 'keeps the rows that were not sent'(store) {
    await append(store, messages('a1', 'a2', 'b1'));
    await assert.rejects(turn(store, () => Promise.reject(FAILURE)));
    await turn(store, (rows) => sendAll(rows.slice(0, 1)));
    assert.deepEqual(await turn(store), ['drained', 'a2', 'b1']);
  },

  async 'holds back only the order key of a parked row, however many rows it has'(store) {
    await append(store, messages('a1', 'a2', 'a3', 'a4', 'b1'));
    await append(store, messages('a9'), 'other');
    await turn(store, parkFirst);
    const seen: string[] = [];
    for (let turns = 0; turns < 3; turns++) {
      seen.push(...(await turn(store, sendAll, { limits: { ...ROOMY, rows: 2 } })).slice(1));
    }
    assert.deepEqual(seen, ['b1']);
    assert.deepEqual(await turn(store, sendAll, { destination: 'other' }), ['drained', 'a9']);
    const { backlog, parked } = await store.stats();
    assert.deepEqual([backlog, parked], [3, 1]);
  },

  async 'holds back nothing behind a parked row without a key'(store) {
    await append(store, messages('-1', '-2'));
    await turn(store, parkFirst);
    assert.deepEqual(await turn(store), ['drained', '-2']);
  },

  async 'lists parked rows, and retries or discards them in order'(store) {
    await append(store, messages('a1', 'a2', 'b1', 'b2'));
    await turn(store, parkFirst);
    await turn(store, parkFirst);
    await turn(store);
    const [a, ...none] = await store.listParked({ limit: 1 });
    const [b, ...rest] = await store.listParked({ after: a.id, limit: 10 });
    assert.deepEqual([labelOf(a), labelOf(b), a.destination, a.error], ['a1', 'b1', 'to', 'It\'s "bad".']);
    assert.ok(a.parkedAt.getTime() > 0 && none.length + rest.length === 0);

    await append(store, messages('a3'));
    assert.equal(await store.unpark(a.id, 'retry'), true);
    assert.equal(await store.unpark(b.id, 'discard'), true);
    assert.equal(await store.unpark(a.id, 'discard'), false);
    assert.equal(await store.unpark('no such id', 'retry'), false);
    const seen = (await turn(store)).slice(1);
    assert.deepEqual(
      seen.filter((label) => label !== 'b2'),
      ['a1', 'a2', 'a3'],
    );
    assert.equal(seen.length, 4);
  },

  async 'counts the backlog and tells its age'(store) {
    assert.deepEqual({ ...(await store.stats()) }, { backlog: 0, oldestAgeMs: 0, parked: 0 });
    await append(store, messages('a1'));
    await sleep(30);
    await append(store, messages('a2'));
    const { backlog, oldestAgeMs } = await store.stats();
    assert.equal(backlog, 2);
    assert.ok(oldestAgeMs >= 20 && oldestAgeMs < 600_000, `The age is ${oldestAgeMs} ms.`);
  },

  async 'knows an inbox key again, with its replies'(store) {
    const long = Array.from({ length: 2_000 }, (_, index) => index * 7_919).join();
    assert.equal(await record(store, long, '["é"]'), 'new');
    assert.equal(await record(store, `${long}!`), 'new');
    assert.equal(await record(store, long), '["é"]');
    assert.equal(await record(store, `${long}!`), null);
  },

  async 'does not confirm a key that the transaction does not hold'(store) {
    await assert.rejects(store.transaction((transaction) => store.confirm(transaction, 'key', null)));
    await assert.rejects(store.transaction((transaction) => store.confirm(transaction, 'key', '[]')));
  },

  async 'prunes only old keys, a bounded number at a time'(store) {
    for (const key of ['a', 'b', 'c']) await record(store, key);
    await sleep(20);
    assert.deepEqual(
      [await store.prune(600_000, 2), await store.prune(5, 2), await store.prune(5, 2)],
      [0, 2, 1],
    );
    assert.equal(await record(store, 'a'), 'new');
  },
};

function appendAndPause(store: OutboxStore, label: string, lock: boolean): ReturnType<typeof paused> {
  return paused((pause) =>
    store.transaction((transaction) => store.append(transaction, 'to', messages(label), lock).then(pause)),
  );
}

const CONCURRENT: Cases = {
  async 'relays a row that commits after a younger one was sent'(store) {
    const late = await appendAndPause(store, 'a1', true);
    await append(store, messages('b1'));
    const first = await turn(store);
    await late.end();
    assert.deepEqual([...first, ...(await turn(store))], ['drained', 'b1', 'drained', 'a1']);
  },

  async 'makes the writers of one order key take turns'(store) {
    await after(await appendAndPause(store, 'a1', true), append(store, messages('b1', 'a2')));
    assert.deepEqual(await turn(store), ['drained', 'a1', 'b1', 'a2']);
  },

  async 'gives a destination to one relay at a time'(store) {
    await append(store, messages('a1', 'a2'));
    await append(store, messages('b1'), 'other');
    const first = await paused((pause) =>
      turn(store, (rows) => pause().then(() => sendAll(rows.slice(0, 1)))),
    );
    const meanwhile = [await turn(store), await turn(store, sendAll, { destination: 'other' })];
    await first.end();
    assert.deepEqual([...meanwhile, await turn(store)], [['busy'], ['drained', 'b1'], ['drained', 'a2']]);
  },

  async 'strands no row when its parked row is retried during a turn'(store) {
    await append(store, messages('a1', 'a2', 'b1'));
    await turn(store, parkFirst);
    const [{ id }] = await store.listParked({ limit: 1 });
    const first = await paused((pause) => turn(store, (rows) => pause().then(() => sendAll(rows))));
    await Promise.all([store.unpark(id, 'retry'), sleep(WAIT_MS).then(() => first.end())]);
    assert.deepEqual(await turn(store), ['drained', 'a1', 'a2']);
  },

  async 'makes a duplicate wait, then skip if the first committed'(store) {
    const first = await paused((pause) =>
      store.transaction(async (transaction) => {
        await store.claim(transaction, 'key').then(pause);
        await store.confirm(transaction, 'key', '[1]');
      }),
    );
    assert.equal(await after(first, record(store, 'key')), '[1]');
  },

  async 'makes a duplicate wait, then run if the first rolled back'(store) {
    const first = await paused((pause) =>
      assert.rejects(
        store.transaction(async (transaction) => {
          await store.claim(transaction, 'key').then(pause);
          throw FAILURE;
        }),
      ),
    );
    assert.equal(await after(first, record(store, 'key')), 'new');
  },
};

const listed = (cases: Cases, concurrent: boolean): StoreCase[] =>
  Object.entries(cases).map(([name, run]) => ({ name, concurrent, run }));

/** What every `OutboxStore` must do, as cases for any test runner. */
export const storeContract: readonly StoreCase[] = [...listed(SERIAL, false), ...listed(CONCURRENT, true)];
