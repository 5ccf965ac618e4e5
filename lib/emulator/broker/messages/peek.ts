import type { Destination } from '../entities/destination.js';
import { BrokerError } from '../errors.js';
import type { Namespace } from '../namespace.js';
import { partitionIn, positionOf, type StoredMessage } from './message.js';
import type { MessageStore } from './store.js';

/** The messages that a peek from this sequence number sees, in the order in which it gives them. */
export function* peekable(
  { assumptions }: Namespace,
  store: MessageStore,
  from: bigint,
  sessionId: string | undefined,
): Generator<StoredMessage> {
  const { partitions } = store.entity.root as Destination;
  const [named, position] = from > 0n ? [partitionIn(from), positionOf(from)] : [0, 0];
  const isUnknown = named !== 0 && !partitions.includes(named);
  if (isUnknown && partitions.length > 0 && assumptions.peekOfUnknownPartition === 'refused') {
    throw new BrokerError(
      'com.microsoft:argument-out-of-range',
      `The sequence number ${from} belongs to no partition of '${store.path}'.`,
    );
  }
  // A session lies in one partition.
  if (sessionId !== undefined) return yield* store.log.ofSession(sessionId, position);
  if (partitions.length === 0) return yield* isUnknown ? [] : store.log.from(position);

  const reading = assumptions.partitionedPeek;
  const isAsked = (partition: number): boolean =>
    reading === 'named-partition' && named !== 0 ? partition === named : partition >= named;
  const messagesOf = (partition: number): Generator<StoredMessage> =>
    store.log.ofPartition(partition, partition === named ? position : 0);
  const answering = partitions.filter(
    (partition) => isAsked(partition) && !messagesOf(partition).next().done,
  );
  if (reading === 'merged') for (const partition of answering) yield* messagesOf(partition);
  else if (answering.length > 0) yield* messagesOf(answering[store.peekCount++ % answering.length]);
}
