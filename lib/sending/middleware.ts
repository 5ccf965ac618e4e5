import { AsyncResource } from 'node:async_hooks';
import { AbortWatch } from '../common/abort-watch.js';
import { checkHeaderSize } from '../message/limits.js';
import type { WireMessage } from '../message/message.js';
import { ObservedCall, type CallObserver, type OutgoingCall, type TransferObserver } from './observers.js';

/**
 * A feature that watches or changes messages on their way out. A stage that changes one returns a copy, with the same
 * id, session and partition key. If it throws, only that message fails, and the stage is not tried again.
 */
export interface OutgoingMiddleware {
  /** Runs once for each sender. What it returns is called as each call starts, in the caller's async context. */
  observeCalls?(entityPath: string): (call: OutgoingCall) => CallObserver | undefined;
  /** Runs synchronously once the message is encoded, in the async context of the code that sent it. */
  atCall?: CallStage;
  /** Runs before the transfer and its size check. Later messages of the same session wait for it. */
  transform?: Transform;
  /** Runs once for each send queue. The path of a reply queue is left out, because a remote caller chose it. */
  observeTransfers?(entityPath: string | undefined): TransferObserver | undefined;
}

export type CallStage = (message: WireMessage, destination: { entityPath: string }) => WireMessage;

export interface Transform {
  /** It may be asked several times about one message, so it must have no side effects. */
  appliesTo(message: WireMessage, destination: Destination): boolean;
  /**
   * Is asked about a message that is too large, when it is stored or held to be sent later, so that its sender
   * learns at once if it can never go. It may throw a better reason. Without it, the answer is taken to be yes.
   */
  canMakeFit?(message: WireMessage, destination: Destination): boolean;
  /** The signal aborts when the send is aborted or the sender has closed. */
  run(message: WireMessage, destination: Destination, signal: AbortSignal): Promise<WireMessage>;
}

export interface Destination {
  entityPath: string;
  /** The size limit of the entity. It is unknown until a link to the entity has been open. */
  maxBytes?: number;
}

/** Runs a list of outgoing middleware. The list is `#private` because middleware may hold credentials. */
export class OutgoingPipeline {
  readonly #middleware: OutgoingMiddleware[] = [];
  readonly #callStages: CallStage[] = [];
  readonly #transforms: Transform[] = [];
  readonly #aborts = new AbortWatch();

  use(middleware: OutgoingMiddleware): void {
    this.#middleware.push(middleware);
    if (middleware.atCall) this.#callStages.push(middleware.atCall);
    if (middleware.transform) this.#transforms.push(middleware.transform);
  }

  /** Returns a pipeline without the stages that change messages. */
  observersOnly(): OutgoingPipeline {
    const pipeline = new OutgoingPipeline();
    pipeline.#middleware.push(...this.#middleware);
    return pipeline;
  }

  observeCalls(entityPath: string): (call: OutgoingCall) => ObservedCall {
    const starters = this.#middleware.flatMap((each) => each.observeCalls?.(entityPath) ?? []);
    return (call) =>
      new ObservedCall(starters.map((start) => start(call)).filter((each) => each !== undefined));
  }

  observeTransfers(entityPath: string | undefined): TransferObserver[] {
    return this.#middleware.flatMap((each) => each.observeTransfers?.(entityPath) ?? []);
  }

  readonly atCall: CallStage = (message, destination) => {
    for (const stage of this.#callStages) message = stage(message, destination);
    if (this.#callStages.length > 0) checkHeaderSize(message);
    return message;
  };

  /** Gives `atCall` the current async context, for a message that is only put together later. */
  bindToCaller(): CallStage {
    return this.#callStages.length > 0 ? AsyncResource.bind(this.atCall) : this.atCall;
  }

  get hasTransforms(): boolean {
    return this.#transforms.length > 0;
  }

  willTransform(message: WireMessage, destination: Destination): boolean {
    return this.#transforms.some((transform) => transform.appliesTo(message, destination));
  }

  canMakeFit(message: WireMessage, destination: Destination): boolean {
    return this.#transforms.some(
      (transform) =>
        transform.appliesTo(message, destination) && (transform.canMakeFit?.(message, destination) ?? true),
    );
  }

  /** Rejects as soon as one of the signals aborts, even if the running transform ignores its own. */
  transform(
    message: WireMessage,
    destination: Destination,
    ...signals: (AbortSignal | undefined)[]
  ): Promise<WireMessage> {
    return this.#aborts.raceAny(signals, async (signal) => {
      for (const transform of this.#transforms) {
        signal.throwIfAborted();
        if (transform.appliesTo(message, destination))
          message = await transform.run(message, destination, signal);
      }
      return message;
    });
  }
}
