import { decodeBody } from './decode.js';
import { Property, idToText } from './message.js';
import type { MessageOptions, OutgoingMessage, ReceivedMessage } from './message.js';

// One expired message expires its whole session, so a reply must outlast any wait for it.
const MIN_REPLY_LIFE_MS = 3_600_000;
const MAX_TIME_TO_LIVE_MS = 2 ** 32 - 1;

/** Where the replies to a request go. */
export interface ReturnAddress {
  queue: string;
  sessionId: string;
  correlationId: string;
  /** Counted from the request's enqueue time. */
  timeoutMs: number | undefined;
}

export type Reply =
  | { kind: 'value'; value: unknown; more: boolean; options?: MessageOptions }
  | { kind: 'error'; error: unknown }
  | { kind: 'empty' };

export function returnAddressOf(message: ReceivedMessage): ReturnAddress | undefined {
  if (!message.replyTo || !message.replyToSessionId) return undefined;
  const timeoutMs = Number(message.applicationProperties?.[Property.timeout]);
  return {
    queue: message.replyTo,
    sessionId: message.replyToSessionId,
    correlationId: idToText(message.messageId),
    timeoutMs: timeoutMs > 0 ? timeoutMs : undefined,
  };
}

export function isReply(message: ReceivedMessage): boolean {
  return message.applicationProperties?.[Property.replyIndex] !== undefined;
}

export function writeReply(address: ReturnAddress, index: number, reply: Reply): OutgoingMessage {
  const options = reply.kind === 'value' ? reply.options : undefined;
  const life = Math.max(MIN_REPLY_LIFE_MS, Math.ceil(2 * (address.timeoutMs ?? 0)));
  return {
    body: reply.kind === 'value' ? reply.value : reply.kind === 'error' ? reply.error : null,
    contentType: options?.contentType,
    sessionId: address.sessionId,
    correlationId: address.correlationId,
    timeToLive: Math.min(life, MAX_TIME_TO_LIVE_MS),
    applicationProperties: {
      ...options?.applicationProperties,
      [Property.replyIndex]: index,
      [Property.replyMore]: (reply.kind === 'value' && reply.more) || undefined,
      [Property.replyError]: reply.kind === 'error' || undefined,
      [Property.replyEmpty]: reply.kind === 'empty' || undefined,
    },
  };
}

export function replyIndexOf(message: ReceivedMessage): number | undefined {
  const index = message.applicationProperties?.[Property.replyIndex];
  return index === undefined || index === null ? undefined : Number(index);
}

export function readReply(message: ReceivedMessage): Reply {
  // Some languages can only write text properties.
  const isSet = (name: string): boolean => /^(true|1)$/i.test(String(message.applicationProperties?.[name]));
  if (isSet(Property.replyEmpty)) return { kind: 'empty' };
  const body = decodeBody(message);
  if (isSet(Property.replyError)) return { kind: 'error', error: body };
  return { kind: 'value', value: body, more: isSet(Property.replyMore) };
}
