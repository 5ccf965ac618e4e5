import { isDate } from 'node:util/types';
import type { CorrelationRuleFilter, SqlRuleFilter } from '@azure/service-bus';
import type { RuleDeclaration } from '../declarations.js';
import { isSameName, shortHash } from '../names.js';
import { patternsListedIn } from './pattern-list.js';
import { isWildcardRule, wildcardRuleLetsIn } from './wildcard-rules.js';

export interface Rule extends RuleDeclaration {
  name: string;
  /** Set on a rule that was derived from a handler of this exact pattern. */
  pattern?: string;
  /** Set on a rule that was derived from a handler of this wildcard pattern. */
  wildcard?: string;
  /** Set on a rule whose filter a deserializer gave. */
  isFromDeserializer?: boolean;
}

/** A subscription without rules is created with this one, or Azure would give it a rule that matches everything. */
export const MATCH_NOTHING: Rule = { name: 'match-nothing', filter: { sqlExpression: '1=0' } };

/** A readable name for a pattern's rule. The hash keeps it unique, as names ignore case and allow few characters. */
export function ruleNameOf(pattern: string): string {
  const hash = shortHash(pattern);
  const words = pattern.match(/[a-z\d][\w.-]*/gi)?.join('-');
  return words ? `${words.slice(0, 37)}-${hash}` : hash;
}

export function ruleFor(pattern: string): Rule {
  return { name: ruleNameOf(pattern), filter: { subject: pattern }, pattern };
}

/** The rule for a filter that a deserializer gave. Equal filters get one name, and so become one rule. */
export function filterRuleFor(filter: Rule['filter']): Rule {
  return { name: `filter-${shortHash(canonical(filter))}`, filter, isFromDeserializer: true };
}

export function subjectOf({ filter }: RuleDeclaration): string | undefined {
  return (filter as CorrelationRuleFilter).subject;
}

function isConstant({ filter }: RuleDeclaration, expression: RegExp): boolean {
  return expression.test((filter as SqlRuleFilter).sqlExpression?.trim() ?? '');
}

export const matchesAll = (rule: RuleDeclaration): boolean => isConstant(rule, /^(1\s*=\s*1|true)$/i);
export const matchesNothing = (rule: RuleDeclaration): boolean => isConstant(rule, /^(1\s*=\s*0|false)$/i);

/** Whether the rule may also let in patterns that nobody has named. */
export const isBroad = (rule: Rule): boolean => matchesAll(rule) || isWildcardRule(rule);

export const isNamedAs = (a: Rule, b: Rule): boolean => isSameName(a.name, b.name);
export const hasAction = ({ action }: Rule): boolean => action?.sqlExpression !== undefined;

export function areSame(a: RuleDeclaration, b: RuleDeclaration): boolean {
  return canonical(a.filter) === canonical(b.filter) && canonical(a.action) === canonical(b.action);
}

/** Whether an existing rule lets in all that a required one would, as far as can be told without running SQL. */
export function covers(existing: Rule, required: Rule): 'yes' | 'perhaps' | 'no' {
  if (areSame(existing, required)) return 'yes';
  if (required.action) return 'no';
  if (matchesAll(existing) || canonical(existing.filter) === canonical(required.filter)) return 'yes';
  if (matchesNothing(existing)) return 'no';
  if (required.pattern !== undefined) return letsIn(existing, required.pattern);
  // A rule that turns away one subject of a wildcard cannot stand for it. One that takes it may yet turn away others.
  if (required.wildcard !== undefined)
    return letsIn(existing, required.wildcard.replace(/(?<![^.])[*#](?![^.])/g, '\0')) === 'no'
      ? 'no'
      : 'perhaps';
  return required.isFromDeserializer && !isNamedAs(existing, filterRuleFor(existing.filter))
    ? 'perhaps'
    : 'no';
}

function letsIn(rule: Rule, subject: string): 'yes' | 'perhaps' | 'no' {
  if (isWildcardRule(rule)) return wildcardRuleLetsIn(rule, subject) ? 'yes' : 'no';
  const listed = patternsListedIn(rule);
  if (listed) return listed.includes(subject) ? 'yes' : 'no';
  return (subjectOf(rule) ?? subject) === subject ? 'perhaps' : 'no';
}

function canonical(part: object = {}): string {
  return JSON.stringify(withSortedKeys(part), (key, value) =>
    key === 'sqlExpression' ? value?.trim() : value,
  );
}

/** It also drops undefined fields, since the SDK reads a rule back with every field present. */
export function withSortedKeys<Value>(value: Value): Value {
  if (typeof value !== 'object' || value === null || isDate(value)) return value;
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  entries.sort(([a], [b]) => (a < b ? -1 : 1));
  return Object.fromEntries(entries.map(([key, item]) => [key, withSortedKeys(item)])) as Value;
}
