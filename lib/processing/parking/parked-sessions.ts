import Long from 'long';
import type { Source } from '../../connection/links.js';
import { keyOf } from '../../message/key.js';
import { Property, originalIdOf, type ReceivedMessage } from '../../message/message.js';
import { peekAll, type Peekable } from '../reprocessing/peek-all.js';
import { INTERRUPTED, causeOf, isParked } from './marker.js';

const PAGE = 100;

/** A parked session, and the message at which it has stopped. */
export interface ParkedSession {
  sessionId: string;
  sequenceNumber: string;
  messageId: string;
  /** The message's subject. */
  pattern?: string;
  /** The reason and the description are those that a dead letter would have had. */
  reason: string;
  description: string;
  parkedAt?: Date;
  /** How many messages of the session wait behind this one. */
  waiting: number;
}

/** The messages of each session must come in their order. */
export async function parkedSessionsAmong(
  messages: AsyncIterable<ReceivedMessage>,
  now: number,
): Promise<ParkedSession[]> {
  const sessions = new Map<string | undefined, ParkedSession>();
  for await (const message of messages) {
    const session = sessions.get(message.sessionId);
    if (!session && isParked(message)) sessions.set(message.sessionId, describe(message, now));
    else if (session && (message.state === 'active' || isParked(message))) session.waiting++;
  }
  return [...sessions.values()];
}

/**
 * The parked messages of one session, in order. Messages are parked in the order in which they are received, so
 * none lies behind an active one.
 */
export async function* parkedIn(session: Peekable): AsyncIterable<ReceivedMessage> {
  for await (const message of peekSession(session)) {
    if (message.state === 'active') return;
    if (isParked(message)) yield message;
  }
}

export async function firstParkedIn(session: Peekable): Promise<ReceivedMessage | undefined> {
  for await (const message of parkedIn(session)) return message;
  return undefined;
}

/** Peeks through a session. The first page is a single message, which nearly always tells whether it is parked. */
export async function* peekSession(session: Peekable): AsyncIterable<ReceivedMessage> {
  let page = await session.peek(Long.ZERO, 1);
  for (; page.length > 0; page = await session.peek(page.at(-1)!.sequenceNumber!.add(1), PAGE)) yield* page;
}

/** Peeks through a queue or subscription, and locks nothing. It throws when it is stopped, since the rest is unknown. */
export async function* peekEntity(
  source: Source,
  stopped: AbortSignal,
  from = Long.ZERO,
  untilTime?: number,
): AsyncIterable<ReceivedMessage> {
  for await (const page of peekAll(source, from, PAGE, stopped, untilTime)) yield* page;
  stopped.throwIfAborted();
}

function describe(message: ReceivedMessage, now: number): ParkedSession {
  const parkedAt = message.applicationProperties?.[Property.parkedAt];
  return {
    sessionId: message.sessionId ?? '',
    sequenceNumber: keyOf(message),
    messageId: originalIdOf(message),
    pattern: message.subject,
    ...(causeOf(message, now) ?? INTERRUPTED),
    parkedAt: typeof parkedAt === 'string' ? new Date(parkedAt) : undefined,
    waiting: 0,
  };
}
