import type { SqlRuleFilter } from '@azure/service-bus';
import type { RuleDeclaration } from '../declarations.js';
import { shortHash } from '../names.js';

/** Azure's limit for the text of an SQL filter. */
export const MAX_EXPRESSION_LENGTH = 1024;
const LITERAL = /'((?:[^']|'')*)'/g;
const LIST = /^\s*sys\.Label\s+IN\s*\(\s*(?:'(?:[^']|'')*'\s*(?:,\s*|(?=\))))+\)\s*$/i;

export const sqlLiteral = (text: string): string => `'${text.replaceAll("'", "''")}'`;
const expressionOf = (patterns: string[]): string => `sys.Label IN (${patterns.map(sqlLiteral).join(',')})`;

/** Builds one SQL rule for several patterns. The name is derived from them, so that all replicas agree on it. */
export function listRuleFor(patterns: string[]): RuleDeclaration & { name: string } {
  const sqlExpression = expressionOf(patterns);
  return { name: `patterns-${shortHash(sqlExpression)}`, filter: { sqlExpression } };
}

/** Splits patterns into lists that each fit into one rule. One that is too long for any list stands alone. */
export function splitIntoLists(patterns: string[]): string[][] {
  const lists: string[][] = [];
  for (const pattern of patterns.toSorted()) {
    const last = lists.at(-1);
    if (last && expressionOf([...last, pattern]).length <= MAX_EXPRESSION_LENGTH) last.push(pattern);
    else lists.push([pattern]);
  }
  return lists;
}

/** The patterns of a rule whose whole filter is a `sys.Label IN (...)` list, whoever created it. */
export function patternsListedIn({ filter }: RuleDeclaration): string[] | undefined {
  const { sqlExpression = '' } = filter as Partial<SqlRuleFilter>;
  if (!LIST.test(sqlExpression)) return undefined;
  return Array.from(sqlExpression.matchAll(LITERAL), ([, text]) => text.replaceAll("''", "'"));
}
