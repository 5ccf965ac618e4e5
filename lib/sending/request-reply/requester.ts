import { detached } from '../../common/detached.js';
import { ClosedError, InvalidMessageError, RequestTimeoutError } from '../../common/errors.js';
import { ShortLivedMap } from '../../common/short-lived-map.js';
import { ignore } from '../../common/timers.js';
import type { Connection } from '../../connection/connection.js';
import type { OutageListener } from '../../connection/outage.js';
import type { LargeBodySettings } from '../../large-bodies/options.js';
import { LargeBodyReader } from '../../large-bodies/reader.js';
import { hasLargeBody } from '../../message/large-body.js';
import { idToText, type ReceivedMessage, type WireMessage } from '../../message/message.js';
import { isStreamCheck, readReply, replyIndexOf, returnAddressOf, type Reply } from '../../message/reply.js';
import type { Sender } from '../sender.js';
import { Call } from './call.js';
import { LargeReplies } from './large-replies.js';
import { ReplyReceiver, type ReplyQueue } from './reply-receiver.js';
import type { Request } from './request.js';
import { StreamAnswers } from './stream-answers.js';

const WATCH_EVERY_MS = 1_000;

export interface RequesterOwner extends OutageListener {
  /** Returns a promise while requests must wait for their entities to be created. */
  whenConnected(): Promise<unknown> | undefined;
}

const NO_OWNER: RequesterOwner = { whenConnected: () => undefined, onOutage: ignore, onRecovery: ignore };

/** Sends requests, and hands each reply to the call that waits for it. */
export class Requester {
  readonly replies: ReplyReceiver;
  private readonly streamAnswers: StreamAnswers;
  private readonly largeBodies: LargeBodyReader;
  private readonly calls = new ShortLivedMap<string, Call>();
  /** A reply has shown that our estimate of the broker's time is not behind, so a request may state a deadline. */
  private trustsClock = false;
  private silenceWatch?: NodeJS.Timeout;
  private closed = false;

  constructor(
    private readonly connection: Connection,
    private readonly sender: Sender,
    private readonly replyQueue: ReplyQueue,
    private readonly owner = NO_OWNER,
    largeBodySettings: LargeBodySettings = {},
  ) {
    this.largeBodies = new LargeBodyReader(largeBodySettings);
    this.streamAnswers = new StreamAnswers(replyQueue);
    this.replies = new ReplyReceiver(connection, replyQueue, owner, (message) => this.route(message));
  }

  /** A failure on our side also reaches `onReply`, as an error reply. Returns the function that ends the wait. */
  request(request: Request, onReply: (reply: Reply) => void, onSent?: () => void): () => void {
    const call = this.createCall(request, onReply);
    this.calls.set(call.message.messageId, call);
    this.silenceWatch ??= detached(() => setInterval(() => this.watchForSilence(), WATCH_EVERY_MS).unref());
    const beforeTransfer = (message: WireMessage): Promise<unknown> | undefined =>
      this.address(call, message);
    this.sender.enqueue(call.message, { abortSignal: call.sending.signal }, { beforeTransfer }).then(
      () => {
        call.isSent = true;
        if (this.isWaiting(call)) onSent?.();
      },
      (error) => this.fail(call, error),
    );
    return () => this.withdraw(call);
  }

  async close(): Promise<void> {
    this.closed = true;
    clearInterval(this.silenceWatch);
    for (const call of this.calls.values()) {
      this.fail(call, new ClosedError('The client was closed before the reply came.'));
    }
    await this.replies.close();
    await this.streamAnswers.close();
  }

  private createCall(request: Request, onReply: (reply: Reply) => void): Call {
    const observer = this.sender.startCall({ operation: 'request' });
    try {
      if (this.closed) throw new ClosedError('The client is closed.');
      const message = observer.stamp(request.nextMessage());
      if (this.calls.has(message.messageId)) {
        const id = JSON.stringify(message.messageId);
        throw new InvalidMessageError(`A request with the messageId ${id} is already waiting.`);
      }
      const onTimeout = (): void => this.timeOut(call);
      const call = new Call(request, message, this.replyQueue.name, onReply, onTimeout, observer);
      return call;
    } catch (error) {
      observer.fail(error);
      observer.end();
      throw error;
    }
  }

