const MAX_REMEMBERED = 1_000;

/**
 * A session runs one message at a time, so an endpoint with a few busy sessions never has enough failing messages to
 * open a breaker. If it parks sessions, an outage would stop them all until someone acts. So there, two messages that
 * fail with no success between them are taken for an outage. A mistake costs little, since their sessions wait either way.
 */
export class FailingSessions {
  private readonly sinceLastSuccess = new Set<string>();
  /** These messages were failing when another one succeeded. If they fail again, that is no sign of an outage. */
  private readonly suspects = new Set<string>();

  /** Returns whether the failures look like an outage now. */
  onFailure(identity: string): boolean {
    if (this.suspects.has(identity)) return false;
    if (this.sinceLastSuccess.size < MAX_REMEMBERED) this.sinceLastSuccess.add(identity);
    return this.sinceLastSuccess.size > 1;
  }

  onSuccess(): void {
    if (this.sinceLastSuccess.size === 0) return;
    if (this.suspects.size >= MAX_REMEMBERED) this.suspects.clear();
    for (const identity of this.sinceLastSuccess) this.suspects.add(identity);
    this.sinceLastSuccess.clear();
  }
}
