import { parse, serialize } from 'tinyduration';
import type { EntityProperties } from './declarations.js';

export type EntityKind = 'queue' | 'topic' | 'subscription';
export type PropertyName = keyof EntityProperties;
type PropertyValue = EntityProperties[PropertyName];

const ALL: EntityKind[] = ['queue', 'topic', 'subscription'];
const SENT_TO: EntityKind[] = ['queue', 'topic'];
const READ_FROM: EntityKind[] = ['queue', 'subscription'];

/** The kinds of entity that have each property. The SDK silently drops it from the other kinds. */
export const KINDS_WITH: Record<PropertyName, EntityKind[]> = {
  lockDuration: READ_FROM,
  maxDeliveryCount: READ_FROM,
  requiresSession: READ_FROM,
  requiresDuplicateDetection: SENT_TO,
  duplicateDetectionHistoryTimeWindow: SENT_TO,
  defaultMessageTimeToLive: ALL,
  deadLetteringOnMessageExpiration: READ_FROM,
  autoDeleteOnIdle: ALL,
  enablePartitioning: SENT_TO,
  maxSizeInMegabytes: SENT_TO,
  maxMessageSizeInKilobytes: SENT_TO,
  forwardTo: READ_FROM,
  forwardDeadLetteredMessagesTo: READ_FROM,
};

const DAY = 86_400;

export function secondsIn(duration: string): number {
  const { years = 0, months = 0, weeks = 0, days = 0, hours = 0, minutes = 0, seconds = 0 } = parse(duration);
  return (years * 365 + months * 30 + weeks * 7 + days) * DAY + hours * 3600 + minutes * 60 + seconds;
}

export function isDuration(name: PropertyName): boolean {
  return /(Duration|Window|TimeToLive|OnIdle)$/.test(name);
}

/** The duration as Azure stores it, in days and smaller units. */
export function canonicalDuration(duration: string): string {
  const total = secondsIn(duration);
  return serialize({
    days: Math.floor(total / DAY),
    hours: Math.floor((total % DAY) / 3600),
    minutes: Math.floor((total % 3600) / 60),
    seconds: Number((total % 60).toFixed(7)),
  });
}

/** Azure's "never" is 29,000 years. */
export function isForever(duration: string | undefined): boolean {
  return duration === undefined || secondsIn(duration) > 1000 * 365 * DAY;
}

/** Azure rewrites what it stores: `PT60S` becomes `PT1M`, and a forwarding target becomes a lower-case URL. */
export function areEquivalent(name: PropertyName, a: PropertyValue, b: PropertyValue): boolean {
  const canonical = (value: PropertyValue): unknown => {
    if (typeof value !== 'string') return value;
    return name.startsWith('forward') ? targetOf(value).toLowerCase() : secondsIn(value);
  };
  return canonical(a) === canonical(b);
}

export function targetOf(address: string): string {
  return address.replace(/^[a-z]+:\/\/[^/]*\//i, '');
}

export function forwardingTargetsIn({
  forwardTo,
  forwardDeadLetteredMessagesTo,
}: EntityProperties): string[] {
  return [forwardTo, forwardDeadLetteredMessagesTo].filter((target) => target !== undefined);
}

export function entriesOf(properties: EntityProperties = {}): [PropertyName, PropertyValue][] {
  const entries = Object.entries(properties) as [PropertyName, PropertyValue][];
  return entries.filter(([, value]) => value !== undefined);
}
