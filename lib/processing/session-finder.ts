import { acceptFreshSession } from '../connection/fresh-session.js';
import type { Outage } from '../connection/outage.js';
import type { SessionLink, Source } from '../connection/source.js';
import { sleep } from '../connection/timing.js';

// The broker looks for about a minute. An answer this quick may hide a refusal.
const SUSPICIOUSLY_QUICK_MS = 1_000;

/** Waits for sessions that have work, through any outage. */
export class SessionFinder {
  private recovery?: Promise<void>;

  constructor(
    private readonly source: Source,
    private readonly outage: Outage,
    private readonly stopped: AbortSignal,
  ) {}

  async check(): Promise<void> {
    const remedy = 'Remove "sessions: true" from the endpoint, or create the entity with requiresSession.';
    await (await acceptFreshSession(this.source, remedy)).close();
  }

  /** Resolves with nothing once `wanted` no longer holds. Never rejects. */
  async find(wanted: () => boolean): Promise<SessionLink | undefined> {
    for (await this.recovery; wanted(); await this.recovery) {
      try {
        const startedAt = performance.now();
        const link = await this.source.acceptNextSession();
        if (link) return link;
        if (performance.now() - startedAt > SUSPICIOUSLY_QUICK_MS) continue;
        await this.source.probe();
        await sleep(SUSPICIOUSLY_QUICK_MS, this.stopped);
      } catch (error) {
        if (wanted()) this.recoverFrom(error as Error);
      }
    }
    return undefined;
  }

  recoverFrom(reason: Error): void {
    if (!this.stopped.aborted) this.recovery ??= this.recover(reason);
  }

  /** A wait for the next session says nothing until there is one, so a check tells that the outage is over. */
  private async recover(reason: Error): Promise<void> {
    for (;;) {
      await sleep(this.outage.failed(reason), this.stopped);
      try {
        if (this.stopped.aborted) return;
        await this.check();
        this.recovery = undefined;
        return this.outage.succeeded();
      } catch (error) {
        if (this.stopped.aborted) return;
        reason = error as Error;
      }
    }
  }
}
