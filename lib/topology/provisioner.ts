import type { Log } from '../common/log.js';
import type { Connection } from '../connection/connection.js';
import { BroadcastSubscription } from './broadcast.js';
import { isBroadcast, type EntityRequirement, type ProvisionMode } from './declarations.js';
import { findByPath } from './names.js';
import { plan } from './plan.js';
import { provisionPlanned } from './provision.js';
import { Restorer } from './restorer.js';

/** Provides the entities of one namespace at start, and looks after those that it has created. */
export class Provisioner {
  /** Called with the name of a broadcast endpoint that may have missed messages. */
  onGap?: (endpoint: string) => void;
  private readonly restorer: Restorer;
  private readonly broadcasts = new Set<BroadcastSubscription>();
  private removing?: Promise<unknown>;

  constructor(
    private readonly mode: ProvisionMode | false | undefined,
    private readonly connection: Connection,
    private readonly log: Log,
  ) {
    this.restorer = new Restorer(connection, log);
    connection.restoreEntity = (path) =>
      this.restorer.restore(path) || [...this.broadcasts].some(({ restorer }) => restorer.restore(path));
  }

  /** A broadcast subscription is created in every mode, since nobody else could know its name. */
  async provide(requirements: EntityRequirement[]): Promise<void> {
    const { mode, connection, log } = this;
    const entities = plan(mode ? requirements : requirements.filter(isBroadcast));
    const broadcasts = entities
      .filter((planned) => planned.isBroadcast)
      .map((planned) => ({
        subscription: new BroadcastSubscription(planned, connection, log, () =>
          this.onGap?.(planned.endpoints[0].broadcast!.endpoint),
        ),
        topic: findByPath(entities, planned.entity),
      }));
    const removeAll = (): Promise<unknown> =>
      Promise.all(broadcasts.map(({ subscription }) => subscription.remove()));

    const provided = await provisionPlanned(mode || 'verify', entities, connection, log).catch(
      async (error) => {
        await removeAll();
        throw error;
      },
    );
    if (mode === 'create') this.restorer.watch(provided.filter((planned) => !planned.isBroadcast));
    // The app may have been closed meanwhile.
    if (this.removing) {
      await removeAll();
      return;
    }
    for (const { subscription, topic } of broadcasts) {
      this.broadcasts.add(subscription);
      subscription.start(mode === 'create' ? topic : undefined);
    }
  }

  async removeBroadcasts(): Promise<void> {
    await (this.removing ??= Promise.all(
      Array.from(this.broadcasts, (subscription) => subscription.remove()),
    ));
  }

  async stop(): Promise<void> {
    await Promise.all([this.removeBroadcasts(), this.restorer.stop()]);
  }
}
