import { FilterSyntaxError } from './errors.js';
import { describeUnknownSystemProperty, findSystemProperty, type FilterValue } from './properties.js';
import {
  COMPARISONS,
  isPredicate,
  type Arithmetic,
  type Expression,
  type Predicate,
  type Property,
  type Statement,
} from './syntax.js';
import { Tokens, type Token } from './tokens.js';

const MAX_NESTING = 128;
const MAX_STATEMENTS = 32;

const KEYWORD_CONSTANTS = { TRUE: true, FALSE: false, NULL: null };

/**
 * A parenthesis may open a predicate or an expression. Both are read by the same rules and told apart
 * afterwards, because trying one and then the other takes time exponential in the nesting.
 */
type Node = Predicate | Expression;

/** Recursive descent, one method per level of precedence, the loosest first. */
export class SqlParser {
  private readonly tokens: Tokens;
  private readonly parameters: Map<string, FilterValue>;
  private readonly unusedParameters: Set<string>;
  private depth = 0;

  constructor(sql: string, parameters: Record<string, FilterValue> = {}) {
    this.tokens = new Tokens(sql);
    this.parameters = new Map(Object.entries(parameters).map(([name, value]) => [name.toLowerCase(), value]));
    this.unusedParameters = new Set(this.parameters.keys());
  }

  parseFilter(): Predicate {
    const predicate = this.asPredicate(this.or());
    if (!this.tokens.atEnd) throw this.tokens.unexpected('AND, OR or the end of the filter');
    this.refuseUnusedParameters();
    return predicate;
  }

  parseAction(): Statement[] {
    const statements: Statement[] = [];
    do {
      if (statements.length === MAX_STATEMENTS) {
        throw new FilterSyntaxError(
          `An action may have at most ${MAX_STATEMENTS} statements`,
          this.tokens.current.offset,
        );
      }
      statements.push(this.statement());
      this.tokens.accept(';');
    } while (!this.tokens.atEnd);
    this.refuseUnusedParameters();
    return statements;
  }

  private refuseUnusedParameters(): void {
    const [unused] = this.unusedParameters;
    if (unused !== undefined) throw new FilterSyntaxError(`The parameter ${unused} is never used`);
  }

  private statement(): Statement {
    const verb = this.tokens.accept('SET', 'REMOVE');
    if (!verb) throw this.tokens.unexpected('SET or REMOVE');
    const first = this.tokens.next();
    const target = this.property(first);
    if (verb === 'REMOVE') return { kind: 'remove', target };
    if (target.kind === 'system' && !target.property.write) {
      throw new FilterSyntaxError(`sys.${target.property.name} is read-only`, first.offset);
    }
    this.tokens.expect('=');
    return { kind: 'set', target, value: this.expression() };
  }

  private or(): Node {
    return this.logical('or', () => this.and());
  }

  private and(): Node {
    return this.logical('and', () => this.not());
  }

  private logical(kind: 'and' | 'or', operand: () => Node): Node {
    let left = operand();
    while (isPredicate(left) && this.tokens.accept(kind.toUpperCase())) {
      left = { kind, left, right: this.asPredicate(operand()) };
    }
    return left;
  }

  private not(): Node {
    if (!this.tokens.accept('NOT')) return this.test();
    return { kind: 'not', operand: this.asPredicate(this.nested(() => this.not())) };
  }

  private test(): Node {
    if (this.tokens.accept('EXISTS')) {
      this.tokens.expect('(');
      const property = this.property(this.tokens.next());
      this.tokens.expect(')');
      return { kind: 'exists', property };
    }

    const { offset } = this.tokens.current;
    const left = this.sum();
    if (isPredicate(left)) return left;

    const operator = this.tokens.accept(...COMPARISONS);
    if (operator) return { kind: 'compare', operator, left, right: this.expression() };

    if (this.tokens.accept('IS')) {
      if (left.kind !== 'user' && left.kind !== 'system') {
        throw new FilterSyntaxError('IS NULL applies only to a property', offset);
      }
      const negated = this.tokens.accept('NOT');
      this.tokens.expect('NULL');
      return negateIf(negated, { kind: 'isNull', property: left });
    }

    const negated = this.tokens.accept('NOT');
    if (this.tokens.accept('IN')) return negateIf(negated, this.in(left));
    if (this.tokens.accept('LIKE')) return negateIf(negated, this.like(left));
    if (negated) throw this.tokens.unexpected('IN or LIKE');
    return left;
  }

  private in(operand: Expression): Predicate {
    const candidates: Expression[] = [];
    this.tokens.expect('(');
    do candidates.push(this.expression());
    while (this.tokens.accept(','));
    this.tokens.expect(')');
    return { kind: 'in', operand, candidates };
  }

