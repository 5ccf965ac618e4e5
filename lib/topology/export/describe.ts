import { z } from 'zod';
import { ConfigurationError } from '../../common/errors.js';
import { validate } from '../../common/validate.js';
import { entityName } from '../../connection/entity.js';
import type { EntityProperties, EntityRequirement } from '../declarations.js';
import { findByPath, isSameName } from '../names.js';
import { plan } from '../plan.js';
import type { PlannedEntity } from '../planned-entity.js';
import { KINDS_WITH, canonicalDuration, isDuration, type PropertyName } from '../properties.js';
import { RuleCoverage } from '../rules/rule-coverage.js';
import { patternsListedIn } from '../rules/pattern-list.js';
import { withSortedKeys, type Rule } from '../rules/rules.js';
import type { AppRequirements, DescribeOptions, Right, Tier } from './topology.js';
import type { Topology, TopologyEntity, TopologyRule } from './topology.js';

const optionsSchema = z.strictObject({
  tier: z.enum(['basic', 'standard', 'premium']).default('standard'),
  own: z.array(z.string()).default([]),
  refer: z.array(z.string()).default([]),
  omit: z.array(z.string()).default([]),
  replyQueues: z.array(entityName).default([]),
  streams: z.boolean().default(false),
});

type Settings = z.output<typeof optionsSchema>;

/** Turns an app's requirements into its entities, their rules and the rights that it needs on each. */
export function describeTopology(app: AppRequirements, options: DescribeOptions = {}): Topology {
  const settings = validate(optionsSchema, options, 'the topology');
  const requirements = [...app.requirements, ...answersOf(app.requirements, settings.replyQueues)];
  // The subscription of a broadcast exists only while its replica runs.
  const planned = plan(requirements).filter((entity) => !entity.isBroadcast);
  const [own, refer, omit] = (['own', 'refer', 'omit'] as const).map((option) =>
    entitiesNamedBy(option, settings, planned),
  );
  for (const entity of planned) {
    if (own.has(entity) && refer.has(entity))
      throw new ConfigurationError(`The ${entity.label} is named by both "own" and "refer".`);
    if (omit.has(entity) && !entity.isOptional) {
      throw new ConfigurationError(
        `The ${entity.label} cannot be omitted, because the app needs it. Only an assumed reply queue can.`,
      );
    }
  }

  const entities = planned
    // The Basic tier has no sessions, and so no reply queues.
    .filter((entity) => !omit.has(entity) && !(entity.isOptional && settings.tier === 'basic'))
    .map((entity) => {
      const isOwned = own.has(entity) || (!refer.has(entity) && isOwnedByDefault(entity, requirements));
      return describeEntity(entity, isOwned, settings);
    })
    .sort((a, b) => compareText(a.path.toLowerCase(), b.path.toLowerCase()));
  return { version: 1, connectionName: app.connectionName, tier: settings.tier, entities };
}

/** The reply queues that the app sends to. Callers choose them, so the app itself neither creates nor verifies them. */
function answersOf(requirements: EntityRequirement[], named: string[]): EntityRequirement[] {
  const answer = { use: 'replies', answers: true } as const;
  return [
    ...requirements.flatMap((each) =>
      each.use === 'receive'
        ? (each.replyQueues ?? []).map((queue) => ({ ...answer, owner: each.owner, queue, optional: true }))
        : [],
    ),
    ...named.map((queue) => ({ ...answer, owner: 'the option "replyQueues"', queue })),
  ];
}

function entitiesNamedBy(
  option: 'own' | 'refer' | 'omit',
  settings: Settings,
  planned: PlannedEntity[],
): Set<PlannedEntity> {
  return new Set(
    settings[option].map((name) => {
      const entity = findByPath(planned, name);
      if (entity) return entity;
      const paths = planned.map(({ path }) => path).join(', ');
      throw new ConfigurationError(
        `"${option}" names ${JSON.stringify(name)}, which the app does not use. Its entities are: ${paths}.`,
      );
    }),
  );
}

/** An app owns what it receives from. The default reply queue of a queue belongs to that queue's app, not to its callers. */
function isOwnedByDefault(entity: PlannedEntity, all: EntityRequirement[]): boolean {
  const isRepliesOf = (name: string): boolean => isSameName(`${name}.replies`, entity.path);
  return entity.readers.some((reader) => {
    if (reader.use !== 'replies') return true;
    return reader.answers
      ? all.some(
          (each) => each.use === 'receive' && each.subscription === undefined && isRepliesOf(each.entity),
        )
      : !all.some((each) => each.use === 'send' && isRepliesOf(each.name));
  });
}

function describeEntity(entity: PlannedEntity, owned: boolean, { tier, streams }: Settings): TopologyEntity {
  const { kind, path, subscription, requirements } = entity;
  const rights = new Set(requirements.flatMap((each) => rightsOf(each, entity, streams)));
  return {
    kind,
    path,
    name: subscription ?? path,
    ...(subscription !== undefined && { topic: entity.entity }),
    owned,
    ...(entity.isOptional && { optional: true }),
    usedBy: [...new Set(requirements.map(({ owner }) => owner))].sort(),
    rights: [...rights].sort(),
    properties: inStableForm(owned ? entity.propertiesToCreate(tier === 'basic') : entity.properties),
    ...(entity.hasRules && { rules: rulesOf(entity, tier) }),
    ...(entity.endpointWithoutRules && { needsRules: true }),
  };
}

function rightsOf(requirement: EntityRequirement, { kind }: PlannedEntity, streams: boolean): Right[] {
  switch (requirement.use) {
    case 'send':
      return ['Send'];
    case 'retries':
      return ['Listen', 'Send'];
    case 'replies':
      return streams ? ['Listen', 'Send'] : [requirement.answers ? 'Send' : 'Listen'];
    case 'receive':
      if (requirement.broadcast) return ['Manage'];
      return kind === 'topic' ? [] : ['Listen'];
  }
}

/** Azure rewrites `PT60S` as `PT1M`, and Terraform would then find a change in every plan. */
function inStableForm(properties: EntityProperties): EntityProperties {
  const names = (Object.keys(KINDS_WITH) as PropertyName[]).filter((name) => properties[name] !== undefined);
  return Object.fromEntries(
    names.map((name) => [
      name,
      isDuration(name) ? canonicalDuration(properties[name] as string) : properties[name],
    ]),
  );
}

function rulesOf(entity: PlannedEntity, tier: Tier): TopologyRule[] {
  const { missing, missingAsLists } = new RuleCoverage(entity.rules, []);
  const declared = new Set(entity.endpoints.flatMap(({ rules = {} }) => Object.keys(rules)));
  return (tier === 'premium' ? missing : missingAsLists)
    .map((rule) => ({
      name: rule.name,
      filter: withSortedKeys(rule.filter),
      ...(rule.action && { action: withSortedKeys(rule.action) }),
      ...(!declared.has(rule.name) && { patterns: patternsOf(rule) }),
    }))
    .sort((a, b) => compareText(a.name, b.name));
}

function patternsOf(rule: Rule): string[] {
  return patternsListedIn(rule) ?? [rule.pattern ?? rule.wildcard ?? []].flat();
}

/** The order must not depend on the machine's locale. */
function compareText(a: string, b: string): number {
  return Number(a > b) - Number(a < b);
}
