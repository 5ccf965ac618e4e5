import Long from 'long';
import { detached } from '../../common/detached.js';
import { endsWithin, ignore } from '../../common/timers.js';
import type { BrokerClock } from '../../connection/broker-clock.js';
import type { Source } from '../../connection/links.js';
import { isParked } from './marker.js';
import { peekEntity } from './parked-sessions.js';

const SCAN_EVERY_MS = 30_000;
// A Standard namespace may read 1,000 messages a second, so a deep backlog is scanned a part at a time.
const MESSAGES_PER_SCAN = 1_000;
const SCAN_WAIT_MS = 1_000;

/**
 * How many sessions of an entity are parked. What this replica does counts at once. What other replicas and earlier
 * processes have done is found by peeking, and only while somebody reads the number.
 */
export class ParkedCount {
  private known = new Set<string>();
  /** The sessions that were seen parked in the current pass through the entity. */
  private seen = new Set<string>();
  private position = Long.ZERO;
  /** A pass ends at the messages that came after this time, or it would never end behind a steady backlog. */
  private passStartedAt?: number;
  private scannedAt = -Infinity;
  private scanning?: Promise<void>;

  constructor(
    private readonly source: Source,
    private readonly clock: BrokerClock,
    private readonly stopped: AbortSignal,
  ) {}

  /** Returns whether this is news. */
  set(sessionId: string, isParked: boolean): boolean {
    const isNews = this.known.has(sessionId) !== isParked;
    for (const sessions of [this.known, this.seen]) {
      if (isParked) sessions.add(sessionId);
      else sessions.delete(sessionId);
    }
    return isNews;
  }

  /** This never rejects. While the broker is slow or unreachable, it gives the last known number. */
  async read(): Promise<number> {
    if (!this.scanning && performance.now() - this.scannedAt >= SCAN_EVERY_MS) {
      this.scannedAt = performance.now();
      this.scanning = detached(() => this.scanOn())
        .catch(ignore)
        .finally(() => (this.scanning = undefined));
      await endsWithin(SCAN_WAIT_MS, this.scanning);
    }
    return this.known.size;
  }

  private async scanOn(): Promise<void> {
    this.passStartedAt ??= this.clock.now();
    let read = 0;
    for await (const message of peekEntity(this.source, this.stopped, this.position, this.passStartedAt)) {
      if (isParked(message)) this.set(message.sessionId ?? '', true);
      this.position = message.sequenceNumber!.add(1);
      if (++read === MESSAGES_PER_SCAN) return;
    }
    [this.known, this.seen] = [this.seen, new Set()];
    [this.position, this.passStartedAt] = [Long.ZERO, undefined];
  }
}
