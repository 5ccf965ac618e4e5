import { pathOf, type SourceAddress } from '../connection/entity.js';
import { idToText, type ReceivedMessage } from '../message/message.js';
import { bodyTextOf } from './body.js';
import { browse, type Coverage } from './browse.js';
import { deadLettersOf } from './dead-letters/find.js';
import { explainEntityError } from './entities.js';
import type { Entity, Listing } from './list-all.js';
import { addressOf } from './notation.js';
import type { OperationContext } from './operation.js';

/** A queue or subscription, or one of its dead-letter queues, and how much of it has been searched. */
export interface Place extends Coverage {
  address: SourceAddress;
  path: string;
  /** How many messages the broker counted here before the search, if that is known. */
  total?: number;
  error?: string;
}

export interface Match {
  place: Place;
  message: ReceivedMessage;
  /** Which part of the message has the text, and the words around it. */
  field: string;
  excerpt: string;
}

export interface SearchOptions {
  /** The search ends after this many matches. */
  count: number;
  /** It reads at most this many messages from each place. */
  limit: number;
  onMatch(match: Match): void;
}

const AROUND = 60;

/** The places that hold messages, or may. Dead letters come first, because a missing message is most often there. */
export function placesIn({ entities, wasThrottled }: Listing): Place[] {
  const places: Place[] = [];
  const add = (entity: Entity, address: SourceAddress, count = 0): void => {
    const isExact = !wasThrottled && !entity.error && !entity.atLeast?.length;
    if (isExact && count === 0) return;
    places.push({ address, path: pathOf(address), total: isExact ? count : undefined, read: 0, next: '0' });
  };
  for (const entity of entities) {
    const address = addressOf(entity.path);
    if (entity.kind !== 'topic') add(entity, deadLettersOf(address), entity.deadLetters);
    if (entity.transferDeadLetters) add(entity, deadLettersOf(address, true), entity.transferDeadLetters);
  }
  for (const entity of entities)
    add(entity, addressOf(entity.path), (entity.active ?? 0) + (entity.scheduled ?? 0));
  return places;
}

/** Looks for the text in any letter case, and records in each place how far it came. A place that fails is skipped. */
export async function search(
  context: OperationContext,
  places: Place[],
  text: string,
  options: SearchOptions,
): Promise<void> {
  const sought = new RegExp(text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&'), 'iu');
  let matches = 0;
  for (const place of places) {
    try {
      for await (const message of browse(context, place.address, { limit: options.limit }, place)) {
        const found = fieldsOf(message).find(([, value]) => sought.test(value));
        if (!found) continue;
        const [field, value] = found;
        options.onMatch({
          place,
          message,
          field,
          excerpt: excerptOf(value, value.search(sought), text.length),
        });
        if (++matches === options.count) return;
      }
    } catch (error) {
      context.signal.throwIfAborted();
      place.error = explainEntityError(error as Error);
    }
  }
}

function fieldsOf(message: ReceivedMessage): string[][] {
  return [
    ['message id', idToText(message.messageId)],
    ['session id', message.sessionId ?? ''],
    ['correlation id', idToText(message.correlationId)],
    ['pattern', message.subject ?? ''],
    ['body', bodyTextOf(message)],
    ...Object.entries(message.applicationProperties ?? {}).map(([name, value]) => [name, idToText(value)]),
  ];
}

function excerptOf(value: string, at: number, length: number): string {
  const [start, end] = [Math.max(0, at - AROUND / 2), at + length + AROUND];
  return `${start > 0 ? '…' : ''}${value.slice(start, end)}${end < value.length ? '…' : ''}`;
}
