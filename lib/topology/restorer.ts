import type { Log } from '../common/log.js';
import { backoff, sleep } from '../common/timers.js';
import type { Connection } from '../connection/connection.js';
import { Admin } from './admin/admin.js';
import { Creator } from './creator.js';
import { findByPath } from './names.js';
import type { PlannedEntity } from './planned-entity.js';

const PAUSE_MS = { first: 1_000, longest: 30_000 };

/** Recreates entities that the app has created, and that are deleted while it runs. */
export class Restorer {
  /** The entities are listed in their order of creation. */
  private readonly entities: PlannedEntity[] = [];
  private readonly stopped = new AbortController();
  /** The entities that were found missing, and do not have all their rules again yet. */
  private readonly incomplete = new Set<PlannedEntity>();
  private isDue = false;
  private running?: Promise<void>;

  constructor(
    private readonly connection: Connection,
    private readonly log: Log,
    private readonly onRestored?: (planned: PlannedEntity) => void,
  ) {}

  /** Adds provisioned entities to those that can be restored. */
  watch(entities: PlannedEntity[]): void {
    this.entities.push(...entities);
  }

  /** Returns false if the app did not provision the entity. The path may be that of a dead-letter queue. */
  restore(path: string): boolean {
    const planned = findByPath(this.entities, path.replace(/\/\$.*/, ''));
    if (!planned || this.stopped.signal.aborted) return false;
    this.isDue = true;
    this.running ??= this.run();
    return true;
  }

  async stop(): Promise<void> {
    this.stopped.abort();
    await this.running;
  }

  /** Retries until everything exists, because a subscription that lacks some rules would cause no further error. */
  private async run(): Promise<void> {
    const { signal } = this.stopped;
    for (let failures = 0; this.isDue && !signal.aborted;) {
      this.isDue = false;
      const failure = await this.createMissing();
      if (failure && !signal.aborted) {
        if (failures === 0)
          this.log.error(`Could not make the missing entities again, and keeps trying. ${failure.message}`);
        this.isDue = true;
      }
      failures = failure ? failures + 1 : 0;
      await sleep(backoff(failures + 1, PAUSE_MS.first, PAUSE_MS.longest), signal);
    }
    this.running = undefined;
  }

  /**
   * Checks all entities, since deleting a topic deletes its subscriptions, and a restarted emulator has lost
   * everything. A failure does not stop the other entities from being created. The first one is returned.
   */
  private async createMissing(): Promise<Error | undefined> {
    const admin = new Admin(this.connection, this.stopped.signal);
    const creator = new Creator(admin, this.log);
    let failure: Error | undefined;
    for (const planned of this.entities) {
      try {
        if (!(await admin.find(planned.entity, planned.subscription))) {
          this.incomplete.add(planned);
          await creator.create(planned);
          this.log.warn(
            `The ${planned.label} had been deleted, and was made again. Messages may have been missed: those that it held, and those for it while it was gone.`,
          );
        }
        if (planned.hasRules) await creator.addRules(planned, await admin.rulesOf(planned));
        if (this.incomplete.delete(planned)) this.onRestored?.(planned);
      } catch (error) {
        failure ??= error as Error;
      }
    }
    return failure;
  }
}
