import { MATCH_NOTHING } from '../rules/rules.js';
import { refuseProblems } from './limits.js';
import { ROLES, resourceNameOf } from './roles.js';
import {
  Expression,
  GENERATED,
  ROLE_WORDS,
  Template,
  code,
  correlationOf,
  identifierOf,
} from './template.js';
import { isDefaultRule, namesOf, type AssignedRight, type WriteOptions } from './template.js';
import type { Topology, TopologyEntity, TopologyRule } from './topology.js';

const TYPES = { queue: 'queues', topic: 'topics', subscription: 'topics/subscriptions' };
const MAX_RESOURCES = 800;

const typeOf = (path: string): string => `Microsoft.ServiceBus/namespaces${path}@2021-11-01`;
const symbolOf = (entity: TopologyEntity): string => `${entity.kind}_${identifierOf(...namesOf(entity))}`;

export function toBicep(topology: Topology, options: WriteOptions): string {
  const template = new Template('Bicep', topology, options);
  const { entities, assignedRights } = template;
  // Bicep warns of a parameter or an existing resource that nothing uses.
  const isUsed = (entity: TopologyEntity): boolean =>
    entity.owned ||
    template.rightsOn(entity).length > 0 ||
    entities.some((other) => template.topicOf(other) === entity && isUsed(other));
  const resources = entities
    .filter(isUsed)
    .flatMap((entity) => [
      entityResource(entity, template),
      ...(entity.owned ? ruleResources(entity) : []),
      ...template.rightsOn(entity).map((right) => roleResource(entity, right)),
    ]);
  const declared = resources.length - entities.filter((entity) => isUsed(entity) && !entity.owned).length;
  if (declared > MAX_RESOURCES)
    refuseProblems('Bicep', [
      `It has ${declared} resources, and one deployment takes at most ${MAX_RESOURCES}.`,
    ]);

  const blocks = [[GENERATED, ...template.notes].map((line) => `// ${line}`).join('\n')];
  if (resources.length > 0) blocks.push(parameter('namespaceName', 'The name of the Service Bus namespace.'));
  if (assignedRights.length > 0)
    blocks.push(parameter('principalId', "The object id of the app's managed identity."));
  for (const right of assignedRights) {
    const id = `subscriptionResourceId('Microsoft.Authorization/roleDefinitions', '${ROLES[right].id}')`;
    blocks.push(`// ${ROLES[right].name}\nvar ${ROLE_WORDS[right]}Role = ${id}`);
  }
  if (resources.length > 0)
    blocks.push(resource('namespace', typeOf(''), { name: code('namespaceName') }, true));
  return `${[...blocks, ...resources].join('\n\n')}\n`;
}

function entityResource(entity: TopologyEntity, template: Template): string {
  const topic = template.topicOf(entity);
  const targets = template.forwardingTargetsOf(entity).filter((target) => target !== topic);
  const body = {
    parent: code(topic ? symbolOf(topic) : 'namespace'),
    name: resourceNameOf(entity.name),
    ...(entity.owned && {
      properties: entity.properties,
      dependsOn: targets.map((target) => code(symbolOf(target))),
    }),
  };
  return resource(symbolOf(entity), typeOf(`/${TYPES[entity.kind]}`), body, !entity.owned);
}

/** Azure gives a new subscription the rule `$Default`, which takes everything. It is closed once the real rules exist. */
function ruleResources(entity: TopologyEntity): string[] {
  if (!entity.rules) return [];
  const symbolFor = (rule: TopologyRule): string => `rule_${identifierOf(...namesOf(entity), rule.name)}`;
  const write = (rule: TopologyRule, after: TopologyRule[] = []): string =>
    resource(symbolFor(rule), typeOf('/topics/subscriptions/rules'), {
      parent: code(symbolOf(entity)),
      name: rule.name,
      properties: { ...filterOf(rule), action: rule.action },
      dependsOn: after.map((other) => code(symbolFor(other))),
    });
  const others = entity.rules.filter((rule) => !isDefaultRule(rule));
  const defaultRule = entity.rules.find(isDefaultRule) ?? { ...MATCH_NOTHING, name: '$Default' };
  return [...others.map((rule) => write(rule)), write(defaultRule, others)];
}

function filterOf({ filter }: TopologyRule): object {
  if ('sqlExpression' in filter) return { filterType: 'SqlFilter', sqlFilter: filter };
  return { filterType: 'CorrelationFilter', correlationFilter: correlationOf(filter) };
}

function roleResource(entity: TopologyEntity, right: AssignedRight): string {
  const [scope, role] = [symbolOf(entity), `${ROLE_WORDS[right]}Role`];
  return resource(`${ROLE_WORDS[right]}_${scope}`, 'Microsoft.Authorization/roleAssignments@2022-04-01', {
    scope: code(scope),
    name: code(`guid(${scope}.id, principalId, ${role})`),
    properties: {
      roleDefinitionId: code(role),
      principalId: code('principalId'),
      principalType: 'ServicePrincipal',
    },
  });
}

function parameter(name: string, description: string): string {
  return `@description(${quote(description)})\nparam ${name} string`;
}

function resource(symbol: string, type: string, body: object, isExisting = false): string {
  return `resource ${symbol} '${type}' ${isExisting ? 'existing ' : ''}= ${literal(body, '')}`;
}

/** Members that are undefined or an empty list are left out. */
function literal(value: unknown, indent: string): string {
  if (value instanceof Expression) return value.code;
  if (typeof value === 'string') return quote(value);
  if (typeof value !== 'object' || value === null) return String(value);
  const inner = `${indent}  `;
  if (Array.isArray(value))
    return `[\n${value.map((item) => `${inner}${literal(item, inner)}\n`).join('')}${indent}]`;
  const members = Object.entries(value)
    .filter(([, item]) => item !== undefined && !(Array.isArray(item) && item.length === 0))
    .map(([key, item]) => `${inner}${isIdentifier(key) ? key : quote(key)}: ${literal(item, inner)}\n`);
  return members.length > 0 ? `{\n${members.join('')}${indent}}` : '{}';
}

function isIdentifier(text: string): boolean {
  return /^[a-z_]\w*$/i.test(text) && !['null', 'true', 'false'].includes(text);
}

function quote(text: string): string {
  const escaped = text
    .replace(/['\\]|\$(?=\{)/g, '\\$&')
    .replace(/[\p{C}\u2028\u2029]/gu, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`);
  return `'${escaped}'`;
}
