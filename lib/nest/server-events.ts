import { ConfigurationError } from '../connection/errors.js';
import type { Log } from '../connection/log.js';
import type { ReceivedMessage } from '../message/message.js';
import type { Outcome } from '../processing/plan.js';
import { describeError } from '../processing/verdict.js';

export type ServiceBusStatus = 'connected' | 'reconnecting' | 'disconnected';

export interface OutcomeEvent {
  endpoint: string;
  pattern: string | undefined;
  message: ReceivedMessage;
  attempt: number;
  outcome: Outcome;
  /** Before the retry. */
  delayMs: number;
  error?: unknown;
}

export type ServiceBusServerEvents = {
  /** Trouble with the broker, or a stuck handler. The server goes on. */
  error: (error: Error, endpoint: string) => void;
  /** An attempt has ended. It comes before the broker confirms the settlement. */
  outcome: (event: OutcomeEvent) => void;
};

type EventName = keyof ServiceBusServerEvents;

/** Unlike an EventEmitter, it needs no `error` listener, and one that throws cannot stop a settlement. */
export class ServerEvents {
  private readonly listeners: { [Name in EventName]: ServiceBusServerEvents[Name][] } = {
    error: [],
    outcome: [],
  };

  constructor(private readonly log: Log) {}

  on<Name extends EventName>(name: Name, listener: ServiceBusServerEvents[Name]): void {
    if (!Object.hasOwn(this.listeners, name))
      throw new ConfigurationError(`The server has no event "${name}".`);
    this.listeners[name].push(listener);
  }

  hasListener(name: EventName): boolean {
    return this.listeners[name].length > 0;
  }

  emit<Name extends EventName>(name: Name, ...args: Parameters<ServiceBusServerEvents[Name]>): void {
    for (const listener of this.listeners[name]) {
      try {
        Reflect.apply(listener, undefined, args);
      } catch (error) {
        this.log.error(`A listener for "${name}" threw.`, describeError(error).stack);
      }
    }
  }
}
