import { randomBytes } from 'node:crypto';
import { BrokerRefusedError } from '../../common/errors.js';
import type { Log } from '../../common/log.js';
import { Semaphore } from '../../common/semaphore.js';
import { ignore } from '../../common/timers.js';
import type { Connection } from '../../connection/connection.js';
import type { NamedKeyCredential } from '../../connection/credential.js';
import { Admin } from '../../topology/admin/admin.js';
import { ManagementApi, noneIfMissing } from '../../topology/admin/management-api.js';
import { Creator } from '../../topology/creator.js';
import type { EntityProperties } from '../../topology/declarations.js';
import { PlannedEntity } from '../../topology/planned-entity.js';
import { EarlyVerdict, skipped } from '../result.js';

export const SHORT_LOCK_MS = 5_000;
const SHORT_LOCK = `PT${SHORT_LOCK_MS / 1000}S`;
// Each call costs 10 of the 1,000 credits that a Standard namespace has per second.
const CALLS_AT_ONCE = 4;

export const NO_LOG: Log = { debug: ignore, log: ignore, warn: ignore, error: ignore };

interface EntitySpec {
  kind?: 'topic';
  properties?: EntityProperties;
  /** The right that the key of this run has on the entity. */
  keyRight?: 'Listen' | 'Send';
  /** Probes use it at the same time, each in its own session. They take turns on any other entity. */
  isShared?: boolean;
}

/** Every entity that a run may create. Locks last a minute, unless a probe waits for one to expire. */
const ENTITIES = {
  plain: {},
  bulk: {},
  updated: {},
  shortLock: { properties: { lockDuration: SHORT_LOCK } },
  duplicates: { properties: { requiresDuplicateDetection: true } },
  partitioned: { properties: { enablePartitioning: true } },
  listenOnly: { keyRight: 'Listen' },
  sessions: { properties: { requiresSession: true }, isShared: true },
  shortLockSessions: { properties: { requiresSession: true, lockDuration: SHORT_LOCK }, isShared: true },
  partitionedSessions: { properties: { requiresSession: true, enablePartitioning: true } },
  nextSession: { properties: { requiresSession: true } },
  results: { properties: { requiresSession: true }, keyRight: 'Send', isShared: true },
  topic: { kind: 'topic' },
} satisfies Record<string, EntitySpec>;

export type EntityRole = keyof typeof ENTITIES;

/** One probe creates a further queue by itself. */
export const MAX_ENTITIES = Object.keys(ENTITIES).length + 1;

/** Creates the entities of one run when a probe first needs them, and deletes those and no others. */
export class TemporaryEntities {
  readonly prefix = `doctor-${randomBytes(8).toString('hex')}`;
  /** It opens only the entities that give it a right, and ends with them. */
  readonly key: NamedKeyCredential = { name: 'doctor', key: randomBytes(32).toString('base64') };
  private readonly names = new Set<string>();
  private readonly created = new Map<EntityRole, { name: Promise<string>; turn: Semaphore }>();
  private readonly calls = new Semaphore(CALLS_AT_ONCE);
  private readonly creator: Creator;
  private readonly api: ManagementApi;

  constructor(
    connection: Connection,
    readonly tier: string,
    private readonly stopped: AbortSignal,
  ) {
    // These get no signal. A creation that was given up could still take effect, after the clean-up has passed.
    this.creator = new Creator(new Admin(connection), NO_LOG);
    this.api = new ManagementApi(connection);
  }

  /** With these properties, the broker deletes what a killed run leaves behind. The Basic tier cannot do that. */
  get lifetime(): EntityProperties {
    return this.tier === 'Basic' ? {} : { autoDeleteOnIdle: 'PT5M' };
  }

  /** Returns the name for an entity that is about to be created, and notes it for the clean-up. */
  reserveName(suffix: string): string {
    const name = `${this.prefix}-${suffix.toLowerCase()}`;
    this.names.add(name);
    return name;
  }

  /** Resolves when it is the caller's turn to use the entity. */
  async acquire(role: EntityRole): Promise<{ name: string; hasSessions: boolean; release: () => void }> {
    const spec: EntitySpec = ENTITIES[role];
    const entity = this.created.get(role) ?? {
      name: this.calls.run(() => this.create(role, spec)),
      turn: new Semaphore(spec.isShared ? Infinity : 1),
    };
    this.created.set(role, entity);
    const name = await entity.name;
    await entity.turn.acquire();
    return {
      name,
      hasSessions: spec.properties?.requiresSession ?? false,
      release: () => entity.turn.release(),
    };
  }

  /** Call this when every probe has ended. Resolves with the names of the entities that may still exist. */
  async deleteAll(): Promise<string[]> {
    const { api } = this;
    // The request is the same for a queue and a topic, and a topic takes its subscriptions with it.
    const deleteOne = (name: string): Promise<unknown> =>
      api
        .call(`delete "${name}"`, (options) => api.client.deleteQueue(name, options))
        .catch(noneIfMissing)
        .then(() => this.names.delete(name), ignore);
    await Promise.all(Array.from(this.names, deleteOne));
    return [...this.names];
  }

  private async create(role: EntityRole, { kind, properties = {}, keyRight }: EntitySpec): Promise<string> {
    this.stopped.throwIfAborted();
    if (
      this.tier === 'Basic' &&
      (kind || properties.requiresSession || properties.requiresDuplicateDetection)
    ) {
      throw new EarlyVerdict(skipped('The Basic tier does not have this feature.'));
    }
    const planned = new PlannedEntity(kind ?? 'queue', this.reserveName(role));
    const authorizationRules = keyRight && [
      {
        claimType: 'SharedAccessKey',
        keyName: this.key.name,
        primaryKey: this.key.key,
        secondaryKey: randomBytes(32).toString('base64'),
        accessRights: [keyRight],
      },
    ];
    Object.assign(planned.properties, this.lifetime, properties, { authorizationRules });
    await this.creator.create(planned).catch((error) => {
      const lacksPartitions = this.tier === 'Premium' && properties.enablePartitioning;
      throw lacksPartitions && error instanceof BrokerRefusedError
        ? new EarlyVerdict(NOT_PARTITIONED)
        : error;
    });
    return planned.entity;
  }
}

export const NOT_PARTITIONED = skipped('This namespace has no partitioned entities.');
