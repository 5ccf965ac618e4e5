import type { SourceAddress } from '../../connection/entity.js';
import type { Source } from '../../connection/links.js';
import { keyOf } from '../../message/key.js';
import type { ReceivedMessage } from '../../message/message.js';
import { browse } from '../browse.js';
import { ruleOutTopic } from '../management.js';
import type { OperationContext } from '../operation.js';
import { filterOf, type Selection } from '../selection.js';

/** The dead letters that a selection has matched. Later steps take only these, whatever has arrived since. */
export interface Found {
  /** The dead-letter queue. */
  address: SourceAddress;
  source: Source;
  /** The sequence numbers of the matching dead letters. */
  keys: Set<string>;
  /** How many dead letters were read. */
  read: number;
  /** How many other dead letters lie ahead of the last match. Reaching that match means locking them. */
  ahead: number;
  /** Sequence numbers that were asked for, and that no matching dead letter has. */
  notFound: string[];
  /** No dead letter was found, and the entity could not be told from a topic. */
  mayBeTopic: boolean;
}

export function deadLettersOf(address: SourceAddress, transfer = false): SourceAddress {
  return { ...address, subQueue: transfer ? 'transferDeadLetter' : 'deadLetter' };
}

/** Finds the dead letters that match, without locking any. It stops reading as soon as it has them all. */
export async function findDeadLetters(
  context: OperationContext,
  address: SourceAddress,
  selection: Selection,
  onMatch?: (message: ReceivedMessage) => void,
): Promise<Found> {
  const { sequenceNumber, count, transfer } = selection;
  const queue = deadLettersOf(address, transfer);
  const source = context.connection.openSource(queue);
  const found: Found = {
    address: queue,
    source,
    keys: new Set(),
    read: 0,
    ahead: 0,
    notFound: [],
    mayBeTopic: false,
  };
  const matches = filterOf(selection);
  const sought = new Set(sequenceNumber?.map(String));
  for await (const message of browse(context, queue)) {
    found.read++;
    if (!matches(message)) continue;
    found.keys.add(keyOf(message));
    found.ahead = found.read - found.keys.size;
    sought.delete(keyOf(message));
    onMatch?.(message);
    if (found.keys.size === count || (sequenceNumber && sought.size === 0)) return found;
  }
  found.notFound = [...sought];
  // A topic does have transfer dead letters of its own: those of its subscribers' transactions.
  if (found.read === 0 && !transfer)
    found.mayBeTopic = !(await ruleOutTopic(context, address, 'dead letters'));
  return found;
}
