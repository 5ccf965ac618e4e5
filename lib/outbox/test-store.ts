import type { OutboxStore, ParkedRow } from './store.js';

/** Whether a `TestBus` wrote the row. Other relays skip such rows without a warning. */
export const isTestDestination = (destination: string): boolean => /^test:[\da-f-]{36}:/.test(destination);

export interface TestStore extends OutboxStore {
  /** Deletes the test's rows and keys. */
  clear(): Promise<void>;
}

/** The part of a store that one `TestBus` sees: its destinations and inbox keys all start with the test's id. */
export function testStoreOf(store: OutboxStore, testId: string): TestStore {
  const prefix = `test:${testId}:`;
  const section = store.section?.(prefix);
  const ownName = (destination: string): string | undefined =>
    destination.startsWith(prefix) ? destination.slice(prefix.length) : undefined;
  return {
    get poolSize() {
      return store.poolSize;
    },
    open: () => store.open(),
    transaction: (work) => store.transaction(work),
    isTransaction: (handle) => store.isTransaction(handle),
    hasEnded: store.hasEnded?.bind(store),
    unpark: (id, action) => store.unpark(id, action),

    append: (transaction, destination, ...rest) => store.append(transaction, prefix + destination, ...rest),
    takeTurn: (destination, limits, send) => store.takeTurn(prefix + destination, limits, send),
    claim: (transaction, key) => store.claim(transaction, prefix + key),
    confirm: (transaction, key, replies) => store.confirm(transaction, prefix + key, replies),
    destinations: async () => (await store.destinations()).flatMap((each) => ownName(each) ?? []),
    async listParked({ after, limit }) {
      const own: ParkedRow[] = [];
      while (own.length < limit) {
        const page = await store.listParked({ after, limit });
        for (const row of page) {
          const destination = ownName(row.destination);
          if (destination !== undefined) own.push({ ...row, destination });
        }
        if (page.length < limit) break;
        after = page[limit - 1].id;
      }
      return own.slice(0, limit);
    },

    stats: () => (section ?? store).stats(),
    prune: async (ageMs, limit) => (await section?.prune(ageMs, limit)) ?? 0,
    clear: async () => section?.clear(),
  };
}
