import type { FilterValue, SystemProperty } from './properties.js';

export const COMPARISONS = ['=', '<>', '!=', '<', '<=', '>', '>='] as const;
export type Comparison = (typeof COMPARISONS)[number];
export type Arithmetic = '+' | '-' | '*' | '/' | '%';

export type Property = { kind: 'system'; property: SystemProperty } | { kind: 'user'; name: string };

export type Expression =
  | Property
  | { kind: 'constant'; value: FilterValue }
  | { kind: 'newid' }
  | { kind: 'lookup'; name: Expression }
  | { kind: 'sign'; operator: '+' | '-'; operand: Expression }
  | { kind: 'arithmetic'; operator: Arithmetic; left: Expression; right: Expression };

export type Predicate =
  | { kind: 'not'; operand: Predicate }
  | { kind: 'and' | 'or'; left: Predicate; right: Predicate }
  | { kind: 'compare'; operator: Comparison; left: Expression; right: Expression }
  | { kind: 'isNull' | 'exists'; property: Property }
  | { kind: 'in'; operand: Expression; candidates: Expression[] }
  | { kind: 'like'; operand: Expression; pattern: Expression; escape?: Expression };

export type Statement =
  { kind: 'set'; target: Property; value: Expression } | { kind: 'remove'; target: Property };

const PREDICATE_KINDS: readonly string[] = ['not', 'and', 'or', 'compare', 'isNull', 'exists', 'in', 'like'];

export function isPredicate(node: Predicate | Expression): node is Predicate {
  return PREDICATE_KINDS.includes(node.kind);
}
