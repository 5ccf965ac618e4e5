import type { SqlRuleFilter } from '@azure/service-bus';
import { ANY_RUN, isWildcardWord, matchesGlob, type Glob } from '../../message/wildcard.js';
import type { RuleDeclaration } from '../declarations.js';
import { shortHash } from '../names.js';
import { MAX_EXPRESSION_LENGTH, sqlLiteral } from './pattern-list.js';

type NamedRule = RuleDeclaration & { name: string };

const CLAUSE = /sys\.Label (=|LIKE|NOT LIKE) '((?:[^']|'')*)'/g;
// Each `#` doubles the clauses, and this many of them could never fit into a rule.
const MAX_OPTIONAL_PARTS = 6;

/** Says why no rule can let in exactly the subjects of this wildcard pattern, if that is so. */
export function whyNoRuleFor(pattern: string): string | undefined {
  const parts = partsOf(pattern);
  // LIKE cannot say "no dot here". Without a `#` the number of dots does that, and beside one it does not matter.
  if (parts.some(hasHash) && parts.some((part) => isWildcardWord(part[0]) && !hasHash(part)))
    return 'in a pattern with a #, every * must stand next to a #';
  if (
    parts.filter(isOptional).length > MAX_OPTIONAL_PARTS ||
    expressionOf(pattern).length > MAX_EXPRESSION_LENGTH
  )
    return `its filter would be longer than ${MAX_EXPRESSION_LENGTH} characters`;
  return undefined;
}

/** The name comes from the filter, so it differs from that of a rule for the same pattern taken literally. */
export function wildcardRuleFor(pattern: string): NamedRule {
  const sqlExpression = expressionOf(pattern);
  const words = (pattern.match(/[a-z\d]+/gi) ?? []).join('.').slice(0, 28);
  const name = ['wildcard', words, hashOf(sqlExpression)].filter(Boolean).join('-');
  return { name, filter: { sqlExpression } };
}

/** Whether this package made the rule for a wildcard pattern, of this version of the app or of another. */
export function isWildcardRule({ name, filter }: NamedRule): boolean {
  const { sqlExpression } = filter as Partial<SqlRuleFilter>;
  return sqlExpression !== undefined && name.toLowerCase().endsWith(hashOf(sqlExpression));
}

/** Runs a rule for which `isWildcardRule` holds. Its clauses are joined either all by AND or all by OR. */
export function wildcardRuleLetsIn({ filter }: NamedRule, subject: string | undefined): boolean {
  const clauses = [...(filter as SqlRuleFilter).sqlExpression.matchAll(CLAUSE)];
  if (clauses.length === 0 || subject === undefined) return clauses.length === 0;
  const results = clauses.map(([, operator, literal]) => {
    const text = literal.replaceAll("''", "'");
    return operator === '=' ? text === subject : matchesGlob(globOf(text), subject) === (operator === 'LIKE');
  });
  return clauses.some(([, operator]) => operator === 'NOT LIKE')
    ? results.every(Boolean)
    : results.some(Boolean);
}

function globOf(like: string): Glob {
  return Array.from(like.matchAll(/!?[^]/g), ([token]) =>
    token === '%' ? ANY_RUN : (token.at(-1) as string),
  );
}

function hashOf(sqlExpression: string): string {
  return shortHash(`wildcard ${sqlExpression}`);
}

/** Splits a pattern into its plain words, each by itself, and its runs of wildcards. */
function partsOf(pattern: string): string[][] {
  const parts: string[][] = [];
  for (const word of pattern.split('.')) {
    const last = parts.at(-1);
    if (last && isWildcardWord(word) && isWildcardWord(last[0])) last.push(word);
    else parts.push([word]);
  }
  return parts;
}

const hasHash = (part: string[]): boolean => part.includes('#');
const isOptional = (part: string[]): boolean => part.every((word) => word === '#');

function expressionOf(pattern: string): string {
  if (pattern === '#') return '1=1';
  const parts = partsOf(pattern);
  if (!parts.some(hasHash)) {
    const words = parts.flat();
    const oneWordMore = Array.from({ length: words.length + 1 }, () => '*');
    return `${clauseOf('LIKE', words)} AND ${clauseOf('NOT LIKE', oneWordMore)}`;
  }
  // A `%` takes one word or more. A `#` may also take none, and its dot then goes too, which needs a clause of its own.
  let forms: string[][] = [[]];
  for (const part of parts) {
    const choices = isOptional(part) ? [[], ['*']] : [part.filter((word) => word !== '#')];
    forms = forms.flatMap((form) => choices.map((choice) => [...form, ...choice]));
  }
  return forms
    .filter((words) => words.length > 0)
    .map((words) => clauseOf(words.includes('*') ? 'LIKE' : '=', words))
    .join(' OR ');
}

function clauseOf(operator: '=' | 'LIKE' | 'NOT LIKE', words: string[]): string {
  const inLike = (word: string): string => (word === '*' ? '%' : word.replace(/[%_!]/g, '!$&'));
  const text = (operator === '=' ? words : words.map(inLike)).join('.');
  const escape = operator !== '=' && text.includes('!') ? " ESCAPE '!'" : '';
  return `sys.Label ${operator} ${sqlLiteral(text)}${escape}`;
}
