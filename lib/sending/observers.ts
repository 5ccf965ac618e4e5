import type { WireMessage } from '../message/message.js';

/** One call of a sender or client. `create` encodes a message to be sent later, and `forward` sends such messages. */
export type OutgoingCall =
  | { operation: 'send' | 'schedule' | 'request' | 'create' }
  | { operation: 'forward'; messages: readonly WireMessage[] };

export interface CallObserver {
  /** Gets each new message of the call after `atCall`. It may add properties, as far as the header has room. */
  stamp(message: WireMessage): WireMessage;
  /** Comes before `end` if the call has failed. */
  fail(error: unknown): void;
  end(): void;
}

/** Is told of each attempt to hand messages to the broker. A batch is one attempt. */
export type TransferObserver = (
  operation: 'send' | 'schedule',
  messageCount: number,
  answer: Promise<unknown>,
) => void;

/** All observers of one call. */
export class ObservedCall implements CallObserver {
  constructor(private readonly observers: CallObserver[]) {}

  stamp(message: WireMessage): WireMessage {
    for (const observer of this.observers) message = observer.stamp(message);
    return message;
  }

  fail(error: unknown): void {
    for (const observer of this.observers) observer.fail(error);
  }

  end(): void {
    for (const observer of this.observers) observer.end();
  }
}
