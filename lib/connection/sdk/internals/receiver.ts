import type { MessageHandlers, ServiceBusReceiver } from '@azure/service-bus';
import rhea from 'rhea';
import { withPlaceholderBody } from '../../../message/amqp/raw-message.js';
import { demand } from './probe.js';
import { failAll, inside, replace, type Pending, type RheaLink, type SdkMessage } from './shapes.js';

const DRAIN_ANSWER_MS = 1_000;

/** Controls the credit and the settlements of an attached receiver, which the SDK's public methods cannot. */
export class ReceiverHandle {
  private readonly link: RheaLink;
  private readonly settlements: Map<number, Pending>;

  constructor(receiver: ServiceBusReceiver) {
    const name = 'sessionId' in receiver ? '_messageSession' : '_streamingReceiver';
    demand('receiver', receiver, `${name}.link._link`, `${name}._deliveryDispositionMap`, `${name}.name`);
    this.link = inside(receiver)[name].link._link;
    this.settlements = inside(receiver)[name]._deliveryDispositionMap;
    rescueUndecodable(this.link);
    keepFrames(this.link);
  }

  /** The broker refuses a link by attaching it without a source. Its reason follows in a detach. */
  get isRefused(): boolean {
    return !this.link.source?.address;
  }

  addCredit(count: number): void {
    this.link.add_credit(count);
  }

  /** Resolves when the broker holds no more credit and all that it sent has arrived. It tells whether new credit is safe. */
  async drain(): Promise<boolean> {
    const { link } = this;
    if (link.credit === 0) return true;
    return new Promise((resolve) => {
      let timer: NodeJS.Timeout | undefined;
      const finish = (isAnswered: boolean): void => {
        clearTimeout(timer);
        link.off('receiver_drained', onAnswer).off('message', onMessage);
        link.drain = false;
        resolve(isAnswered);
      };
      const onAnswer = (): void => finish(true);
      // A broker that spends the last credit need not answer. If it does, its answer zeroes
      // whatever credit the link has by then, so no more may be granted before it.
      const onMessage = (): void => {
        if (link.credit === 0) timer ??= setTimeout(finish, DRAIN_ANSWER_MS, false).unref();
      };
      link.on('receiver_drained', onAnswer).on('message', onMessage).drain_credit();
    });
  }

  onDetach(listener: (error: unknown) => void): void {
    this.link.prependOnceListener('receiver_close', () => listener(this.link.error));
  }

  /**
   * Settles without the span, the retry loop and the timer that the SDK makes for each message. It returns false
   * for a message that did not arrive on a link or that the broker has settled, which the SDK must then handle.
   */
  settle(
    { delivery }: SdkMessage,
    outcome: 'accept' | 'release',
    resolve: () => void,
    reject: (error: Error) => void,
  ): boolean {
    if (!delivery?.link || delivery.remote_settled) return false;
    this.settlements.set(delivery.id, { resolve, reject });
    delivery[outcome]();
    return true;
  }

  failPendingSettlements(reason: Error): void {
    failAll(this.settlements, reason);
  }
}

/** Keeps the bytes that each message arrives in, because decoding loses some of their AMQP types. */
function keepFrames({ session: { incoming } }: RheaLink): void {
  replace(
    incoming.deliveries,
    'push',
    (push) => (delivery) => push(Object.assign(delivery, { keptFrames: delivery.frames })),
  );
}

/** Returns what `keepFrames` has kept. The delivery forgets it, because rhea holds a delivery until all before it are settled. */
export function takeFrames({ delivery }: SdkMessage): Buffer[] | undefined {
  const frames = delivery?.keptFrames;
  if (delivery) delivery.keptFrames = undefined;
  return frames;
}

export function deliveryIdOf({ delivery }: SdkMessage): number | undefined {
  return delivery?.id;
}

export interface Subscription {
  /** It must not throw, because the SDK would then abandon the message behind our back. */
  onMessage(message: SdkMessage): void;
  onError(error: unknown): void;
  signal: AbortSignal;
}

/** Opens the link of a receiver without sessions. It has no credit, so no message is locked before we ask for it. */
export function subscribeWithoutCredit(
  receiver: ServiceBusReceiver,
  subscription: Subscription,
  onAttached: () => void,
): void {
  const processMessage = subscribe(receiver, subscription, 1, async () => onAttached());
  const { _streamingReceiver } = inside(receiver);
  _streamingReceiver.maxConcurrentCalls = 0;
  _streamingReceiver._messageHandlers().processMessage = processMessage;
}

/** Starts to receive on the link of a session that has been accepted. */
export function subscribeToSession(
  receiver: ServiceBusReceiver,
  subscription: Subscription,
  credit: number,
): void {
  const processMessage = subscribe(receiver, subscription, credit);
  demand('receiver', receiver, '_messageSession._onMessage');
  inside(receiver)._messageSession._onMessage = processMessage;
}

/** Returns our bare handler, to be put in place of the SDK's wrapper, whose span costs CPU even when nothing traces. */
function subscribe(
  receiver: ServiceBusReceiver,
  subscription: Subscription,
  credit: number,
  postInitialize?: () => Promise<void>,
): MessageHandlers['processMessage'] {
  const processMessage: MessageHandlers['processMessage'] = (message) => {
    subscription.onMessage(message);
    // The SDK would add a credit of its own when this promise resolves, so it never does.
    return new Promise(() => {});
  };
  const processError: MessageHandlers['processError'] = async ({ error }) => subscription.onError(error);
  const handlers = { processMessage, processError, postInitialize };
  receiver.subscribe(handlers, {
    autoCompleteMessages: false,
    maxConcurrentCalls: credit,
    abortSignal: subscription.signal,
  });
  return processMessage;
}

/** A body that rhea cannot decode would end the connection. This delivers its message with a placeholder body. */
function rescueUndecodable({ session: { incoming } }: RheaLink): void {
  replace(incoming, 'on_transfer', (receive) => (frame, link) => {
    const { _incomplete: begun, delivery_count: count } = link;
    const framesOfBegun = begun?.frames;
    try {
      receive(frame, link);
    } catch (error) {
      // rhea counts a delivery just before it decodes it, so an error before the count has another cause.
      if (link.delivery_count === count) throw error;
      const message = rhea.message.decode(
        withPlaceholderBody(Buffer.concat(framesOfBegun ?? [frame.payload])),
      );
      link.dispatch('message', link._context({ message, delivery: begun ?? incoming.deliveries.get_tail() }));
    }
  });
}
