import { detached } from '../../common/detached.js';
import { describeError } from '../../common/error-text.js';
import {
  BodyStoreError,
  CallerLeftError,
  InvalidMessageError,
  MessageTooLargeError,
  TransportError,
} from '../../common/errors.js';
import { ignore } from '../../common/timers.js';
import { entityName } from '../../connection/entity.js';
import type { ReceivedMessage } from '../../message/message.js';
import { returnAddressOf, type ReturnAddress } from '../../message/reply.js';
import type { Delivery } from '../../processing/delivery.js';
import { SUCCEEDED, type Failure, type HandlerResult } from '../../processing/handler-result.js';
import { ReplyStream } from '../../sending/request-reply/reply-stream.js';
import { asRecord } from '../client/record.js';
import type { EndpointConfig } from '../server/server-options.js';
import type { Binding } from './bindings.js';
import { INTERNAL_ERROR, rejection, toErrorReply } from './failure.js';
import type { CallMiddleware, CallResult, HandlerCall, IncomingMiddleware, NextCall } from './middleware.js';
import type { ReplyServices } from './reply-services.js';

/** How long a reply waits out an outage when its request states no timeout. */
const DEFAULT_PATIENCE_MS = 60_000;
const MAX_REMEMBERED_NAMES = 1_000;

/** Sends the caller of a request what its handler gives, or an error. */
export class Responder implements IncomingMiddleware {
  private readonly approved = new Set<string>();

  constructor(
    private readonly services: ReplyServices,
    private readonly settings: Pick<EndpointConfig, 'allowedReplyQueues' | 'uncheckedStreamMs'>,
  ) {}

  aroundPattern([{ isEventHandler }]: readonly Binding[]): CallMiddleware | undefined {
    if (isEventHandler) return undefined;
    return (call, next) => {
      const address = this.addressOf(call.delivery.message);
      return address ? this.respond(call, address, next) : next(call);
    };
  }

  /** Other frameworks put `replyTo` on events too, so without a reply session it counts only if it names a reply queue. */
  addressOf(message: ReceivedMessage): ReturnAddress | undefined {
    const address = returnAddressOf(message);
    return address && (address.sessionId !== undefined || this.isAllowed(address.queue))
      ? address
      : undefined;
  }

  /** The result for a message that is a request and must not run. */
  async objectionToRequest(delivery: Delivery): Promise<HandlerResult | undefined> {
    const address = this.addressOf(delivery.message);
    return address && this.objectionTo(delivery, address);
  }

  /** Tells the caller of an error that no handler was involved in. */
  async decline(
    delivery: Delivery,
    address: ReturnAddress,
    errorReply: unknown,
    result: HandlerResult,
  ): Promise<HandlerResult> {
    const objection = await this.objectionTo(delivery, address);
    if (objection) return objection;
    const stream = this.openStream(delivery, address);
    return this.confirm(delivery, stream, stream.fail(errorReply), result);
  }

  /** The caller of a request whose body could not be read is told, unless the request will run again. */
  async declineUndecodable(delivery: Delivery, failure: Failure): Promise<HandlerResult> {
    const address = this.addressOf(delivery.message);
    if (!address) return failure;
    if (failure.kind === 'failed') return this.retryInTime(delivery, address, failure);
    const message = `The request could not be decoded (${describeError(failure.error).name}).`;
    return this.decline(delivery, address, { status: 'error', message }, failure);
  }

  private async respond(call: HandlerCall, address: ReturnAddress, next: NextCall): Promise<HandlerResult> {
    const { delivery } = call;
    const objection = await this.objectionTo(delivery, address);
    if (objection) return objection;

    const stream = this.openStream(delivery, address);
    const reply = (value: unknown): void => {
      const { data, options } = asRecord(value);
      stream.next(data, options);
    };
    const replyEarlyError = (error: unknown): void => void stream.fail(toErrorReply(error)).catch(ignore);
    let stopWatching: (() => void) | undefined;
    const onStream = (): void => {
      const { uncheckedStreamMs } = this.settings;
      stopWatching ??= this.services.streamChecks.watch(address, uncheckedStreamMs, (reason) =>
        delivery.abort(reason),
      );
    };
    const result = await next({ ...call, request: { address, reply, replyEarlyError, onStream } });
    stopWatching?.();

    if (!('error' in result))
      return result.isAnswered ? SUCCEEDED : this.confirm(delivery, stream, stream.end(), SUCCEEDED);
    if (result.kind === 'failed' || delivery.interruption) {
      await stream.suspend();
      return this.retryInTime(delivery, address, result);
    }
    if (result.error instanceof CallerLeftError) {
      void stream.suspend();
      return { kind: 'discarded', error: result.error, ending: 'caller-left' };
    }
    const { substitutes = [], errorReply = INTERNAL_ERROR } = result;
    substitutes.forEach(reply);
    return this.confirm(
      delivery,
      stream,
      substitutes.length > 0 ? stream.end() : stream.fail(errorReply),
      result,
    );
  }

