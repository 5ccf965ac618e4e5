import { FilterEvaluationError } from './errors.js';
import { evaluate } from './evaluate.js';
import { typeName } from './operators.js';
import {
  type FilterableMessage,
  type FilterValue,
  findUserKey,
  type SystemProperties,
  type SystemProperty,
} from './properties.js';
import type { Statement } from './syntax.js';

/** What an action changes. No name is in both `set` and `removed`; a system property set to NULL is `undefined`. */
export interface ActionResult {
  system: Partial<SystemProperties>;
  set: Map<string, FilterValue>;
  removed: Set<string>;
}

const MAX_ID_LENGTH = 128;
const ID_KEYS: readonly (keyof SystemProperties)[] = [
  'messageId',
  'sessionId',
  'replyToSessionId',
  'partitionKey',
  'viaPartitionKey',
];

/** Each statement sees the effect of those before it. The message itself is left as it is. */
export function runAction(statements: Statement[], message: FilterableMessage): ActionResult {
  const result: ActionResult = { system: {}, set: new Map(), removed: new Set() };
  const draft = { system: { ...message.system }, user: new Map(message.user) };

  for (const statement of statements) {
    if (statement.kind === 'remove') {
      const key = findUserKey(draft.user, statement.name);
      if (key === undefined) continue;
      draft.user.delete(key);
      result.set.delete(key);
      if (message.user.has(key)) result.removed.add(key);
      continue;
    }

    const { target } = statement;
    const value = evaluate(statement.value, draft);
    if (value === undefined) continue;
    if (target.kind === 'system') {
      Object.assign(result.system, { [target.property.key]: toSystemValue(value, target.property) });
      Object.assign(draft.system, result.system);
    } else {
      const key = findUserKey(draft.user, target.name) ?? target.name;
      const converted = convertLike(value, draft.user.get(key));
      draft.user.set(key, converted);
      result.set.set(key, converted);
      result.removed.delete(key);
    }
  }
  return result;
}

/** A property keeps its type where the new value converts to it implicitly. */
function convertLike(value: FilterValue, existing: FilterValue | undefined): FilterValue {
  if (typeof existing === 'number' && typeof value === 'bigint') return Number(value);
  if (existing instanceof Date && typeof value === 'string') return parseDate(value);
  return value;
}

function toSystemValue(value: FilterValue, { name, key, type }: SystemProperty): FilterValue | undefined {
  if (value === null) return undefined;
  if (type === 'string' && typeof value === 'string') {
    if (value.length <= MAX_ID_LENGTH || !ID_KEYS.includes(key)) return value;
    throw new FilterEvaluationError(`sys.${name} may have at most ${MAX_ID_LENGTH} characters`);
  }
  if (type === 'date' && value instanceof Date) return value;
  if (type === 'date' && typeof value === 'string') return parseDate(value);
  if (type === 'timespan' && (typeof value === 'string' || typeof value === 'number')) {
    const milliseconds = typeof value === 'string' ? parseTimeSpan(value) : value;
    if (milliseconds > 0) return milliseconds;
    throw new FilterEvaluationError(`sys.${name} must be positive`);
  }
  throw new FilterEvaluationError(`sys.${name} cannot be set to a value of type ${typeName(value)}`);
}

function parseDate(text: string): Date {
  // The service runs in UTC; JavaScript would read a time without a zone as local.
  const hasZone = /(?:Z|GMT|UTC|:\d\d(?:\.\d+)? ?[+-]\d\d:?\d\d)$/i.test(text);
  const date = new Date(hasZone ? text : `${text}Z`);
  if (Number.isNaN(date.getTime())) throw new FilterEvaluationError(`'${text}' is not a date`);
  return date;
}

/** .NET's notation: `days`, or `[days.]hours:minutes[:seconds[.fraction]]`. */
function parseTimeSpan(text: string): number {
  const match = /^(\d+)$|^(?:(\d+)\.)?([01]?\d|2[0-3]):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?$/.exec(
    text.trim(),
  );
  if (!match) throw new FilterEvaluationError(`'${text}' is not a time span such as '1.12:30:00'`);
  const [onlyDays, days, hours, minutes, seconds] = match.slice(1).map((part) => Number(part ?? 0));
  return Math.round(((((onlyDays + days) * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000);
}
