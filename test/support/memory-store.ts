/** Enough of an `OutboxStore` to add and flush, for tests that are not about the database. Any object is a transaction. */
export function memoryStore(): any {
  const rows = new Map<string, any[]>();
  let lastId = 0;
  return {
    open: async () => {},
    isTransaction: () => true,
    async append(_, destination, messages) {
      const added = messages.map((message) => ({ ...message, id: String(++lastId) }));
      rows.set(destination, [...(rows.get(destination) ?? []), ...added]);
    },
    destinations: async () => [...rows.keys()],
    async takeTurn(destination, _, send) {
      const batch = rows.get(destination);
      rows.delete(destination);
      if (batch) await send(batch);
      return 'drained';
    },
  };
}
