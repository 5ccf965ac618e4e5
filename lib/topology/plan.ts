import { ConfigurationError } from '../common/errors.js';
import { pathOf } from '../connection/entity.js';
import type { EntityRequirement } from './declarations.js';
import { PlannedEntity } from './planned-entity.js';
import { forwardingTargetsIn, type EntityKind } from './properties.js';

/** Merges the requirements by entity. Each entity comes after its topic and after those that it forwards to. */
export function plan(requirements: EntityRequirement[]): PlannedEntity[] {
  const byPath = new Map<string, PlannedEntity>();
  const add = (
    requirement: EntityRequirement,
    kind: EntityKind,
    entity: string,
    subscription?: string,
  ): PlannedEntity => {
    const key = pathOf({ entity, subscription }).toLowerCase();
    const planned = byPath.get(key) ?? new PlannedEntity(kind, entity, subscription);
    if (planned.kind !== kind) {
      throw new ConfigurationError(
        `"${planned.path}" cannot be both a ${planned.kind}, for ${planned.requirements[0].owner}, and a ${kind}, for ${requirement.owner}.`,
      );
    }
    byPath.set(key, planned);
    planned.requirements.push(requirement);
    return planned;
  };

  for (const requirement of requirements) {
    if (requirement.use === 'send') {
      add(requirement, requirement.kind, requirement.name).declare(requirement.owner, requirement.properties);
    } else if (requirement.use === 'receive') {
      const { owner, entity, subscription } = requirement;
      if (subscription !== undefined) add(requirement, 'topic', entity);
      const kind = subscription === undefined ? 'queue' : 'subscription';
      const planned = add(requirement, kind, entity, subscription);
      if (!requirement.subQueue) planned.declare(owner, { requiresSession: requirement.sessions });
      planned.declare(owner, requirement.properties);
    } else {
      add(requirement, 'queue', requirement.queue).declare(requirement.owner, {
        requiresSession: requirement.use === 'replies',
      });
    }
  }
  for (const planned of byPath.values()) checkUses(planned);
  return inOrderOfCreation(byPath);
}

function checkUses(planned: PlannedEntity): void {
  const [first, ...others] = planned.readers;
  if (!first) return;
  const competitor = others.find(
    (requirement) => requirement.use !== first.use || requirement.use === 'retries',
  );
  if (competitor) {
    throw new ConfigurationError(
      `${first.owner} and ${competitor.owner} would take each other's messages from the ${planned.label}. Give replies and retries queues of their own.`,
    );
  }
  if (planned.properties.forwardTo) {
    throw new ConfigurationError(
      `${planned.ownerOf('forwardTo')} sets forwardTo on the ${planned.label}, so ${first.owner} cannot receive from it.`,
    );
  }
  if (planned.rules.length > 0 && planned.kind === 'queue') {
    throw new ConfigurationError(`${first.owner} declares rules, but only a subscription has them.`);
  }
}

function inOrderOfCreation(byPath: Map<string, PlannedEntity>): PlannedEntity[] {
  const ordered = new Set<PlannedEntity>();
  const visit = (planned: PlannedEntity | undefined, trail: PlannedEntity[]): void => {
    if (!planned || ordered.has(planned)) return;
    if (trail.includes(planned)) {
      const circle = [...trail.slice(trail.indexOf(planned)), planned].map(({ path }) => `"${path}"`);
      throw new ConfigurationError(`Forwarding goes in a circle: ${circle.join(' to ')}.`);
    }
    const topic = planned.kind === 'subscription' ? [planned.entity] : [];
    for (const path of [...topic, ...forwardingTargetsIn(planned.properties)]) {
      visit(byPath.get(path.toLowerCase()), [...trail, planned]);
    }
    ordered.add(planned);
  };
  for (const planned of byPath.values()) visit(planned, []);
  return [...ordered];
}
