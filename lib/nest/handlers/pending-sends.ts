import { ConfigurationError } from '../../common/errors.js';
import type { OutgoingMessage, WireMessage } from '../../message/message.js';
import type { ReturnAddress } from '../../message/reply.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Sender } from '../../sending/sender.js';
import type { SenderRegistry } from '../module/sender-registry.js';
import type { CallResult, HandlerCall, RequestCall } from './middleware.js';

interface PendingSend {
  sender: Sender;
  message: WireMessage;
}

/** What the handlers of one message have given to `context.send`. */
export interface PendingSends {
  readonly messages: PendingSend[];
  /** This is set only while the handlers run, and nothing can be added without it. */
  committer?: Committer;
  /** The replies that wait behind the messages. */
  replies?: unknown[];
  committing?: Promise<void>;
}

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

/** Makes `context.send` work: it keeps the messages, and sends them when the handlers have succeeded. */
export class Committer {
  /** The registry is absent on a server without the module. */
  constructor(
    private readonly senders: SenderRegistry | undefined,
    private readonly strategy = PLAIN_COMMIT,
  ) {}

  add({ messages }: PendingSends, name: string, outgoing: OutgoingMessage): void {
    if (!this.senders) {
      throw new ConfigurationError(
        'context.send() needs ServiceBusModule, where senders are registered. This server was made without it.',
      );
    }
    const sender = this.senders.senderNamed(name);
    this.strategy.check?.(name, sender, messages.length);
    const message = sender.encode(outgoing);
    sender.checkSize(message);
    messages.push({ sender, message });
  }

  /** Makes a reply wait behind the sends, so that it does not tell of a success too soon. */
  holdReplies(call: HandlerCall, request: RequestCall): HandlerCall {
    const { sends } = call;
    const reply = (value: unknown): void => {
      if (this.strategy.includesReplies || sends.messages.length > 0) (sends.replies ??= []).push(value);
      else request.reply(value);
    };
    return { ...call, request: { ...request, reply } };
  }

  /** Call it when the handlers have ended. It sends what waits, if they have succeeded. */
  async finish({ delivery, sends, request }: HandlerCall, result: CallResult): Promise<CallResult> {
    if (result.kind !== 'succeeded') {
      // A failure does not take back a `context.complete()` that is under way.
      await Promise.allSettled([sends.committing]);
      return result;
    }

    const { strategy } = this;
    const { replies: values = [] } = sends;
    const isAnswered = request && strategy.includesReplies && !sends.committing && !delivery.settlement;
    if (sends.messages.length === 0 && !isAnswered && values.length === 0) return result;
    try {
      await this.commit(delivery, sends, isAnswered ? { address: request.address, values } : undefined);
    } catch (error) {
      const mayRepeat = !request || strategy.mayRepeatAfter?.(error);
      return mayRepeat ? { kind: 'failed', error } : { kind: 'rejected', error, reason: 'SendFailed' };
    }
    if (!isAnswered) for (const value of values) request?.reply(value);
    return { ...result, isAnswered };
  }

  /** A second call only waits for the first. Nothing is sent for a message that its handler has settled in another way. */
  commit(delivery: Delivery, sends: PendingSends, replies?: PendingReplies): Promise<void> {
    const isWanted = !delivery.settlement && (sends.messages.length > 0 || replies);
    return (sends.committing ??= isWanted
      ? this.strategy.commit(delivery, [...sends.messages], replies)
      : Promise.resolve());
  }
}
