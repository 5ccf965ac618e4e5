import { wildcardMatcher, wildcardsOverlap } from '../../message/wildcard.js';
import { onePerPattern, type Binding } from './bindings.js';

/** The handlers that run for a message. Messages with the same handlers get the same object. */
export interface Match {
  /** The most specific of the declared patterns that match. Metrics and the breaker count by it. */
  readonly declared: string;
  readonly bindings: readonly Binding[];
}

interface Wildcard extends Match {
  matches(subject: string | undefined): boolean;
}

/** Finds the handlers of one endpoint for the pattern of a message. */
export class Router {
  private readonly exact = new Map<string, Match>();
  /** The most specific one is first. */
  private readonly wildcards: Wildcard[];
  /** The sets of wildcards that have matched together. Senders cannot add to them by making up subjects. */
  private readonly combinations = new Map<string, Match>();

  constructor(readonly bindings: readonly Binding[]) {
    const all = onePerPattern(bindings).map(({ pattern: declared }) => ({
      declared,
      bindings: bindings.filter(({ pattern }) => pattern === declared),
    }));
    this.wildcards = all
      .filter(({ bindings }) => bindings[0].isWildcard)
      .sort((a, b) => compareSpecificity(a.declared, b.declared))
      .map((match) => ({ ...match, matches: wildcardMatcher(match.declared) }));
    for (const match of all.filter(({ bindings }) => !bindings[0].isWildcard)) {
      // A request has one handler, whose result is the reply.
      const others = match.bindings[0].isEventHandler ? this.wildcardsFor(match.declared) : [];
      this.exact.set(match.declared, combine([match, ...others]));
    }
  }

  match(pattern: string | undefined): Match | undefined {
    const exact = pattern === undefined ? undefined : this.exact.get(pattern);
    if (exact || this.wildcards.length === 0) return exact;
    const found = this.wildcardsFor(pattern);
    if (found.length <= 1) return found[0];
    const key = found.map((wildcard) => this.wildcards.indexOf(wildcard)).join();
    if (!this.combinations.has(key)) this.combinations.set(key, combine(found));
    return this.combinations.get(key);
  }

  /** Picks the first of a message's patterns that has a handler. A lone `#` runs anyway, and must not hide the others. */
  choose(patterns: string[]): string | undefined {
    return patterns.find((pattern) => (this.match(pattern)?.declared ?? '#') !== '#') ?? patterns[0];
  }

  /** The handler itself, and every other that can run for the same message. */
  siblingsOf(binding: Binding): Binding[] {
    const { pattern, isWildcard } = binding;
    const shared = isWildcard
      ? [
          ...this.wildcards.filter(({ declared }) => wildcardsOverlap(declared, pattern)),
          ...[...this.exact.values()].filter(({ bindings }) => bindings.includes(binding)),
        ]
      : [this.exact.get(pattern) as Match];
    return [...new Set(shared.flatMap(({ bindings }) => bindings))].filter(
      (other) => !isRepeat(other, binding),
    );
  }

  private wildcardsFor(subject: string | undefined): Wildcard[] {
    return this.wildcards.filter((wildcard) => wildcard.matches(subject));
  }
}

/** A method runs once for a message, however many of its patterns match. */
function combine(matches: Match[]): Match {
  const all = matches.flatMap(({ bindings }) => bindings);
  const bindings = all.filter(
    (binding, index) => !all.slice(0, index).some((earlier) => isRepeat(binding, earlier)),
  );
  return { declared: matches[0].declared, bindings };
}

/** Nest binds a method once for each of its patterns, and gives each binding the same `extras`. */
function isRepeat(a: Binding, b: Binding): boolean {
  return a.pattern !== b.pattern && a.extras === b.extras;
}

/** More plain words come first, and then fewer `#`. The text decides the rest, so that all replicas agree. */
function compareSpecificity(a: string, b: string): number {
  const count = (pattern: string, test: (word: string) => boolean): number =>
    pattern.split('.').filter(test).length;
  const isPlain = (word: string): boolean => word !== '*' && word !== '#';
  const isHash = (word: string): boolean => word === '#';
  return count(b, isPlain) - count(a, isPlain) || count(a, isHash) - count(b, isHash) || (a < b ? -1 : 1);
}