  /** A request is retried only if its caller will still be waiting after the delay. */
  private retryInTime({ message }: Delivery, { timeoutMs }: ReturnAddress, result: Failure): HandlerResult {
    const { error } = result;
    const delayMs = result.kind === 'failed' ? result.delayMs : 0;
    const leftMs = (timeoutMs ?? Infinity) - this.services.clock.ageOf(message);
    if ((delayMs ?? 0) >= leftMs) return { kind: 'discarded', error };
    return { kind: 'failed', error, delayMs, request: { hasDeadline: timeoutMs !== undefined } };
  }

  /** The result for a request that must not run, because its reply could not be sent or would come too late. */
  private async objectionTo(
    { message }: Delivery,
    address: ReturnAddress,
  ): Promise<HandlerResult | undefined> {
    const { queue, timeoutMs = Infinity, deadline = Infinity } = address;
    if (!this.isAllowed(queue)) {
      const problem = `The reply queue ${JSON.stringify(queue)} is not among allowedReplyQueues.`;
      return rejection(new TransportError(problem), 'ReplyQueueNotAllowed');
    }
    const { clock } = this.services;
    // A request that was held up on its way to the broker has used part of its timeout before it was enqueued.
    // That counts only if our own clock agrees that the deadline has passed, since a test may have moved the broker's.
    const limitMs =
      Date.now() > deadline ? Math.min(timeoutMs, deadline - Number(message.enqueuedTimeUtc)) : timeoutMs;
    if (clock.ageOf(message) <= limitMs) return undefined;
    const ageMs = await clock.confirmedAgeOf(message, limitMs);
    if (ageMs <= limitMs) return undefined;
    const error = new TransportError(`Not run: its caller stopped waiting ${ageMs - limitMs} ms ago.`);
    return { kind: 'discarded', error, ending: 'caller-left' };
  }

  private isAllowed(queue: string): boolean {
    if (this.approved.has(queue)) return true;
    const name = queue.toLowerCase();
    const allowed =
      entityName.safeParse(queue).success &&
      !this.services.ownPaths.includes(name) &&
      this.settings.allowedReplyQueues.some((rule) =>
        typeof rule === 'string' ? rule.toLowerCase() === name : queue.search(rule) >= 0,
      );
    if (allowed && this.approved.size < MAX_REMEMBERED_NAMES) this.approved.add(queue);
    return allowed;
  }

  private openStream(delivery: Delivery, address: ReturnAddress): ReplyStream {
    const { timeoutMs = DEFAULT_PATIENCE_MS, streamTimeoutMs = timeoutMs } = address;
    const { senders, clock } = this.services;
    return new ReplyStream(senders, address, {
      callerWaits: (quietForMs) =>
        !delivery.interruption &&
        (quietForMs === undefined ? clock.ageOf(delivery.message) < timeoutMs : quietForMs < streamTimeoutMs),
      onBroken: (error) => delivery.abort(error),
    });
  }

  /** Waits for the replies to go out. If they cannot, the request is dead-lettered, since running it again would repeat its effects. */
  private async confirm(
    delivery: Delivery,
    stream: ReplyStream,
    sending: Promise<void>,
    result: HandlerResult,
  ): Promise<CallResult> {
    // Freeing the handler's slot starts the next message, which must not inherit the async context of this one.
    detached(() => delivery.releaseSlot());
    try {
      await sending;
      return result;
    } catch (error) {
      if (isFaultOfReply(error) || error instanceof BodyStoreError)
        await stream.failInstead(INTERNAL_ERROR).catch(ignore);
      const otherErrors = 'error' in result ? [result.error] : [];
      return { kind: 'rejected', error, reason: 'ReplyUndeliverable', otherErrors };
    }
  }
}

/** Whether an error reply may still get through. An error that is not one of ours comes from the app's outgoing hook. */
function isFaultOfReply(error: unknown): boolean {
  return (
    error instanceof MessageTooLargeError ||
    error instanceof InvalidMessageError ||
    !(error instanceof TransportError)
  );
}
