import { randomUUID } from 'node:crypto';
import { FilterEvaluationError } from './errors.js';
import { isLike } from './like.js';
import { applySign, calculate, compare, type Known, refuse } from './operators.js';
import {
  describeUnknownSystemProperty,
  type FilterableMessage,
  findSystemProperty,
  type Operand,
  readSystemProperty,
  readUserProperty,
} from './properties.js';
import type { Comparison, Expression, Predicate } from './syntax.js';

/** Three-valued logic: `undefined` is unknown. */
type Truth = boolean | undefined;

export function decide(predicate: Predicate, message: FilterableMessage): Truth {
  switch (predicate.kind) {
    case 'not': {
      const truth = decide(predicate.operand, message);
      return truth === undefined ? undefined : !truth;
    }
    case 'and':
    case 'or':
      return combine(predicate.kind, [predicate.left, predicate.right], (side) => decide(side, message));
    case 'compare':
      return compareOperands(
        predicate.operator,
        evaluate(predicate.left, message),
        evaluate(predicate.right, message),
      );
    case 'isNull':
      return !isKnown(evaluate(predicate.property, message));
    case 'exists':
      return evaluate(predicate.property, message) !== undefined;
    case 'in': {
      const operand = evaluate(predicate.operand, message);
      return combine('or', predicate.candidates, (candidate) =>
        compareOperands('=', operand, evaluate(candidate, message)),
      );
    }
    case 'like': {
      const text = evaluate(predicate.operand, message);
      const pattern = evaluate(predicate.pattern, message);
      const escape = predicate.escape && evaluate(predicate.escape, message);
      if (!isKnown(text) || !isKnown(pattern) || (predicate.escape && !isKnown(escape))) return undefined;
      return typeof text === 'string' ? isLike(text, pattern, escape) : refuse('LIKE', text);
    }
  }
}

export function evaluate(expression: Expression, message: FilterableMessage): Operand {
  switch (expression.kind) {
    case 'constant':
      return expression.value;
    case 'user':
      return readUserProperty(message, expression.name);
    case 'system':
      return readSystemProperty(message, expression.property);
    case 'newid':
      return randomUUID();
    case 'lookup': {
      const name = evaluate(expression.name, message);
      if (!isKnown(name)) return undefined;
      return typeof name === 'string' ? lookUp(name, message) : refuse('property', name);
    }
    case 'sign': {
      const operand = evaluate(expression.operand, message);
      return isKnown(operand) ? applySign(expression.operator, operand) : undefined;
    }
    case 'arithmetic': {
      const left = evaluate(expression.left, message);
      const right = evaluate(expression.right, message);
      return isKnown(left) && isKnown(right) ? calculate(expression.operator, left, right) : undefined;
    }
  }
}

/** Stops at the first operand that settles the result, so that a test can guard a later one from failing. */
function combine<Item>(kind: 'and' | 'or', items: Item[], truthOf: (item: Item) => Truth): Truth {
  const decisive = kind === 'or';
  let result: Truth = !decisive;
  for (const item of items) {
    const truth = truthOf(item);
    if (truth === decisive) return decisive;
    if (truth === undefined) result = undefined;
  }
  return result;
}

function compareOperands(operator: Comparison, left: Operand, right: Operand): Truth {
  return isKnown(left) && isKnown(right) ? compare(operator, left, right) : undefined;
}

function lookUp(scopedName: string, message: FilterableMessage): Operand {
  if (!/^sys\./i.test(scopedName)) return readUserProperty(message, scopedName.replace(/^user\./i, ''));
  const name = scopedName.slice('sys.'.length);
  const property = findSystemProperty(name);
  if (!property) throw new FilterEvaluationError(describeUnknownSystemProperty(name));
  return readSystemProperty(message, property);
}

function isKnown(operand: Operand): operand is Known {
  return operand !== undefined && operand !== null;
}
