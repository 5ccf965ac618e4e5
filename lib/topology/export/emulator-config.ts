import { findByPath, isSameName } from '../names.js';
import { entriesOf, forwardingTargetsIn, secondsIn, type PropertyName } from '../properties.js';
import { MATCH_NOTHING } from '../rules/rules.js';
import { azureProblems, jsonText, labelOf, refuseProblems, ruleProblems, unknownRules } from './limits.js';
import { correlationOf, renameKeys, rulesWithoutDefault, type WriteOptions } from './template.js';
import type { Topology, TopologyEntity, TopologyRule } from './topology.js';

/** The limits of Microsoft's emulator. */
const MAX_ENTITIES = 50;
const LARGEST: Partial<Record<PropertyName, string | number>> = {
  maxDeliveryCount: 10,
  defaultMessageTimeToLive: 'PT1H',
  duplicateDetectionHistoryTimeWindow: 'PT5M',
};
const UNKNOWN: PropertyName[] = [
  'autoDeleteOnIdle',
  'enablePartitioning',
  'maxSizeInMegabytes',
  'maxMessageSizeInKilobytes',
];

/** Microsoft's emulator demands a subscription on every topic. */
const PLACEHOLDER = { Name: 'placeholder', Rules: [ruleOf(MATCH_NOTHING)] };

/** Writes the `Config.json` that both emulators read. It declares every entity, since no other app will. */
export function toEmulatorConfig({ entities }: Topology, { onNote }: WriteOptions): string {
  refuseProblems("the emulator's Config.json", [
    ...azureProblems(entities),
    ...unknownRules(entities),
    ...ruleProblems(entities, { values: 'scalars', parameters: false }),
    ...unknownTargets(entities),
  ]);
  const [queues, topics] = ['queue', 'topic'].map((kind) =>
    entities.filter((entity) => entity.kind === kind),
  );
  if (queues.length + topics.length > MAX_ENTITIES)
    onNote(
      `Microsoft's emulator takes at most ${MAX_ENTITIES} queues and topics, so only ours can read this file.`,
    );

  const describe = (entity: TopologyEntity): object => ({
    Name: entity.name,
    Properties: propertiesOf(entity, onNote),
    ...(entity.rules && { Rules: rulesWithoutDefault(entity).map(ruleOf) }),
  });
  const namespace = {
    Name: 'sbemulatorns',
    Queues: queues.map(describe),
    Topics: topics.map((topic) => {
      const subscriptions = entities.filter((each) => isSameName(topic.path, each.topic));
      return {
        ...describe(topic),
        Subscriptions: subscriptions.length > 0 ? subscriptions.map(describe) : [PLACEHOLDER],
      };
    }),
  };
  return jsonText({ UserConfig: { Namespaces: [namespace], Logging: { Type: 'Console' } } });
}

function* unknownTargets(entities: TopologyEntity[]): Iterable<string> {
  for (const entity of entities) {
    for (const target of forwardingTargetsIn(entity.properties)) {
      if (findByPath(entities, target)) continue;
      yield `The ${labelOf(entity)} forwards to "${target}", which the app does not declare. Declare a sender for it, which says whether it is a queue or a topic.`;
    }
  }
}

function propertiesOf(entity: TopologyEntity, onNote: WriteOptions['onNote']): object {
  const sizeOf = (value: unknown): number => (typeof value === 'string' ? secondsIn(value) : Number(value));
  const properties: Record<string, unknown> = {};
  for (const [name, value] of entriesOf(entity.properties)) {
    if (UNKNOWN.includes(name)) {
      onNote(`${name} of the ${labelOf(entity)} is left out, because Microsoft's emulator does not have it.`);
      continue;
    }
    const largest = LARGEST[name];
    const isTooLarge = largest !== undefined && sizeOf(value) > sizeOf(largest);
    if (isTooLarge) {
      const effect =
        name === 'defaultMessageTimeToLive' ? ' The option "provision" will refuse that difference.' : '';
      onNote(
        `${name} of the ${labelOf(entity)} is ${largest} and not ${value}, the most that Microsoft's emulator allows.${effect}`,
      );
    }
    properties[name] = isTooLarge ? largest : value;
  }
  return capitalizeKeys(properties);
}

function ruleOf({ name, filter, action }: TopologyRule): object {
  return {
    Name: name,
    Properties: { ...filterOf(filter), ...(action && { Action: capitalizeKeys(action) }) },
  };
}

function filterOf(filter: TopologyRule['filter']): object {
  if ('sqlExpression' in filter) return { FilterType: 'Sql', SqlFilter: capitalizeKeys(filter) };
  return { FilterType: 'Correlation', CorrelationFilter: capitalizeKeys(correlationOf(filter)) };
}

function capitalizeKeys(fields: object): object {
  return renameKeys(fields, (name) => name[0].toUpperCase() + name.slice(1));
}
