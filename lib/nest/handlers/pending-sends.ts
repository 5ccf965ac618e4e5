import { ConfigurationError } from '../../common/errors.js';
import type { Settlement } from '../../connection/settlement.js';
import type { OutgoingMessage, WireMessage } from '../../message/message.js';
import type { ReturnAddress } from '../../message/reply.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Sender } from '../../sending/sender.js';
import type { SenderRegistry } from '../module/sender-registry.js';
import { ACTIONS, sendCameTooLate, type MessageActions } from './context.js';
import type {
  CallMiddleware,
  CallResult,
  HandlerCall,
  IncomingMiddleware,
  NextCall,
  PendingSend,
} from './middleware.js';

export interface PendingReplies {
  address: ReturnAddress;
  values: unknown[];
}

/** How the messages that handlers gave to `context.send` go out. */
export interface CommitStrategy {
  /** Whether replies belong to the commit. If not, they follow it. */
  readonly includesReplies: boolean;
  /** Throws if a message for this sender cannot join those that wait. */
  check?(name: string, sender: Sender, waiting: number): void;
  /** The message is completed only after this has resolved. */
  commit(delivery: Delivery, sends: PendingSend[], replies?: PendingReplies): Promise<void>;
  /** Whether the handler of a request may run again after this error of `commit`. */
  mayRepeatAfter?(error: unknown): boolean;
}

/** Sends each message on its own. A failure may leave some of them sent. */
const PLAIN_COMMIT: CommitStrategy = {
  includesReplies: false,
  async commit(_, sends) {
    const bySender = new Map<Sender, WireMessage[]>(sends.map(({ sender }) => [sender, []]));
    for (const { sender, message } of sends) bySender.get(sender)?.push(message);
    const results = await Promise.allSettled(
      Array.from(bySender, ([sender, messages]) => sender.sendEncoded(messages)),
    );
    const failure = results.find((result) => result.status === 'rejected');
    if (failure) throw failure.reason;
  },
};

/** Makes `context.send` work. The registry is absent on a server without the module. */
export function pendingSends(
  senders: SenderRegistry | undefined,
  strategy = PLAIN_COMMIT,
): IncomingMiddleware {
  return {
    aroundPattern: () => (call, next) => new PendingSends(call, senders, strategy).run(next),
    aroundHandler: (_, siblings) => (siblings.length > 1 ? forgetSendsOfFailedHandler : undefined),
  };
}

/** Otherwise a `context.complete()` in the next handler of the same event would send them. */
const forgetSendsOfFailedHandler: CallMiddleware = async (call, next) => {
  const earlierSends = call.sends.length;
  const result = await next(call);
  if (result.kind !== 'succeeded') call.sends.length = earlierSends;
  return result;
};

/** Keeps what the handlers of one message give to `context.send`, and sends it when they have succeeded. */
class PendingSends implements MessageActions {
  private readonly inner: MessageActions;
  private committing?: Promise<void>;

  constructor(
    private readonly call: HandlerCall,
    private readonly senders: SenderRegistry | undefined,
    private readonly strategy: CommitStrategy,
  ) {
    this.inner = call.context[ACTIONS];
  }

  async run(next: NextCall): Promise<CallResult> {
    const { call, strategy } = this;
    const { context, request, delivery, sends } = call;
    // A reply waits behind the sends, so that it does not tell of a success too soon.
    const values: unknown[] = [];
    const holdReply = (value: unknown): void =>
      strategy.includesReplies || sends.length > 0 ? void values.push(value) : request?.reply(value);

    context[ACTIONS] = this;
    const result = await next(request ? { ...call, request: { ...request, reply: holdReply } } : call);
    context[ACTIONS] = this.inner;
    if (result.kind !== 'succeeded') {
      // A failure does not take back a `context.complete()` that is under way.
      await Promise.allSettled([this.committing]);
      return result;
    }

    const isAnswered = request && strategy.includesReplies && !this.committing && !delivery.settlement;
    if (sends.length === 0 && !isAnswered && values.length === 0) return result;
    try {
      await this.commit(isAnswered ? { address: request.address, values } : undefined);
    } catch (error) {
      const mayRepeat = !request || strategy.mayRepeatAfter?.(error);
      return mayRepeat ? { kind: 'failed', error } : { kind: 'rejected', error, reason: 'SendFailed' };
    }
    if (!isAnswered) for (const value of values) request?.reply(value);
    return { ...result, isAnswered };
  }

  send(name: string, outgoing: OutgoingMessage): void {
    const { delivery, sends } = this.call;
    if (this.committing || delivery.settlement) throw sendCameTooLate();
    if (!this.senders) {
      throw new ConfigurationError(
        'context.send() needs ServiceBusModule, where senders are registered. This server was made without it.',
      );
    }
    const sender = this.senders.senderNamed(name);
    this.strategy.check?.(name, sender, sends.length);
    const message = sender.encode(outgoing);
    sender.checkSize(message);
    sends.push({ sender, message });
  }

  settle(settlement: Settlement): Promise<void> {
    if (settlement.kind !== 'complete' || this.call.sends.length === 0) return this.inner.settle(settlement);
    return this.commit().then(() => this.inner.settle(settlement));
  }

  /** A second call only waits for the first. Nothing is sent for a message that its handler has settled in another way. */
  private commit(replies?: PendingReplies): Promise<void> {
    const { delivery, sends } = this.call;
    const isWanted = !delivery.settlement && (sends.length > 0 || replies);
    return (this.committing ??= isWanted
      ? this.strategy.commit(delivery, [...sends], replies)
      : Promise.resolve());
  }
}
