import type { CorrelationRuleFilter, RuleProperties, SqlRuleFilter } from '@azure/service-bus';
import { ignore } from '../../common/timers.js';
import type { Connection } from '../../connection/connection.js';
import { isTransient } from '../../connection/translate-error.js';
import { sqlLiteral } from './pattern-list.js';
import { readRules } from './read-rules.js';
import { matchesAll } from './rules.js';
import { isWildcardRule, wildcardRuleLetsIn } from './wildcard-rules.js';

const REMEMBER_MS = 60_000;
const MAX_REMEMBERED = 1_000;

/**
 * Tells whether a subscription has a rule that names a pattern, or a generated one whose wildcard takes it. Someone has
 * then asked for that pattern, most likely a newer version of the app.
 */
export class NamedPatterns {
  private readonly answers = new Map<string | undefined, Promise<boolean>>();
  private answersSince = 0;
  private takesEverything = false;
  private reading: Promise<unknown> = Promise.resolve();
  private nextReading?: Promise<RuleProperties[]>;

  constructor(
    private readonly connection: Connection,
    private readonly topic: string,
    private readonly subscription: string,
  ) {}

  /** Never rejects. While the broker is unavailable the answer is true, because a rule might name the pattern. */
  has(pattern: string | undefined): Promise<boolean> {
    if (performance.now() - this.answersSince > REMEMBER_MS || this.answers.size >= MAX_REMEMBERED) {
      this.answers.clear();
      this.answersSince = performance.now();
      this.takesEverything = false;
    }
    const answer = this.answers.get(pattern) ?? this.find(pattern);
    this.answers.set(pattern, answer);
    return answer;
  }

  private async find(pattern: string | undefined): Promise<boolean> {
    if (this.takesEverything) return false;
    try {
      const rules = await this.readAgain();
      const isNamed = rules.some((rule) => names(rule, pattern));
      this.takesEverything = rules.every((rule) => matchesAll(rule) && !isWildcardRule(rule));
      return isNamed;
    } catch (error) {
      if (isTransient(error)) this.answers.delete(pattern);
      return isTransient(error);
    }
  }

  /** Starts a new read, because one in progress may predate the rule that let this message in. */
  private readAgain(): Promise<RuleProperties[]> {
    this.nextReading ??= this.reading.then(() => {
      this.nextReading = undefined;
      return readRules(this.connection, this.topic, this.subscription);
    });
    this.reading = this.nextReading.catch(ignore);
    return this.nextReading;
  }
}

function names(rule: RuleProperties, pattern: string | undefined): boolean {
  if (isWildcardRule(rule)) return wildcardRuleLetsIn(rule, pattern);
  if (pattern === undefined) return false;
  const { sqlExpression, subject, applicationProperties } = rule.filter as Partial<SqlRuleFilter> &
    CorrelationRuleFilter;
  if (sqlExpression) return sqlExpression.includes(sqlLiteral(pattern));
  return subject === pattern || Object.values(applicationProperties ?? {}).includes(pattern);
}
