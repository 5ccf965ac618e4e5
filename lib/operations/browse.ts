import Long from 'long';
import type { SourceAddress } from '../connection/entity.js';
import type { ReceivedMessage } from '../message/message.js';
import { peekAll } from '../processing/reprocessing/peek-all.js';
import type { OperationContext } from './operation.js';

/** The most messages that the service returns for one peek. */
const PAGE = 250;

interface Range {
  from?: Long;
  /** Reads at most this many messages. */
  limit?: number;
}

/** How much of an entity a reading has covered. */
export interface Coverage {
  read: number;
  /** The sequence number from which to go on. It is undefined once the end has been reached. */
  next?: string;
}

/**
 * Yields the messages in the range, in sequence order and without locking any. `coverage` is kept up to date, so it is
 * right whenever the reading ends.
 */
export async function* browse(
  context: OperationContext,
  address: SourceAddress,
  { from = Long.ZERO, limit = Infinity }: Range = {},
  coverage: Coverage = { read: 0 },
): AsyncIterable<ReceivedMessage> {
  const source = context.connection.openSource(address);
  coverage.next = from.toString();
  // One message more is peeked than is wanted, to learn whether there is one.
  for await (const page of peekAll(source, from, Math.min(limit + 1, PAGE), context.signal)) {
    // The pause is booked now, because the reader may stop within this page, and is waited for before the next.
    const paced = context.pace?.(page.length, context.signal);
    for (const message of page) {
      if (coverage.read === limit) return;
      coverage.read++;
      coverage.next = message.sequenceNumber!.add(1).toString();
      yield message;
    }
    context.onProgress?.({ step: 'read', done: coverage.read });
    await paced;
  }
  context.signal.throwIfAborted();
  coverage.next = undefined;
}
