import type { StoredMessage } from './message.js';

/** The messages of one store by sequence number, for peeking. Removal leaves a gap that is closed later. */
export class MessageLog {
  private entries: StoredMessage[] = [];
  private head = 0;
  private gaps = 0;
  /** Dead letters keep their numbers, so they arrive in any order. */
  private sorted = true;

  add(message: StoredMessage): void {
    if (message.position < (this.entries.at(-1)?.position ?? 0)) this.sorted = false;
    this.entries.push(message);
  }

  remove(message: StoredMessage): void {
    message.removed = true;
    while (this.entries[this.head]?.removed) this.head++;
    if (++this.gaps * 2 > this.entries.length) this.compact();
  }

  *from(position: number): Generator<StoredMessage> {
    if (!this.sorted) {
      this.compact();
      this.entries.sort((a, b) => a.position - b.position);
      this.sorted = true;
    }
    const { entries } = this;
    let low = this.head;
    for (let high = entries.length; low < high;) {
      const middle = (low + high) >>> 1;
      if (entries[middle].position < position) low = middle + 1;
      else high = middle;
    }
    for (let index = low; index < entries.length; index++) {
      if (!entries[index].removed) yield entries[index];
    }
  }

  private compact(): void {
    this.entries = this.entries.filter((message) => !message.removed);
    this.head = this.gaps = 0;
  }
}
