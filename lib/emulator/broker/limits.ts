export const KB = 1024;
export const MB = 1024 * KB;
export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const DAY = 24 * 60 * MINUTE;
/** The end of the year 9999, which is the last time that .NET can hold. */
export const END_OF_TIME = 253_402_300_799_999;

export type Tier = 'Basic' | 'Standard' | 'Premium';

interface TierLimits {
  readonly batchBytes: number;
  readonly defaultMessageBytes: number;
  readonly sessionStateBytes: number;
  readonly entities: number;
  readonly entitySizesInMegabytes: readonly number[];
  readonly timeToLiveMs: number;
}

const STANDARD: TierLimits = {
  batchBytes: 256 * KB,
  defaultMessageBytes: 256 * KB,
  sessionStateBytes: 256 * KB,
  entities: 10_000,
  entitySizesInMegabytes: [1024, 2048, 3072, 4096, 5120],
  timeToLiveMs: Infinity,
};

export const TIERS: Readonly<Record<Tier, TierLimits>> = {
  Basic: { ...STANDARD, timeToLiveMs: 14 * DAY },
  Standard: STANDARD,
  Premium: {
    batchBytes: MB,
    defaultMessageBytes: MB,
    sessionStateBytes: 100 * MB,
    entities: 1000,
    entitySizesInMegabytes: [...STANDARD.entitySizesInMegabytes, 10_240, 20_480, 40_960, 81_920],
    timeToLiveMs: Infinity,
  },
};

/** The throttling credits that it costs to create, read, update or delete an entity or a rule. */
export const MANAGEMENT_COST = 10;

/** The quotas that all tiers share. */
export const LIMITS = {
  propertyBytes: 32 * KB,
  headerBytes: 64 * KB,
  idLength: 128,
  deadLetterTextLength: 4096,
  messagesPerBatch: 4500,
  messagesPerTransaction: 100,
  transactionMs: 2 * MINUTE,
  messagesPerPeek: 250,
  messagesPerDelete: 500,
  forwardingHops: 4,
  partitions: 16,
  partitionedEntities: 100,
  subscriptionsPerTopic: 2000,
  sqlFiltersPerTopic: 2000,
  correlationFiltersPerTopic: 100_000,
  receiversPerEntity: 5000,
  connections: 5000,
  tokensPerConnection: 1000,
} as const;
