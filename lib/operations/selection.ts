import type Long from 'long';
import { keyOf } from '../message/key.js';
import { Property, idToText, originalIdOf, type ReceivedMessage } from '../message/message.js';
import { normalizePattern } from '../message/pattern.js';
import { bodyTextOf } from './body.js';
import { causeOf, reasonOf } from './dead-letters/cause.js';

/** A message must fit one value of each list that is given. */
export interface Selection {
  /** The id of a cause, as `causeOf` gives it. */
  cause?: string[];
  reason?: string[];
  pattern?: string[];
  /** Part of the description, or of the last error that the transport recorded. */
  description?: string[];
  /** Part of the body's text. */
  body?: string[];
  sessionId?: string[];
  /** The message's own id, or the id of the message that it is a copy of. */
  messageId?: string[];
  sequenceNumber?: Long[];
  /** Bounds on the time at which the message was enqueued. `since` is inclusive, and `until` is not. */
  since?: Date;
  until?: Date;
  /** Selects at most this many, oldest first. */
  count?: number;
  /** Selects from the transfer dead-letter queue. */
  transfer?: boolean;
}

const NARROWING = [
  'cause',
  'reason',
  'pattern',
  'description',
  'body',
  'sessionId',
  'messageId',
  'sequenceNumber',
  'since',
  'until',
  'count',
] as const;

export function selectsAll(selection: Selection): boolean {
  return NARROWING.every((name) => selection[name] === undefined);
}

export function filterOf(selection: Selection): (message: ReceivedMessage) => boolean {
  const { cause, reason, pattern, description, body, sessionId, messageId, since, until } = selection;
  const keys = selection.sequenceNumber && new Set(selection.sequenceNumber.map(String));
  return (message) =>
    (!keys || keys.has(keyOf(message))) &&
    (!reason || reason.includes(reasonOf(message))) &&
    (!pattern || pattern.includes(normalizeSubject(message.subject ?? ''))) &&
    (!sessionId || sessionId.includes(message.sessionId ?? '')) &&
    (!messageId ||
      [idToText(message.messageId), originalIdOf(message)].some((id) => messageId.includes(id))) &&
    (!since || message.enqueuedTimeUtc! >= since) &&
    (!until || message.enqueuedTimeUtc! < until) &&
    (!description || descriptionsOf(message).some((text) => hasAny(text, description))) &&
    (!cause || cause.includes(causeOf(message).id)) &&
    (!body || hasAny(bodyTextOf(message), body));
}

function hasAny(text: string, parts: string[]): boolean {
  return parts.some((part) => text.includes(part));
}

/** If the broker dead-lettered the message at its delivery limit, only our property tells what the handler threw. */
function descriptionsOf({ deadLetterErrorDescription, applicationProperties }: ReceivedMessage): string[] {
  return [deadLetterErrorDescription, applicationProperties?.[Property.lastError]].map((cause) =>
    String(cause ?? ''),
  );
}

/** An object pattern may be written with any spacing and order of keys. */
export function normalizeSubject(text: string): string {
  try {
    return text.trimStart().startsWith('{') ? normalizePattern(JSON.parse(text)) : text;
  } catch {
    // Any text is a valid subject.
    return text;
  }
}
