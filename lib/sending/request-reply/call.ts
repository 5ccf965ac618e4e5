import { AsyncResource } from 'node:async_hooks';
import { randomUUID } from 'node:crypto';
import { Property, type ReceivedMessage, type WireMessage } from '../../message/message.js';
import { isWholeAnswer, tagOf, type Reply, type ReturnAddress } from '../../message/reply.js';
import type { CallObserver } from '../observers.js';
import type { LargeReplies } from './large-replies.js';
import type { ReplySession } from './reply-session.js';
import type { Request } from './request.js';

// This placeholder is as long as the id of a reply session, so that the message does not grow when it gets its address.
const NO_SESSION_YET = '-'.repeat(36);

/** One request on its way, and the caller who waits for its replies. */
export class Call {
  readonly message: WireMessage;
  readonly sending = new AbortController();
  /** The broker has confirmed the request. */
  isSent = false;
  /** How many values of a stream the caller has got. */
  nextIndex = 0;
  /** Where to answer the server's latest stream check, which asks whether this call still reads its stream. */
  streamCheck?: ReturnAddress;
  /** It is set when the first large reply arrives. All later replies pass through it, to keep their order. */
  largeReplies?: LargeReplies;
  readonly timeout: NodeJS.Timeout;
  private readonly startedAt = performance.now();
  /** Replies arrive on a socket that all callers share, and must reach each in its own async context. */
  private readonly context = new AsyncResource('ServiceBusRequest');
  /** A request that is sent again after a lost connection may be answered in either session. */
  private readonly sessions: ReplySession[] = [];
  /** The server repeats it in each reply, which tells apart requests that have the same id. */
  private readonly tag?: string;
  private readonly hasOwnTimeToLive: boolean;

  constructor(
    readonly request: Request,
    message: WireMessage,
    replyQueue: string,
    private readonly onReply: (reply: Reply) => void,
    onTimeout: () => void,
    readonly observer: CallObserver,
  ) {
    const { timeoutMs, digest } = request;
    this.hasOwnTimeToLive = message.timeToLive !== undefined;
    this.tag = digest && `${digest} ${randomUUID()}`;
    const applicationProperties = {
      ...message.applicationProperties,
      [Property.timeout]: timeoutMs,
      [Property.deadline]: 0,
      [Property.streamTimeout]: timeoutMs,
      [Property.streamChecks]: NO_SESSION_YET,
      ...(this.tag !== undefined && { [Property.requestTag]: this.tag }),
    };
    this.message = {
      ...message,
      replyTo: replyQueue,
      replyToSessionId: NO_SESSION_YET,
      // A request in a session gets no time to live, because one expired message would expire its whole session.
      timeToLive: message.sessionId === undefined ? (message.timeToLive ?? timeoutMs) : undefined,
      applicationProperties,
    };
    this.timeout = setTimeout(onTimeout, timeoutMs);
  }

  /** Updates the queued message for an attempt to send it. `now` is undefined if the broker's time is unknown. */
  address(
    message: WireMessage,
    session: ReplySession,
    now: number | undefined,
    answersStreamChecks: boolean,
  ): void {
    const properties = (message.applicationProperties ??= {});
    const leftMs = Math.max(Math.round(this.request.timeoutMs - (performance.now() - this.startedAt)), 1);
    message.replyToSessionId = session.id;
    if (message.sessionId === undefined && !this.hasOwnTimeToLive) message.timeToLive = leftMs;
    properties[Property.timeout] = leftMs;
    if (now === undefined) delete properties[Property.deadline];
    else properties[Property.deadline] = now + leftMs;
    if (answersStreamChecks) properties[Property.streamChecks] = session.id;
    else delete properties[Property.streamChecks];
    if (this.sessions.includes(session)) return;
    this.sessions.push(session);
    session.addCall();
  }

  /**
   * Whether a reply with this call's id is meant for this call, and not for an earlier one with the same id. A whole
   * answer to an identical request is accepted too, since no other comes if duplicate detection has dropped this one.
   */
  accepts(reply: ReceivedMessage): boolean {
    const tag = tagOf(reply);
    if (tag === undefined || this.tag === undefined || tag === this.tag) return true;
    return this.nextIndex === 0 && isWholeAnswer(reply) && tag.startsWith(`${this.request.digest} `);
  }

  deliver(reply: Reply): void {
    this.context.runInAsyncScope(this.onReply, undefined, reply);
  }

  end(): void {
    clearTimeout(this.timeout);
    this.largeReplies?.end();
    this.observer.end();
    for (const session of this.sessions) session.removeCall();
  }
}
