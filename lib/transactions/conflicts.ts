interface Settings {
  receiveMode: string;
  sessions: boolean;
  prefetchCount: number | 'auto';
}

/** The reason why an endpoint with these options cannot be transactional, if there is one. */
export function conflictWithTransactions({
  receiveMode,
  sessions,
  prefetchCount,
}: Settings): string | undefined {
  if (receiveMode === 'receiveAndDelete') {
    return '"transactional" cannot be used with "receiveAndDelete", which leaves nothing to complete';
  }
  if (sessions && prefetchCount !== 'auto' && prefetchCount > 0) {
    return 'With "transactional", "prefetchCount" would let a commit pass a failed one of its session: remove it';
  }
  return undefined;
}
