const MIN_WRITES_PER_COPY = 64;

/**
 * A Map for entries that come and go with each message. When V8 rehashes a Map, the old table points to the new one.
 * So once one table has reached the old generation, every later entry ends up there too. That costs 4 KB for each
 * message, and makes collections over half as long again. Copying the Map now and then cuts that chain.
 * A loop over it may meet an entry that was deleted since the loop began.
 */
export class ShortLivedMap<Key, Value> {
  private map = new Map<Key, Value>();
  private writes = 0;

  get size(): number {
    return this.map.size;
  }

  has(key: Key): boolean {
    return this.map.has(key);
  }

  get(key: Key): Value | undefined {
    return this.map.get(key);
  }

  set(key: Key, value: Value): void {
    if (++this.writes > MIN_WRITES_PER_COPY + 2 * this.map.size) {
      this.writes = 0;
      this.map = new Map(this.map);
    }
    this.map.set(key, value);
  }

  delete(key: Key): boolean {
    return this.map.delete(key);
  }

  keys(): Iterable<Key> {
    return this.map.keys();
  }

  values(): Iterable<Value> {
    return this.map.values();
  }

  entries(): Iterable<[Key, Value]> {
    return this.map.entries();
  }
}

/** The same for a Set. */
export class ShortLivedSet<Item> extends ShortLivedMap<Item, true> {
  add(item: Item): void {
    this.set(item, true);
  }

  [Symbol.iterator](): Iterator<Item> {
    return this.keys()[Symbol.iterator]();
  }
}
