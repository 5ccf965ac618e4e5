import { InvalidArgumentError, Option } from 'commander';
import Long from 'long';
import { z } from 'zod';
import { entityName, subscriptionName, type SourceAddress } from '../connection/entity.js';
import { addressOf } from '../operations/notation.js';
import { normalizeSubject } from '../operations/selection.js';

export const SOURCE_HELP = 'a queue, or a subscription as <topic>/Subscriptions/<name>';

const ISO_TIME = z.union([
  z.iso.date(),
  z.iso.datetime({ offset: true }),
  z.iso.datetime({ offset: true, precision: z.TimePrecision.Minute }),
]);
const UNITS_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

export function wholeNumber(min: number, max = Number.MAX_SAFE_INTEGER): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text) && Number(text) >= min && Number(text) <= max) return Number(text);
    const range = max === Number.MAX_SAFE_INTEGER ? `of at least ${min}` : `from ${min} to ${max}`;
    throw new InvalidArgumentError(`Expected a whole number ${range}.`);
  };
}

/** Parses to a Long, because the sequence numbers of a partitioned entity do not fit in a `number`. */
export function sequenceNumber(text: string): Long {
  if (/^\d+$/.test(text) && BigInt(text) < 2n ** 63n) return Long.fromString(text);
  throw new InvalidArgumentError('Expected a sequence number.');
}

export function milliseconds(text: string): number {
  const [, amount, unit] = /^(\d{1,9}(?:\.\d+)?)([smhd])$/.exec(text) ?? [];
  if (!unit) throw new InvalidArgumentError('Expected a number and a unit, such as 90s, 15m, 2h or 7d.');
  return Math.round(Number(amount) * UNITS_MS[unit as keyof typeof UNITS_MS]);
}

/** A longer time would overflow a timer, which then fires at once. */
export function waitingTime(text: string): number {
  if (milliseconds(text) <= 24 * UNITS_MS.d) return milliseconds(text);
  throw new InvalidArgumentError('Expected at most 24d.');
}

/** The help shows the default as it would be typed. */
export function timeOption(
  flags: string,
  description: string,
  byDefault: string,
  parse = waitingTime,
): Option {
  return new Option(flags, description).argParser(parse).default(parse(byDefault), byDefault);
}

/** A time of day needs its zone, since the commands print UTC and the reader's clock may not. */
export function time(text: string): Date {
  const isTime = ISO_TIME.safeParse(text).success;
  const date = new Date(isTime ? text : /[smhd]$/.test(text) ? Date.now() - milliseconds(text) : NaN);
  if (!Number.isNaN(date.getTime())) return date;
  throw new InvalidArgumentError(
    'Expected a date, a time with its zone such as 2030-01-31T09:00Z, or an age such as 2h.',
  );
}

export function url(text: string): string {
  // Without a scheme, `gateway:5671` parses as a URL that has no host.
  if (URL.parse(text)?.hostname) return text;
  throw new InvalidArgumentError('Expected a URL, such as sb://gateway.example.com:5671.');
}

export function sourceAddress(text: string): SourceAddress {
  if (/\/\$DeadLetterQueue$/i.test(text)) {
    throw new InvalidArgumentError(
      'Name the queue or subscription itself. The dead-letters command reads its dead letters.',
    );
  }
  const { entity, subscription } = addressOf(text);
  const { error } = entityName.safeParse(entity);
  const issue = (error ?? subscriptionName.optional().safeParse(subscription).error)?.issues[0];
  if (issue) throw new InvalidArgumentError(`${issue.message}.`);
  return { entity, subscription };
}

export function queueOrTopic(text: string): string {
  const { entity, subscription } = sourceAddress(text);
  if (subscription !== undefined) throw new InvalidArgumentError('A subscription cannot be used here.');
  return entity;
}

/** Refuses empty text, as from an unset shell variable, because it would match every message. */
export function searchText(text: string): string {
  if (text === '') throw new InvalidArgumentError('Expected some text.');
  return text;
}

/** Refuses broken JSON. Some shells strip its quotes, and a topic would drop the message, as no rule would match. */
export function sentPattern(text: string): string {
  try {
    if (/^\s*\{.*:/s.test(text)) JSON.parse(text);
  } catch {
    throw new InvalidArgumentError(`Write an object pattern as JSON, such as '{"cmd": "sum"}'.`);
  }
  return normalizeSubject(text);
}

/** For an option that may be given several times. */
export function repeated<Value>(
  parse: (text: string) => Value,
): (text: string, earlier?: Value[]) => Value[] {
  return (text, earlier = []) => [...earlier, parse(text)];
}