  private like(operand: Expression): Predicate {
    const { offset } = this.tokens.current;
    const pattern = this.expression();
    if (pattern.kind === 'constant' && typeof pattern.value !== 'string') {
      throw new FilterSyntaxError('The pattern of LIKE must be a string', offset);
    }
    const escape = this.tokens.accept('ESCAPE') && this.expression();
    return { kind: 'like', operand, pattern, escape };
  }

  private expression(): Expression {
    return this.value(() => this.sum());
  }

  private sum(): Node {
    return this.arithmetic(['+', '-'], () => this.product());
  }

  private product(): Node {
    return this.arithmetic(['*', '/', '%'], () => this.signed());
  }

  private arithmetic(operators: Arithmetic[], operand: () => Node): Node {
    let left = operand();
    while (!isPredicate(left)) {
      const operator = this.tokens.accept(...operators);
      if (!operator) break;
      left = { kind: 'arithmetic', operator, left, right: this.value(operand) };
    }
    return left;
  }

  private signed(): Node {
    const operator = this.tokens.accept('+', '-');
    if (!operator) return this.primary();
    // The sign belongs to the literal, or the smallest 64-bit integer could not be written.
    if (this.tokens.current.kind === 'number') return numberConstant(this.tokens.next(), operator);
    return { kind: 'sign', operator, operand: this.value(() => this.nested(() => this.signed())) };
  }

  private primary(): Node {
    if (this.tokens.accept('(')) {
      const inner = this.nested(() => this.or());
      this.tokens.expect(')');
      return inner;
    }
    const keyword = this.tokens.accept('TRUE', 'FALSE', 'NULL');
    if (keyword) return { kind: 'constant', value: KEYWORD_CONSTANTS[keyword] };

    const token = this.tokens.next();
    switch (token.kind) {
      case 'string':
        return { kind: 'constant', value: token.text };
      case 'number':
        return numberConstant(token);
      case 'parameter':
        return this.parameter(token);
      case 'name':
        return this.tokens.accept('(') ? this.call(token) : this.property(token);
      case 'quotedName':
        return this.property(token);
      default:
        throw this.tokens.unexpected('a value', token);
    }
  }

  private parameter({ text, offset }: Token): Expression {
    const value = this.parameters.get(text.toLowerCase());
    if (value === undefined) throw new FilterSyntaxError(`The parameter ${text} has no value`, offset);
    this.unusedParameters.delete(text.toLowerCase());
    return { kind: 'constant', value };
  }

  private call({ text, offset }: Token): Expression {
    const name = text.toLowerCase();
    if (!['newid', 'property', 'p'].includes(name)) {
      throw new FilterSyntaxError(`There is no function '${text}', only newid, property and p`, offset);
    }
    const call: Expression =
      name === 'newid' ? { kind: 'newid' } : { kind: 'lookup', name: this.nested(() => this.expression()) };
    this.tokens.expect(')');
    return call;
  }

  private property(first: Token): Property {
    const scopeOrName = this.name(first);
    if (!this.tokens.accept('.')) return { kind: 'user', name: scopeOrName };

    const name = this.name(this.tokens.next());
    const scope = scopeOrName.toLowerCase();
    if (scope === 'user') return { kind: 'user', name };
    if (scope !== 'sys') {
      throw new FilterSyntaxError(
        `'${scopeOrName}' is neither sys nor user. Write a name with a dot as [${scopeOrName}.${name}]`,
        first.offset,
      );
    }
    const property = findSystemProperty(name);
    if (!property) throw new FilterSyntaxError(describeUnknownSystemProperty(name), first.offset);
    return { kind: 'system', property };
  }

  private name(token: Token): string {
    if (token.kind === 'name' || token.kind === 'quotedName') return token.text;
    throw this.tokens.unexpected('a property name', token);
  }

  private nested<Parsed>(parse: () => Parsed): Parsed {
    if (++this.depth > MAX_NESTING) {
      throw new FilterSyntaxError(
        `The SQL text is nested more than ${MAX_NESTING} levels deep`,
        this.tokens.current.offset,
      );
    }
    const parsed = parse();
    this.depth--;
    return parsed;
  }

  private value(parse: () => Node): Expression {
    const { offset } = this.tokens.current;
    const node = parse();
    if (isPredicate(node)) throw new FilterSyntaxError('Expected a value, but found a condition', offset);
    return node;
  }

  private asPredicate(node: Node): Predicate {
    if (isPredicate(node)) return node;
    throw this.tokens.unexpected('a comparison, IS, IN or LIKE');
  }
}

function negateIf(not: 'NOT' | undefined, operand: Predicate): Predicate {
  return not ? { kind: 'not', operand } : operand;
}

function numberConstant({ text, offset }: Token, sign = ''): Expression {
  const value = /^\d+$/.test(text) ? BigInt(sign + text) : Number(sign + text);
  const fits = typeof value === 'bigint' ? BigInt.asIntN(64, value) === value : Number.isFinite(value);
  if (!fits) throw new FilterSyntaxError(`The number ${sign}${text} does not fit in 64 bits`, offset);
  return { kind: 'constant', value };
}
