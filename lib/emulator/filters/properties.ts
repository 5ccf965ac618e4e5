/** AMQP integers are `bigint`; floats are `number`. A time span is a `number` of milliseconds. */
export type FilterValue = string | number | bigint | boolean | Date | null;

/** What an operand evaluates to. `undefined` is SQL's unknown: the value of a missing property. */
export type Operand = FilterValue | undefined;

export interface SystemProperties {
  messageId?: string;
  correlationId?: string;
  to?: string;
  replyTo?: string;
  subject?: string;
  sessionId?: string;
  replyToSessionId?: string;
  contentType?: string;
  partitionKey?: string;
  viaPartitionKey?: string;
  deadLetterSource?: string;
  /** In milliseconds. */
  timeToLive?: number;
  enqueuedTimeUtc?: Date;
  scheduledEnqueueTimeUtc?: Date;
  expiresAtUtc?: Date;
  sequenceNumber?: bigint | number;
  enqueuedSequenceNumber?: bigint | number;
  size?: bigint | number;
  deliveryCount?: bigint | number;
}

export interface FilterableMessage {
  system: SystemProperties;
  user: ReadonlyMap<string, FilterValue>;
}

export interface SystemProperty {
  /** As written after `sys.`. */
  name: string;
  key: keyof SystemProperties;
  type: 'string' | 'integer' | 'date' | 'timespan';
  writable: boolean;
}

const SYSTEM_PROPERTIES: readonly SystemProperty[] = [
  { name: 'MessageId', key: 'messageId', type: 'string', writable: true },
  { name: 'CorrelationId', key: 'correlationId', type: 'string', writable: true },
  { name: 'To', key: 'to', type: 'string', writable: true },
  { name: 'ReplyTo', key: 'replyTo', type: 'string', writable: true },
  { name: 'Label', key: 'subject', type: 'string', writable: true },
  { name: 'SessionId', key: 'sessionId', type: 'string', writable: true },
  { name: 'ReplyToSessionId', key: 'replyToSessionId', type: 'string', writable: true },
  { name: 'ContentType', key: 'contentType', type: 'string', writable: true },
  { name: 'PartitionKey', key: 'partitionKey', type: 'string', writable: true },
  { name: 'ViaPartitionKey', key: 'viaPartitionKey', type: 'string', writable: true },
  { name: 'TimeToLive', key: 'timeToLive', type: 'timespan', writable: true },
  { name: 'ScheduledEnqueueTimeUtc', key: 'scheduledEnqueueTimeUtc', type: 'date', writable: true },
  { name: 'DeadLetterSource', key: 'deadLetterSource', type: 'string', writable: false },
  { name: 'EnqueuedTimeUtc', key: 'enqueuedTimeUtc', type: 'date', writable: false },
  { name: 'ExpiresAtUtc', key: 'expiresAtUtc', type: 'date', writable: false },
  { name: 'SequenceNumber', key: 'sequenceNumber', type: 'integer', writable: false },
  { name: 'EnqueuedSequenceNumber', key: 'enqueuedSequenceNumber', type: 'integer', writable: false },
  { name: 'Size', key: 'size', type: 'integer', writable: false },
  { name: 'DeliveryCount', key: 'deliveryCount', type: 'integer', writable: false },
];

export function findSystemProperty(name: string): SystemProperty | undefined {
  return SYSTEM_PROPERTIES.find((property) => property.name.toLowerCase() === name.toLowerCase());
}

export function describeUnknownSystemProperty(name: string): string {
  const remedy =
    name.toLowerCase() === 'subject'
      ? 'The subject is sys.Label'
      : `There are ${SYSTEM_PROPERTIES.map((property) => property.name).join(', ')}`;
  return `There is no system property '${name}'. ${remedy}`;
}

export function readSystemProperty({ system }: FilterableMessage, property: SystemProperty): FilterValue {
  const value = system[property.key] ?? null;
  return property.type === 'integer' && typeof value === 'number' ? BigInt(value) : value;
}

/** Names are case-insensitive. This is the spelling that the message uses, if it has the property. */
export function findUserKey(user: ReadonlyMap<string, FilterValue>, name: string): string | undefined {
  if (user.has(name)) return name;
  const wanted = name.toLowerCase();
  for (const key of user.keys()) {
    if (key.toLowerCase() === wanted) return key;
  }
  return undefined;
}

export function readUserProperty({ user }: FilterableMessage, name: string): Operand {
  const key = findUserKey(user, name);
  return key === undefined ? undefined : user.get(key);
}
