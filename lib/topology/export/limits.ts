/** What the formats cannot express, and what Azure would refuse although no validator notices it. */
import { isDate } from 'node:util/types';
import type { CorrelationRuleFilter, SqlRuleFilter } from '@azure/service-bus';
import { printable } from '../../common/error-text.js';
import { ConfigurationError } from '../../common/errors.js';
import { entriesOf, secondsIn, type PropertyName } from '../properties.js';
import type { Tier, TopologyEntity, TopologyRule } from './topology.js';

const DURATION_LIMITS: Partial<Record<PropertyName, { least: string; most?: string }>> = {
  lockDuration: { least: 'PT5S', most: 'PT5M' },
  duplicateDetectionHistoryTimeWindow: { least: 'PT20S', most: 'P7D' },
  defaultMessageTimeToLive: { least: 'PT1S' },
  autoDeleteOnIdle: { least: 'PT5M' },
};

const LONGEST_ON_BASIC = 'P14D';
const NOT_ON_BASIC: PropertyName[] = [
  'requiresSession',
  'requiresDuplicateDetection',
  'autoDeleteOnIdle',
  'forwardTo',
  'forwardDeadLetteredMessagesTo',
];

export interface RuleAbilities {
  /** What a correlation filter's properties may hold. No format has dates. */
  values: 'strings' | 'scalars';
  parameters: boolean;
}

export const labelOf = ({ kind, path }: TopologyEntity): string => `${kind} "${path}"`;

export function refuseProblems(format: string, problems: Iterable<string>): void {
  const lines = Array.from(problems, (problem) => `\n- ${problem}`);
  if (lines.length > 0)
    throw new ConfigurationError(`The topology cannot be written as ${format}:${lines.join('')}`);
}

export function* ruleProblems(entities: TopologyEntity[], abilities: RuleAbilities): Iterable<string> {
  for (const entity of entities) {
    for (const rule of entity.rules ?? []) {
      for (const problem of problemsOf(rule, abilities))
        yield `The rule "${rule.name}" of the ${labelOf(entity)} ${problem}`;
    }
  }
}

function* problemsOf(
  { filter, action }: TopologyRule,
  { values, parameters }: RuleAbilities,
): Iterable<string> {
  const { sqlParameters, applicationProperties = {} } = filter as SqlRuleFilter & CorrelationRuleFilter;
  const allParameters = [
    ...Object.values(sqlParameters ?? {}),
    ...Object.values(action?.sqlParameters ?? {}),
  ];
  if (!parameters && allParameters.length > 0)
    yield 'has sqlParameters. Write their values into the expression.';
  for (const [name, value] of Object.entries(applicationProperties)) {
    if (typeof value === 'string' || (values === 'scalars' && !isDate(value))) continue;
    const type = isDate(value) ? 'date' : typeof value;
    yield `compares ${printable(JSON.stringify(name))} with a ${type}, which would turn into a string and match no message. Use an SQL filter, or send the value as a string.`;
  }
}

/** A format that creates a subscription must know its rules. */
export function* unknownRules(entities: TopologyEntity[]): Iterable<string> {
  for (const entity of entities.filter(({ needsRules }) => needsRules)) {
    yield `The ${labelOf(entity)} is read with a deserializer, so its rules cannot be told from its patterns. Declare "rules" on its endpoint.`;
  }
}

/** Without a tier, only the limits that hold for every tier are checked. */
export function* azureProblems(entities: TopologyEntity[], tier?: Tier): Iterable<string> {
  for (const entity of entities) {
    const subject = `The ${labelOf(entity)}`;
    if (tier === 'basic' && entity.kind !== 'queue') yield `${subject} needs the Standard or Premium tier.`;
    for (const [name, value] of entriesOf(entity.properties)) {
      const { least, most } = DURATION_LIMITS[name] ?? {};
      if (least && secondsIn(value as string) < secondsIn(least))
        yield `${subject} has ${name} ${value}, and Azure needs at least ${least}.`;
      if (most && secondsIn(value as string) > secondsIn(most))
        yield `${subject} has ${name} ${value}, and Azure allows at most ${most}.`;
      if (
        tier === 'basic' &&
        name === 'defaultMessageTimeToLive' &&
        secondsIn(value as string) > secondsIn(LONGEST_ON_BASIC)
      )
        yield `${subject} has ${name} ${value}, and the Basic tier allows at most ${LONGEST_ON_BASIC}.`;
      if (tier === 'basic' && value && NOT_ON_BASIC.includes(name))
        yield `${subject} has ${name}, which needs the Standard or Premium tier.`;
      if (tier && tier !== 'premium' && name === 'maxMessageSizeInKilobytes')
        yield `${subject} has ${name}, which needs the Premium tier.`;
    }
  }
}

/** Characters that could disturb a terminal are escaped too, which JSON allows for any character. */
export function jsonText(value: unknown): string {
  const lines = JSON.stringify(value, undefined, 2).split('\n');
  return lines.map((line) => `${printable(line, Infinity)}\n`).join('');
}
