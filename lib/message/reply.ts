import { JSON_TYPE } from './content-type.js';
import { decodeBody } from './decode.js';
import { stringifyJson } from './exact-json.js';
import { MAX_ID_LENGTH, MAX_TIME_TO_LIVE_MS } from './limits.js';
import { Property, idToText } from './message.js';
import type { MessageOptions, OutgoingMessage, ReceivedMessage } from './message.js';

// One expired message expires its whole session, so a reply must outlast any wait for it.
const MIN_REPLY_LIFE_MS = 3_600_000;

/** The subject of the message by which a server asks whether a caller still reads a stream. */
const STREAM_CHECK = 'nest-stream-check';

/** Where the replies to a request go, and for how long they are wanted. */
export interface ReturnAddress {
  queue: string;
  /** It is undefined for a caller that follows the convention of JMS. */
  sessionId: string | undefined;
  correlationId: string;
  /** The timeout counts from the request's enqueue time. */
  timeoutMs?: number;
  /** When the caller stops waiting, in milliseconds since the epoch. */
  deadline?: number;
  /** How long the caller waits between the values of a stream. It is set only if the caller answers stream checks. */
  streamTimeoutMs?: number;
  /** It tells apart requests that have the same id, so each reply repeats it. */
  tag?: string;
}

export type Reply =
  | { kind: 'value'; value: unknown; more: boolean; options?: MessageOptions }
  | { kind: 'error'; error: unknown }
  | { kind: 'empty' };

export function returnAddressOf(message: ReceivedMessage): ReturnAddress | undefined {
  const { replyTo, replyToSessionId, correlationId, messageId, applicationProperties = {} } = message;
  if (!replyTo) return undefined;
  const positive = (name: string): number | undefined => {
    const value = Number(applicationProperties[name]);
    return value > 0 ? value : undefined;
  };
  return {
    queue: replyTo,
    sessionId: replyToSessionId || undefined,
    // JMS callers wait for their own correlation id if they have set one, and else for their message's id.
    correlationId: (!replyToSessionId && idToText(correlationId)) || idToText(messageId),
    timeoutMs: positive(Property.timeout),
    deadline: positive(Property.deadline),
    // The session must match, because a service may have copied these properties from a request that it received.
    streamTimeoutMs:
      applicationProperties[Property.streamChecks] === replyToSessionId
        ? positive(Property.streamTimeout)
        : undefined,
    tag: tagOf(message),
  };
}

export function tagOf({ applicationProperties }: ReceivedMessage): string | undefined {
  const tag = applicationProperties?.[Property.requestTag];
  return typeof tag === 'string' ? tag : undefined;
}

export function isReply(message: ReceivedMessage): boolean {
  return message.applicationProperties?.[Property.replyIndex] !== undefined;
}

export function isStreamCheck(message: ReceivedMessage): boolean {
  return message.subject === STREAM_CHECK;
}

export function writeReply(address: ReturnAddress, index: number, reply: Reply): OutgoingMessage {
  const { sessionId, correlationId, timeoutMs = 0, tag } = address;
  const options = reply.kind === 'value' ? reply.options : undefined;
  const life = Math.max(MIN_REPLY_LIFE_MS, Math.ceil(2 * timeoutMs));
  return {
    body: reply.kind === 'value' ? reply.value : reply.kind === 'error' ? errorBodyOf(reply.error) : null,
    contentType: reply.kind === 'error' ? JSON_TYPE : options?.contentType,
    sessionId,
    // Without a session, only a partition key keeps the values of a stream in order.
    partitionKey: sessionId ? undefined : correlationId.slice(0, MAX_ID_LENGTH) || undefined,
    correlationId,
    timeToLive: Math.min(life, MAX_TIME_TO_LIVE_MS),
    applicationProperties: {
      ...options?.applicationProperties,
      [Property.replyIndex]: index,
      [Property.replyMore]: (reply.kind === 'value' && reply.more) || undefined,
      [Property.replyError]: reply.kind === 'error' || undefined,
      [Property.replyEmpty]: reply.kind === 'empty' || undefined,
      [Property.requestTag]: tag,
    },
  };
}

/** Skips the check for lost data. An error often has another as its cause, and the caller should still get the rest. */
function errorBodyOf(error: unknown): unknown {
  try {
    return Buffer.from(stringifyJson(error));
  } catch {
    // The value is passed on, so that encoding the message refuses it with a clear error.
    return error;
  }
}

/** A check has the index -1, so a caller that knows nothing of stream checks ignores it as a repeated value. */
export function writeStreamCheck(address: ReturnAddress): OutgoingMessage {
  return { ...writeReply(address, -1, { kind: 'value', value: null, more: true }), subject: STREAM_CHECK };
}

export function replyIndexOf(message: ReceivedMessage): number | undefined {
  const index = message.applicationProperties?.[Property.replyIndex];
  return index === undefined || index === null ? undefined : Number(index);
}

/** Whether it is the first reply to its request, and the last. */
export function isWholeAnswer(message: ReceivedMessage): boolean {
  return !replyIndexOf(message) && !isSet(message, Property.replyMore);
}

export function readReply(message: ReceivedMessage): Reply {
  if (isSet(message, Property.replyEmpty)) return { kind: 'empty' };
  const body = decodeBody(message);
  if (isSet(message, Property.replyError)) return { kind: 'error', error: body };
  return { kind: 'value', value: body, more: isSet(message, Property.replyMore) };
}

/** Some languages can only write text properties. */
function isSet(message: ReceivedMessage, name: string): boolean {
  return /^(true|1)$/i.test(String(message.applicationProperties?.[name]));
}
