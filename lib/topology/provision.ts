import { ConfigurationError } from '../common/errors.js';
import type { Log } from '../common/log.js';
import { ignore } from '../common/timers.js';
import type { Connection } from '../connection/connection.js';
import { Admin, type FoundEntity } from './admin/admin.js';
import { compareEntity, compareRules, conflictingRules, fault, warning, type Finding } from './compare.js';
import { Creator } from './creator.js';
import type { EntityRequirement, ProvisionMode } from './declarations.js';
import { findByPath } from './names.js';
import { plan } from './plan.js';
import type { PlannedEntity } from './planned-entity.js';
import { forwardingTargetsIn } from './properties.js';
import type { Rule } from './rules/rules.js';

// Each read costs 10 of the 1,000 credits that a Standard namespace has per second.
const READS_AT_ONCE = 4;

/**
 * Creates the missing entities, or verifies that they exist. It reads everything before it creates anything. Returns
 * the entities that the app uses, except any that the tier does not support.
 */
export async function provision(
  mode: ProvisionMode,
  requirements: EntityRequirement[],
  connection: Connection,
  log: Log,
): Promise<PlannedEntity[]> {
  return provisionPlanned(mode, plan(requirements), connection, log);
}

export async function provisionPlanned(
  mode: ProvisionMode,
  entities: PlannedEntity[],
  connection: Connection,
  log: Log,
): Promise<PlannedEntity[]> {
  if (entities.length === 0) return [];
  const provisioning = new Provisioning(mode, entities, new Admin(connection), log);
  await provisioning.run();
  return entities.filter((planned) => !provisioning.skipped.has(planned));
}

/** What `provision: 'verify'` would report, with the path of each entity. It changes nothing. */
export async function findDifferences(
  requirements: EntityRequirement[],
  connection: Connection,
): Promise<(Finding & { path: string })[]> {
  const silent = { log: ignore, debug: ignore, warn: ignore, error: ignore };
  return new Provisioning('verify', plan(requirements), new Admin(connection), silent).inspectAll();
}

function checkRulesAreKnown({ endpointWithoutRules }: PlannedEntity): void {
  if (!endpointWithoutRules) return;
  throw new ConfigurationError(
    `${endpointWithoutRules.owner} has its own deserializer, so it must declare "rules": rules on the subject would filter its messages away. To take every message, declare { all: { filter: { sqlExpression: '1=1' } } }.`,
  );
}

class Provisioning {
  readonly skipped = new Set<PlannedEntity>();
  private readonly creator: Creator;
  private readonly found = new Map<PlannedEntity, FoundEntity>();
  /** The rules of each existing subscription that the app reads. */
  private readonly rules = new Map<PlannedEntity, Rule[]>();

  constructor(
    private readonly mode: ProvisionMode,
    private readonly entities: PlannedEntity[],
    private readonly admin: Admin,
    private readonly log: Log,
  ) {
    this.creator = new Creator(admin, log);
  }

  async run(): Promise<void> {
    const toCreate = this.entities.filter((planned) => this.mayCreate(planned));
    toCreate.forEach(checkRulesAreKnown);
    this.report(await this.inspectAll());

    // Entities are created one at a time, because Azure refuses concurrent changes within one topic.
    for (const planned of toCreate) {
      if (!this.found.has(planned)) await this.create(planned);
      if (planned.hasRules) await this.addRules(planned);
    }
  }

  async inspectAll(): Promise<(Finding & { path: string })[]> {
    const findings = [];
    const subscriptions = this.entities.filter(({ kind }) => kind === 'subscription');
    const queuesAndTopics = this.entities.filter(({ kind }) => kind !== 'subscription');
    // Subscriptions come last, because they are looked up only if their topic exists.
    for (const group of [queuesAndTopics, subscriptions]) {
      for (let start = 0; start < group.length; start += READS_AT_ONCE) {
        const inspections = group
          .slice(start, start + READS_AT_ONCE)
          .map(async (planned) =>
            (await this.inspect(planned)).map((finding) => ({ ...finding, path: planned.path })),
          );
        findings.push(...(await Promise.all(inspections)).flat());
      }
    }
    return findings;
  }

  private mayCreate(planned: PlannedEntity): boolean {
    return this.mode === 'create' || planned.isBroadcast;
  }

  private async inspect(planned: PlannedEntity): Promise<Finding[]> {
    const topic = planned.kind === 'subscription' && findByPath(this.entities, planned.entity);
    const mayExist = !topic || this.found.get(topic)?.kind === 'topic';
    const found = mayExist && (await this.admin.find(planned.entity, planned.subscription));
    if (!found) return this.mayCreate(planned) ? this.checkForwardingTargets(planned) : [absenceOf(planned)];

    this.found.set(planned, found);
    const findings = compareEntity(planned, found);
    if (!planned.hasRules) return planned.isOptional ? findings.map(({ text }) => warning(text)) : findings;
    const rules = await this.admin.rulesOf(planned);
    this.rules.set(planned, rules);
    return [
      ...findings,
      ...conflictingRules(planned, rules),
      ...(this.mayCreate(planned) ? [] : compareRules(planned, rules)),
    ];
  }

  private async checkForwardingTargets(planned: PlannedEntity): Promise<Finding[]> {
    const findings: Finding[] = [];
    for (const target of forwardingTargetsIn(planned.properties)) {
      if (findByPath(this.entities, target) || (await this.admin.find(target))) continue;
      findings.push(
        fault(
          `The ${planned.label} is to forward to "${target}", which does not exist. Declare a sender for it, which says whether it is a queue or a topic.`,
        ),
      );
    }
    return findings;
  }

  private async create(planned: PlannedEntity): Promise<void> {
    const creation = await this.creator.create(planned);
    if (creation.outcome === 'created') this.rules.set(planned, creation.rules);
    else if (creation.outcome === 'found') this.report(compareEntity(planned, creation.found));
    else this.skipped.add(planned);
  }

  private async addRules(planned: PlannedEntity): Promise<void> {
    const existing = this.rules.get(planned) ?? (await this.admin.rulesOf(planned));
    const rules = await this.creator.addRules(planned, existing);
    this.report([...conflictingRules(planned, rules), ...compareRules(planned, rules)]);
  }

  private report(findings: Finding[]): void {
    for (const { severity, text } of findings) if (severity === 'warning') this.log.warn(text);
    const faults = findings.filter(({ severity }) => severity === 'fault').map(({ text }) => `\n- ${text}`);
    if (faults.length > 0)
      throw new ConfigurationError(`The namespace does not fit this app:${faults.join('')}`);
  }
}

function absenceOf(planned: PlannedEntity): Finding {
  const text = `The ${planned.label} of ${planned.requirements[0].owner} does not exist.`;
  return planned.isOptional
    ? warning(`${text} Only emit() will work.`)
    : fault(`${text} Check the name, create it, or set provision: 'create'.`);
}
