import { ConfigurationError } from '../common/errors.js';
import { pathOf } from '../connection/entity.js';
import { isBroadcast } from './declarations.js';
import type { EntityProperties, EntityRequirement, ReceiveRequirement } from './declarations.js';
import { KINDS_WITH, areEquivalent, entriesOf, type EntityKind, type PropertyName } from './properties.js';
import { requiredRulesOf } from './rules/required-rules.js';
import { areSame, type Rule } from './rules/rules.js';

// The default of retry.maxAttempts. It is assumed for an entity that another app reads.
const DEFAULT_MAX_ATTEMPTS = 10;
// Crashes and lost locks use up deliveries. The spare ones let us dead-letter, with a cause, before the broker does.
const SPARE_DELIVERIES = 5;

/** Five minutes is the shortest idle time that Azure allows. Nobody would read the dead letters of a killed replica. */
const BROADCAST_DEFAULTS: EntityProperties = {
  autoDeleteOnIdle: 'PT5M',
  defaultMessageTimeToLive: 'PT5M',
  deadLetteringOnMessageExpiration: false,
};

/** Everything that the app requires of one entity, merged from all its endpoints, senders and clients. */
export class PlannedEntity {
  readonly path: string;
  readonly requirements: EntityRequirement[] = [];
  readonly properties: EntityProperties = {};
  private readonly declaredBy = new Map<PropertyName, string>();

  constructor(
    readonly kind: EntityKind,
    /** The queue, or the topic. */
    readonly entity: string,
    readonly subscription?: string,
  ) {
    this.path = pathOf(this);
  }

  get label(): string {
    return `${this.kind} "${this.path}"`;
  }

  /** The requirements that receive from the entity itself, and not from a sub-queue or subscription of it. */
  get readers(): EntityRequirement[] {
    if (this.kind === 'topic') return [];
    return this.requirements.filter(
      (requirement) => requirement.use !== 'send' && !(requirement.use === 'receive' && requirement.subQueue),
    );
  }

  get endpoints(): ReceiveRequirement[] {
    return this.readers.filter((requirement) => requirement.use === 'receive');
  }

  get isOptional(): boolean {
    return this.requirements.every((requirement) => requirement.use === 'replies' && requirement.optional);
  }

  get isBroadcast(): boolean {
    return this.kind === 'subscription' && this.requirements.some(isBroadcast);
  }

  get holdsReplies(): boolean {
    return this.requirements.some((requirement) => requirement.use === 'replies');
  }

  get holdsRetries(): boolean {
    return this.requirements.some((requirement) => requirement.use === 'retries');
  }

  /** Whether it is a subscription that the app reads, and whose rules it therefore manages. */
  get hasRules(): boolean {
    return this.kind === 'subscription' && this.endpoints.length > 0;
  }

  /** The endpoint whose deserializer finds patterns in a place that no rule is known for. */
  get endpointWithoutRules(): ReceiveRequirement | undefined {
    if (this.kind !== 'subscription') return undefined;
    return this.endpoints.find(
      (endpoint) => endpoint.hasDeserializer && requiredRulesOf(endpoint).length === 0,
    );
  }

  /** The most attempts that any reader makes. */
  get maxAttempts(): number | undefined {
    const attempts = this.readers.flatMap((requirement) =>
      'maxAttempts' in requirement ? [requirement.maxAttempts] : [],
    );
    return attempts.length > 0 ? Math.max(...attempts) : undefined;
  }

  /** The declared properties, and our defaults for the others. */
  propertiesToCreate(isBasicTier = false): EntityProperties {
    if (this.kind === 'topic' || this.holdsReplies) return this.properties;
    return {
      deadLetteringOnMessageExpiration: true,
      maxDeliveryCount: Math.min((this.maxAttempts ?? DEFAULT_MAX_ATTEMPTS) + SPARE_DELIVERIES, 2 ** 31 - 1),
      // If a lock is lost after the retry copy was sent, the message is copied again under the same id.
      ...(this.holdsRetries && !isBasicTier && { requiresDuplicateDetection: true }),
      ...(this.isBroadcast && BROADCAST_DEFAULTS),
      ...this.properties,
    };
  }

  ownerOf(name: PropertyName): string {
    return this.declaredBy.get(name) ?? this.requirements[0].owner;
  }

  declare(owner: string, properties: EntityProperties | undefined): void {
    for (const [name, value] of entriesOf(properties)) {
      if (!KINDS_WITH[name].includes(this.kind)) {
        throw new ConfigurationError(
          `${owner} sets ${name} on the ${this.label}, but only a ${KINDS_WITH[name].join(' or ')} has it.`,
        );
      }
      const earlier = this.properties[name];
      if (earlier !== undefined && !areEquivalent(name, earlier, value)) {
        throw new ConfigurationError(
          `The ${this.label} cannot have ${name} both ${earlier}, for ${this.ownerOf(name)}, and ${value}, for ${owner}.`,
        );
      }
      Object.assign(this.properties, { [name]: value });
      this.declaredBy.set(name, owner);
    }
  }

  /** The rules that the endpoints declare, followed by one for each pattern that no declared rule names. */
  get rules(): Rule[] {
    const byName = new Map<string, Rule>();
    for (const rule of this.endpoints.flatMap(requiredRulesOf)) {
      const earlier = byName.get(rule.name.toLowerCase());
      if (earlier && !areSame(earlier, rule)) {
        throw new ConfigurationError(`The ${this.label} is given two different rules named "${rule.name}".`);
      }
      byName.set(rule.name.toLowerCase(), rule);
    }
    return [...byName.values()];
  }
}
