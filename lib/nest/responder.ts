import type { BrokerClock } from '../connection/broker-clock.js';
import { entityName } from '../connection/entity.js';
import { MessageTooLargeError } from '../connection/errors.js';
import { ignore } from '../connection/timing.js';
import { InvalidMessageError, TransportError } from '../message/errors.js';
import type { ReturnAddress } from '../message/reply.js';
import type { Delivery } from '../processing/delivery.js';
import { SUCCEEDED } from '../processing/verdict.js';
import type { Verdict } from '../processing/verdict.js';
import type { ReplySenders } from '../sending/reply-senders.js';
import { ReplyStream } from '../sending/reply-stream.js';
import { HandlerFailure, INTERNAL_ERROR, toErrorReply } from './handler-failure.js';
import type { HandlerCall } from './handler-hook.js';
import { asRecord } from './record.js';

/** How long a reply waits out an outage when its request states no timeout. */
const DEFAULT_PATIENCE_MS = 60_000;
const MAX_REMEMBERED_NAMES = 1_000;

/** With a verdict, its replies have gone another way, or must not go. */
type Answer = (call: Pick<HandlerCall, 'reply' | 'replyEarlyError'>) => Promise<Verdict | undefined>;

/** Answers the requests of one endpoint. */
export class Responder {
  private readonly approved = new Set<string>();

  constructor(
    private readonly senders: ReplySenders,
    private readonly clock: BrokerClock,
    private readonly allowedQueues: (string | RegExp)[],
    /** In lower case. A reply sent to one of them would come back as a command. */
    private readonly ownPaths: string[],
  ) {}

  /** Runs `answer` unless the request must not run, and sends what it gives. */
  async respond(delivery: Delivery, address: ReturnAddress, answer: Answer): Promise<Verdict> {
    const objection = this.objectionTo(delivery, address);
    if (objection) return objection;

    const stream = this.openStream(delivery, address);
    const reply = (value: unknown): void => {
      const { data, options } = asRecord(value);
      stream.next(data, options);
    };
    let verdict: Verdict | undefined;
    try {
      verdict = await answer({
        reply,
        replyEarlyError: (error) => void stream.fail(toErrorReply(error)).catch(ignore),
      });
    } catch (error) {
      return this.respondToFailure(delivery, address, stream, error, reply);
    }
    if (verdict?.kind === 'refused') await stream.fail(INTERNAL_ERROR).catch(ignore);
    return verdict ?? this.confirm(delivery, stream, stream.end(), SUCCEEDED);
  }

  /** Tells the caller of an error that no handler was involved in. */
  async decline(
    delivery: Delivery,
    address: ReturnAddress,
    errorReply: unknown,
    verdict: Verdict,
  ): Promise<Verdict> {
    const objection = this.objectionTo(delivery, address);
    if (objection) return objection;
    const stream = this.openStream(delivery, address);
    return this.confirm(delivery, stream, stream.fail(errorReply), verdict);
  }

  private objectionTo({ message }: Delivery, { queue, timeoutMs }: ReturnAddress): Verdict | undefined {
    if (!this.isAllowed(queue)) {
      const error = new TransportError(
        `The reply queue ${JSON.stringify(queue)} is not among allowedReplyQueues.`,
      );
      return { kind: 'refused', error, reason: 'ReplyQueueNotAllowed', description: error.message };
    }
    const ageMs = this.clock.ageOf(message);
    if (timeoutMs === undefined || ageMs <= timeoutMs) return undefined;
    const error = new TransportError(
      `Not run: the request is ${ageMs} ms old, and its caller waited ${timeoutMs} ms.`,
    );
    return { kind: 'dropped', error };
  }

  private isAllowed(queue: string): boolean {
    if (this.approved.has(queue)) return true;
    const name = queue.toLowerCase();
    const allowed =
      entityName.safeParse(queue).success &&
      !this.ownPaths.includes(name) &&
      this.allowedQueues.some((rule) =>
        typeof rule === 'string' ? rule.toLowerCase() === name : queue.search(rule) >= 0,
      );
    if (allowed && this.approved.size < MAX_REMEMBERED_NAMES) this.approved.add(queue);
    return allowed;
  }

  private openStream(delivery: Delivery, address: ReturnAddress): ReplyStream {
    const callerWaits = (): boolean =>
      !delivery.interruption &&
      this.clock.ageOf(delivery.message) < (address.timeoutMs ?? DEFAULT_PATIENCE_MS);
    return new ReplyStream(this.senders, address, callerWaits);
  }

  private async respondToFailure(
    delivery: Delivery,
    address: ReturnAddress,
    stream: ReplyStream,
    thrown: unknown,
    reply: (value: unknown) => void,
  ): Promise<Verdict> {
    const failure = thrown instanceof HandlerFailure ? thrown : undefined;
    const error = failure ? failure.cause : thrown;
    const instruction = failure?.instruction;

    if (instruction?.kind === 'retry' || delivery.interruption) {
      await stream.suspend();
      const delayMs = instruction?.kind === 'retry' ? instruction.delayMs : 0;
      const leftMs = (address.timeoutMs ?? Infinity) - this.clock.ageOf(delivery.message);
      // Past its deadline it would only be dropped.
      if (delayMs >= leftMs) return { kind: 'dropped', error };
      return { kind: 'failed', error, delayMs, request: { hasDeadline: address.timeoutMs !== undefined } };
    }

    failure?.substitutes.forEach(reply);
    const sending = failure?.substitutes.length
      ? stream.end()
      : stream.fail(failure?.errorReply ?? INTERNAL_ERROR);
    return this.confirm(
      delivery,
      stream,
      sending,
      instruction ? failure.verdict : { kind: 'dropped', error },
    );
  }

  /** The handler does not run again for the sake of a reply that could not go. */
  private async confirm(
    delivery: Delivery,
    stream: ReplyStream,
    sending: Promise<void>,
    verdict: Verdict,
  ): Promise<Verdict> {
    delivery.onHandlersEnded?.();
    try {
      await sending;
      return verdict;
    } catch (error) {
      if (error instanceof MessageTooLargeError || error instanceof InvalidMessageError) {
        await stream.failInstead(INTERNAL_ERROR).catch(ignore);
      }
      return { kind: 'refused', error, reason: 'ReplyUndeliverable' };
    }
  }
}
