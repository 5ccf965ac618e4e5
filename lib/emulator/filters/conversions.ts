import { FilterEvaluationError } from './errors.js';
import type { FilterValue } from './properties.js';

export type Value = NonNullable<FilterValue>;
export type ValueType = 'string' | 'integer' | 'double' | 'boolean' | 'date' | 'timespan';

export function typeName(value: Value): ValueType {
  if (value instanceof Date) return 'date';
  if (typeof value === 'bigint') return 'integer';
  if (typeof value === 'number') return 'double';
  return typeof value === 'string' ? 'string' : 'boolean';
}

/** The explicit conversions of .NET, which an action uses to keep a property's type. */
export function convert(value: Value, type: ValueType): Value {
  if (typeName(value) === type) return value;
  const converted = type === 'string' ? toText(value) : CONVERTERS[type](value);
  if (converted !== undefined) return converted;
  throw new FilterEvaluationError(`The ${typeName(value)} '${toText(value)}' cannot be converted to ${type}`);
}

const CONVERTERS: Record<Exclude<ValueType, 'string'>, (value: Value) => Value | undefined> = {
  integer(value) {
    if (typeof value === 'string')
      return /^\s*[+-]?\d{1,19}\s*$/.test(value) ? toInt64(BigInt(value)) : undefined;
    if (value instanceof Date || !Number.isFinite(Number(value))) return undefined;
    return toInt64(BigInt(roundHalfToEven(Number(value))));
  },
  double(value) {
    if (value instanceof Date) return undefined;
    return typeof value !== 'string' || /^[+-]?\d+(?:\.\d+)?(?:e[+-]?\d+)?$/i.test(value.trim())
      ? Number(value)
      : undefined;
  },
  boolean(value) {
    if (typeof value !== 'string') return value instanceof Date ? undefined : Number(value) !== 0;
    const word = value.trim().toLowerCase();
    return word === 'true' || word === 'false' ? word === 'true' : undefined;
  },
  date: (value) => (typeof value === 'string' ? parseDate(value.trim()) : undefined),
  timespan(value) {
    if (typeof value === 'string') return parseTimeSpan(value.trim());
    return typeof value === 'number' ? value : undefined;
  },
};

export function toText(value: Value): string {
  if (typeof value === 'boolean') return value ? 'True' : 'False';
  return value instanceof Date ? toDate(value.getTime()).toISOString() : String(value);
}

export function toInt64(value: bigint): bigint {
  if (BigInt.asIntN(64, value) === value) return value;
  throw new FilterEvaluationError(`The integer ${value} does not fit in 64 bits`);
}

export function toDate(milliseconds: number): Date {
  const date = new Date(milliseconds);
  if (Number.isNaN(date.getTime())) throw new FilterEvaluationError('A date is out of range');
  return date;
}

function roundHalfToEven(value: number): number {
  return Math.abs(value % 1) === 0.5 ? 2 * Math.round(value / 2) : Math.round(value);
}

function parseDate(text: string): Date | undefined {
  if (!/\d{4}/.test(text)) return undefined;
  // The service runs in UTC; JavaScript would read a time without a zone as local.
  const hasZone = /(?:Z|GMT|UTC|:\d\d(?:\.\d+)? ?[+-]\d\d:?\d\d)$/i.test(text);
  const date = new Date(hasZone ? text : `${text}Z`);
  return Number.isNaN(date.getTime()) ? undefined : date;
}

/** .NET's notation: `days`, or `[days.]hours:minutes[:seconds[.fraction]]`. */
function parseTimeSpan(text: string): number | undefined {
  const match = /^(\d+)$|^(?:(\d+)\.)?([01]?\d|2[0-3]):([0-5]?\d)(?::([0-5]?\d(?:\.\d+)?))?$/.exec(text);
  if (!match) return undefined;
  const [onlyDays, days, hours, minutes, seconds] = match.slice(1).map((part) => Number(part ?? 0));
  return Math.round(((((onlyDays + days) * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000);
}