  /** The reply session is chosen only as the request leaves, since it may have been lost while the request waited. */
  private address(call: Call, message: WireMessage): Promise<unknown> | undefined {
    const waiting = call.request.whenContractChecked?.() ?? this.owner.whenConnected();
    if (waiting) return waiting;
    const { session } = this.replies;
    const { areAllowed } = this.streamAnswers;
    if (!session || areAllowed === undefined) {
      return Promise.all([
        session ?? this.replies.tryToOpen(),
        areAllowed ?? this.streamAnswers.tryToCheckSendRight(),
      ]);
    }
    call.address(message, session, this.trustsClock ? this.connection.clock.now() : undefined, areAllowed);
    return undefined;
  }

  private route(message: ReceivedMessage): void {
    this.trustsClock = true;
    const call = this.callFor(message);
    if (isStreamCheck(message)) return this.answerStreamCheck(message, call);
    if (!call) return;
    if (!call.largeReplies && !hasLargeBody(message)) return this.read(call, message);
    call.largeReplies ??= new LargeReplies(
      this.largeBodies,
      // The replies before this one may have changed what the call accepts.
      (restored) => call.accepts(restored) && this.read(call, restored),
      (error) => this.fail(call, error),
    );
    call.largeReplies.add(message);
  }

  private read(call: Call, message: ReceivedMessage): void {
    let reply: Reply;
    try {
      reply = readReply(message);
    } catch (error) {
      reply = { kind: 'error', error };
    }
    // A request that runs again repeats its values. The caller skips them, but must still learn how the stream ends.
    const repeated = (replyIndexOf(message) ?? Infinity) < call.nextIndex;
    if (!repeated || reply.kind !== 'value') this.deliver(call, reply);
    else if (!reply.more) this.deliver(call, { kind: 'empty' });
  }

  private callFor(message: ReceivedMessage): Call | undefined {
    const call = this.calls.get(idToText(message.correlationId));
    return call?.accepts(message) ? call : undefined;
  }

  private answerStreamCheck(message: ReceivedMessage, call: Call | undefined): void {
    const check = returnAddressOf(message);
    if (!check) return;
    if (call) call.streamCheck = check;
    this.streamAnswers.answer(check, call !== undefined);
  }

  private deliver(call: Call, reply: Reply): void {
    if (reply.kind === 'value' && reply.more) {
      call.nextIndex++;
      call.timeout.refresh();
    } else {
      if (reply.kind === 'error') call.observer.fail(reply.error);
      this.forget(call);
    }
    call.deliver(reply);
  }

  private timeOut(call: Call): void {
    // The server may have dropped it over a wrong deadline, so requests state none until a reply has corrected our clock.
    if (call.isSent && call.nextIndex === 0) this.trustsClock = false;
    const { entityPath } = this.sender;
    const cause = call.largeReplies?.outage;
    this.fail(
      call,
      new RequestTimeoutError(entityPath, call.message.subject, call.request.timeoutMs, cause && { cause }),
    );
  }

  private fail(call: Call, error: unknown): void {
    if (!this.isWaiting(call)) return;
    call.observer.fail(error);
    this.withdraw(call);
    call.deliver({ kind: 'error', error });
  }

  /** Ends a call that the server has not ended. */
  private withdraw(call: Call): void {
    if (!this.isWaiting(call)) return;
    this.forget(call);
    if (call.streamCheck) this.streamAnswers.answer(call.streamCheck, false);
  }

  private forget(call: Call): void {
    this.calls.delete(call.message.messageId);
    call.end();
    // Even an answered request may be waiting to be sent again, if its confirmation was lost.
    if (!call.isSent) call.sending.abort();
  }

  private isWaiting(call: Call): boolean {
    return this.calls.get(call.message.messageId) === call;
  }

  private watchForSilence(): void {
    if (this.calls.size > 0) return this.replies.watchForSilence();
    clearInterval(this.silenceWatch);
    this.silenceWatch = undefined;
  }
}
