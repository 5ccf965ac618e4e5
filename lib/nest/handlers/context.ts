import type { ArgumentsHost } from '@nestjs/common';
import { BaseRpcContext } from '@nestjs/microservices';
import { ConfigurationError, TransportError } from '../../common/errors.js';
import { validate } from '../../common/validate.js';
import { COMPLETE, type Settlement } from '../../connection/settlement.js';
import { Property, originalIdOf, type OutgoingMessage, type ReceivedMessage } from '../../message/message.js';
import type { Delivery } from '../../processing/delivery.js';
import { abandonAfter } from '../../processing/settling/failure-record.js';
import { OBSERVER, type PipelineObserver } from '../internals/pipeline.js';
import { deadLetterSchema, type DeadLetterOptions } from './exceptions.js';

// These keys are global, because an app that both imports and requires the package has two copies of this file.
export const DELIVERY = Symbol.for('nestjs-servicebus.delivery');
export const ACTIONS = Symbol.for('nestjs-servicebus.actions');

/** What a handler can do with its message. Middleware intercepts that by setting `context[ACTIONS]` while `next` runs. */
export interface MessageActions {
  send(sender: string, message: OutgoingMessage): void;
  settle(settlement: Settlement): Promise<void>;
}

export interface ServiceBusSession {
  readonly id: string;
  /** Resolves with the parsed value if the state is JSON, with its bytes if not, and with undefined if there is none. */
  getState<State = unknown>(): Promise<State | undefined>;
  /** Resolves with the state exactly as it is stored, even if those bytes happen to be JSON. */
  getStateBytes(): Promise<Buffer | undefined>;
  /** Stores JSON or bytes. Null or undefined clears it. */
  setState(state: unknown): Promise<void>;
}

/** What `@Ctx()` gives a handler. */
export class ServiceBusContext extends BaseRpcContext<[ReceivedMessage, string]> {
  /** @internal */
  readonly [DELIVERY]: Delivery;
  /** @internal */
  [ACTIONS]: MessageActions;
  /** @internal */
  [OBSERVER]?: PipelineObserver;

  /** @internal */
  constructor(
    delivery: Delivery,
    pattern: string,
    private readonly endpoint: string,
    message = delivery.message,
  ) {
    super([withOriginalId(message), pattern]);
    this[DELIVERY] = delivery;
    this[ACTIONS] = new DirectActions(delivery);
  }

  /** The SDK's message, with its body undecoded. A message that was retried or resubmitted as a copy shows its original id. */
  getMessage(): ReceivedMessage {
    return this.args[0];
  }

  getPattern(): string {
    return this.args[1];
  }

  /** The application properties that are strings, such as `traceparent`. The transport's own `nest-*` properties are left out. */
  getMetadata(): Record<string, string> {
    const properties = Object.entries(this.getMessage().applicationProperties ?? {});
    return Object.fromEntries(
      properties.filter(
        (entry): entry is [string, string] => typeof entry[1] === 'string' && !entry[0].startsWith('nest-'),
      ),
    );
  }

  getEndpoint(): string {
    return this.endpoint;
  }

  /** Which attempt at this message this is, starting at 1. */
  getAttempt(): number {
    return this[DELIVERY].attempt;
  }

  /** Aborts when the lock is lost, at `handlerTimeoutMs`, and at the end of the grace period. */
  getSignal(): AbortSignal {
    return this[DELIVERY].signal;
  }

  getSession(): ServiceBusSession {
    const { session } = this[DELIVERY].origin;
    if (!session) {
      throw new ConfigurationError(
        `This message is in no session: it has no sessionId, or the endpoint "${this.endpoint}" lacks "sessions: true".`,
      );
    }
    return {
      id: session.sessionId,
      getState: <State>() => session.getState() as Promise<State | undefined>,
      getStateBytes: () => session.getStateBytes(),
      setState: (state) => session.setState(state),
    };
  }

  /**
   * Sends through a registered sender, once the handlers have succeeded and before the message is completed.
   * On a `transactional` endpoint the two commit together. A message that cannot be sent throws here.
   */
  send(sender: string, message: OutgoingMessage): void {
    this[ACTIONS].send(sender, message);
  }

  /** Removes the message, even if the handler then throws. What was given to `send` goes out first. */
  complete(): Promise<void> {
    return this[ACTIONS].settle(COMPLETE);
  }

  /** Makes the message available again at once. It counts as an attempt. */
  abandon(): Promise<void> {
    return this[ACTIONS].settle(abandonAfter(this[DELIVERY].message, 'Abandoned by its handler'));
  }

  deadLetter(options: DeadLetterOptions): Promise<void> {
    const { reason, description = '' } = validate(deadLetterSchema, options, 'deadLetter()');
    return this[ACTIONS].settle({ kind: 'dead-letter', reason, description });
  }

  /** Sets the message aside. Only `processDeferred`, given its sequence number, brings it back. */
  async defer(): Promise<void> {
    if (this[DELIVERY].origin.isRetryQueue) {
      throw new TransportError('A retry that came through "retry.queue" cannot be deferred.');
    }
    await this[ACTIONS].settle({ kind: 'defer' });
  }
}

/** What holds where no middleware intercepts: before the handlers start, and after they have ended. */
class DirectActions implements MessageActions {
  constructor(private readonly delivery: Delivery) {}

  send(): never {
    throw sendCameTooLate();
  }

  settle(settlement: Settlement): Promise<void> {
    const { origin, settlement: earlier } = this.delivery;
    if (!origin.settle) {
      return Promise.reject(new TransportError('With receiveAndDelete there is nothing to settle.'));
    }
    if (earlier && earlier.kind !== settlement.kind) {
      return Promise.reject(new TransportError(`The message is already settled (${earlier.kind}).`));
    }
    return this.delivery.settle(settlement);
  }
}

/** Lets a global guard, interceptor or filter tell our messages from HTTP and other transports. */
export function isServiceBusContext(host: ArgumentsHost): boolean {
  return host.getType() === 'rpc' && host.switchToRpc().getContext()?.[DELIVERY] !== undefined;
}

export function sendCameTooLate(): Error {
  return new TransportError(
    'context.send() came too late: the handler has ended, or has settled its message.',
  );
}

function withOriginalId(message: ReceivedMessage): ReceivedMessage {
  if (message.applicationProperties?.[Property.originalId] === undefined) return message;
  return { ...message, messageId: originalIdOf(message) };
}
