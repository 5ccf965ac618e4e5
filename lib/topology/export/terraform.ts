import { Block, block, type Body } from './hcl.js';
import { labelOf, refuseProblems } from './limits.js';
import { ROLES, resourceNameOf, scopeOf } from './roles.js';
import { GENERATED, ROLE_WORDS, Template, code, correlationOf, identifierOf, namesOf } from './template.js';
import { renameKeys, rulesWithoutDefault, type AssignedRight, type WriteOptions } from './template.js';
import type { Tier, Topology, TopologyEntity, TopologyRule } from './topology.js';

const RULE_TYPE = 'azurerm_servicebus_subscription_rule';
const RENAMED: Partial<Record<string, string>> = {
  defaultMessageTimeToLive: 'default_message_ttl',
  enablePartitioning: 'partitioning_enabled',
};
const DEFAULT_RULE_NOTE =
  "Set features { servicebus { auto_delete_subscription_default_rule = true } } on the azurerm provider. Otherwise a new subscription may keep Azure's rule $Default, which takes every message.";

const snakeCase = (name: string): string => name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
const typeOf = ({ kind }: TopologyEntity): string => `azurerm_servicebus_${kind}`;

/** A resource's name cannot start with a digit. */
function nameOf(...names: string[]): string {
  return identifierOf(...names).replace(/^\d/, '_$&');
}

const addressOf = (entity: TopologyEntity): string => `${typeOf(entity)}.${nameOf(...namesOf(entity))}`;

/** The id of another app's entity is built from its name, so that a plan needs no right to read that entity. */
function idOf(entity: TopologyEntity): string {
  return entity.owned ? `${addressOf(entity)}.id` : `"\${var.namespace_id}/${scopeOf(entity)}"`;
}

export function toTerraform(topology: Topology, options: WriteOptions): string {
  refuseProblems('Terraform', unnormalizedRules(topology.entities));
  const template = new Template('Terraform', topology, options);
  const notes = [GENERATED, ...template.notes];
  if (template.entities.some(({ owned, rules }) => owned && rules)) {
    notes.push(DEFAULT_RULE_NOTE);
    options.onNote(DEFAULT_RULE_NOTE);
  }
  const azurerm = { source: 'registry.terraform.io/hashicorp/azurerm', version: '>= 4.0' };
  const blocks = [
    notes.map((line) => `# ${line}`).join('\n'),
    block('terraform', { required_providers: new Block({ azurerm }) }),
    variable('namespace_id', 'The resource id of the Service Bus namespace.'),
    ...(template.assignedRights.length > 0
      ? [variable('principal_id', "The object id of the app's managed identity.")]
      : []),
    ...template.entities.flatMap((entity) => [
      ...(entity.owned ? [entityResource(entity, template), ...ruleResources(entity, topology.tier)] : []),
      ...template.rightsOn(entity).map((right) => roleResource(entity, right)),
    ]),
  ];
  return `${blocks.join('\n\n')}\n`;
}

/** Terraform brings every string into Unicode's form NFC, and the broker compares the characters as they are. */
function* unnormalizedRules(entities: TopologyEntity[]): Iterable<string> {
  for (const entity of entities.filter(({ owned }) => owned)) {
    for (const { name, filter, action } of entity.rules ?? []) {
      const text = JSON.stringify([filter, action]);
      if (text === text.normalize()) continue;
      yield `The rule "${name}" of the ${labelOf(entity)} has text that Terraform would change, because it is not in Unicode's form NFC.`;
    }
  }
}

function entityResource(entity: TopologyEntity, template: Template): string {
  const topic = template.topicOf(entity);
  return resource(typeOf(entity), nameOf(...namesOf(entity)), {
    name: resourceNameOf(entity.name),
    ...(topic ? { topic_id: code(idOf(topic)) } : { namespace_id: code('var.namespace_id') }),
    ...renameKeys(entity.properties, (name) => RENAMED[name] ?? snakeCase(name)),
    // Azure turns this on by default, and the provider would turn it off.
    batched_operations_enabled: entity.kind === 'queue' ? undefined : true,
    depends_on: dependsOn(template.forwardingTargetsOf(entity).map(addressOf)),
    // A change of sessions, duplicate detection or partitioning would replace the entity, and delete its messages.
    lifecycle: new Block({ prevent_destroy: true }),
  });
}

/**
 * A rule for several patterns changes whenever a handler is added. If Terraform deleted the old rule before the new
 * one existed, events would be lost. So such rules keep numbered addresses, at which each is replaced by creating its
 * successor first. Each depends on the one before, so that no old rule goes until all new ones exist.
 */
function ruleResources(entity: TopologyEntity, tier: Tier): string[] {
  const rules = rulesWithoutDefault(entity);
  const isNumbered = ({ patterns, filter }: TopologyRule): boolean =>
    patterns !== undefined && (tier !== 'premium' || 'sqlExpression' in filter);
  const numberedName = (number: number): string => `${nameOf(...namesOf(entity))}-patterns-${number}`;
  const write = (resourceName: string, rule: TopologyRule, more: Body = {}): string =>
    resource(RULE_TYPE, resourceName, {
      name: rule.name,
      subscription_id: code(idOf(entity)),
      ...filterOf(rule),
      action: rule.action?.sqlExpression,
      ...more,
    });
  return [
    ...rules
      .filter((rule) => !isNumbered(rule))
      .map((rule) => write(nameOf(...namesOf(entity), rule.name), rule)),
    ...rules.filter(isNumbered).map((rule, index) =>
      // The number is in the rule's name too, so that a rule which moves to another address does not meet itself.
      write(
        numberedName(index + 1),
        { ...rule, name: `patterns-${index + 1}-${rule.name.slice(-12)}` },
        {
          depends_on: dependsOn(index === 0 ? [] : [`${RULE_TYPE}.${numberedName(index)}`]),
          lifecycle: new Block({ create_before_destroy: true }),
        },
      ),
    ),
  ];
}

function filterOf({ filter }: TopologyRule): Body {
  if ('sqlExpression' in filter) return { filter_type: 'SqlFilter', sql_filter: filter.sqlExpression };
  const fields = renameKeys(correlationOf(filter), snakeCase);
  return { filter_type: 'CorrelationFilter', correlation_filter: new Block(fields) };
}

function roleResource(entity: TopologyEntity, right: AssignedRight): string {
  return resource('azurerm_role_assignment', `${ROLE_WORDS[right]}_${identifierOf(...namesOf(entity))}`, {
    scope: code(idOf(entity)),
    role_definition_name: ROLES[right].name,
    principal_id: code('var.principal_id'),
    principal_type: 'ServicePrincipal',
  });
}

function dependsOn(addresses: string[]): unknown {
  return addresses.length > 0 ? code(`[${addresses.join(', ')}]`) : undefined;
}

function variable(name: string, description: string): string {
  return block(`variable "${name}"`, { description, type: code('string') });
}

function resource(type: string, name: string, body: Body): string {
  return block(`resource "${type}" "${name}"`, body);
}
