import type { SourceAddress } from '../connection/entity.js';
import { listEntities, withGrowth } from '../operations/entities.js';
import type { Entity, Listing } from '../operations/list-all.js';
import type { OperationContext } from '../operations/operation.js';

const GROWTH_WINDOW_MS = 120_000;
const MIN_REFRESH_MS = { paced: 10_000, local: 2_000 };
/** Refreshing may use a twentieth of the credits of a Standard namespace. */
const CREDITS_PER_SECOND = 50;
const CREDITS_PER_MANAGEMENT_CALL = 10;

export interface Counts extends Listing {
  countedAt: number;
  /** The time over which `growth` was measured. It is 0 until there are two counts. */
  growthOverMs: number;
  /** These counts are given again until this much time has passed. */
  refreshMs: number;
}

/** Counts the messages for all open pages at once, and only when one of them asks. */
export class Overview {
  private history: { at: number; entities: Entity[] }[] = [];
  private latest?: Promise<Counts>;
  private freshUntil = 0;

  constructor(
    private readonly context: OperationContext,
    private readonly named: SourceAddress[],
  ) {}

  read(): Promise<Counts> {
    if (this.latest && Date.now() < this.freshUntil) return this.latest;
    this.freshUntil = Infinity;
    const counting = (this.latest = this.count());
    const keepFor = (ms: number): void => {
      if (this.latest === counting) this.freshUntil = Date.now() + ms;
    };
    counting.then(
      ({ refreshMs }) => keepFor(refreshMs),
      () => keepFor(0),
    );
    return counting;
  }

  /** Makes the next `read` count anew, as it must after a change. */
  forget(): void {
    this.latest = undefined;
  }

  private async count(): Promise<Counts> {
    const startedAt = Date.now();
    const listing = await listEntities(this.context, this.named);
    const now = Date.now();
    const refreshMs = this.refreshMsOf(listing, now - startedAt);
    this.history = this.history.filter(({ at }) => now - at <= Math.max(GROWTH_WINDOW_MS, 3 * refreshMs));
    // A throttled listing may have counts of 0, which would look like growth afterwards.
    const earlier = listing.wasThrottled ? undefined : this.history[0];
    if (!listing.wasThrottled) this.history.push({ at: now, entities: listing.entities });
    const entities = withGrowth(listing.entities, earlier?.entities);
    return { ...listing, entities, countedAt: now, growthOverMs: now - (earlier?.at ?? now), refreshMs };
  }

  private refreshMsOf({ entities, wasPeeked }: Listing, tookMs: number): number {
    // A local emulator costs no credits, but counting hundreds of entities too often would slow other calls down.
    if (!this.context.pace)
      return Math.min(Math.max(MIN_REFRESH_MS.local, 10 * tookMs), MIN_REFRESH_MS.paced);
    // Each topic takes a call of its own, and so does each page of 100 entities.
    const calls = entities.filter(({ kind }) => kind === 'topic').length + entities.length / 100;
    const peeked = entities.reduce((sum, each) => sum + (each.active ?? 0) + (each.deadLetters ?? 0), 0);
    const credits = wasPeeked ? peeked : calls * CREDITS_PER_MANAGEMENT_CALL;
    return Math.max(MIN_REFRESH_MS.paced, Math.round((1000 * credits) / CREDITS_PER_SECOND));
  }
}
