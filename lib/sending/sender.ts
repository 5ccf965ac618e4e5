import { AbortWatch } from '../common/abort-watch.js';
import { InvalidMessageError } from '../common/errors.js';
import { encodeMessage } from '../message/encode.js';
import { dropStaleLargeBodyProperties } from '../message/large-body.js';
import { sizeOf } from '../message/limits.js';
import { DELIVERY_PROPERTIES, Property } from '../message/message.js';
import type { MessageSerializer, OutgoingMessage, WireMessage } from '../message/message.js';
import { BulkSend } from './bulk-send.js';
import { OutgoingPipeline, type Destination } from './middleware.js';
import type { ObservedCall, OutgoingCall } from './observers.js';
import { exceeds } from './queue/batch.js';
import { QueuedMessage, type BeforeTransfer, type QueueOptions } from './queue/queued-message.js';
import type { SendQueue } from './queue/send-queue.js';
import { cancelScheduled, retryOverLink, schedule, type ScheduleTicket } from './scheduling.js';

export interface SendOptions {
  /** Ends the wait. A message that is already on the wire may still arrive. */
  abortSignal?: AbortSignal;
}

// These describe a received message. If a handler forwarded them, different messages would share one inbox key.
const RETRY_PROPERTIES = [Property.originalId, ...DELIVERY_PROPERTIES];

type Several<Message> = Message | Iterable<Message> | AsyncIterable<Message>;

/** Sends to one queue or topic. */
export class Sender {
  // The queue is `#private`, so that printing a service that holds a sender prints no key.
  readonly #queue: SendQueue;
  private readonly aborts = new AbortWatch();
  /** @internal Tells the middleware that a call has started. */
  readonly startCall: (call: OutgoingCall) => ObservedCall;

  /** @internal */
  constructor(
    queue: SendQueue,
    /** @internal */
    readonly pipeline = new OutgoingPipeline(),
    /** @internal */
    readonly serializer?: MessageSerializer,
  ) {
    this.#queue = queue;
    this.startCall = pipeline.observeCalls(this.entityPath);
  }

  get entityPath(): string {
    return this.#queue.link.entityPath;
  }

  /** @internal */
  get destination(): Destination {
    return this.#queue.link;
  }

  /** @internal The error after which the queue waits to try again. While it is set, nothing is on the wire, so a send that is withdrawn has certainly not arrived. */
  get retryCause(): unknown {
    return this.#queue.retryCause;
  }

  /**
   * Resolves when the broker has accepted everything. Messages of one session keep their call order.
   * An array is checked whole before any of it is sent; an async iterable is read as fast as it is sent.
   */
  send(
    messages: OutgoingMessage | Iterable<OutgoingMessage> | AsyncIterable<OutgoingMessage>,
    options?: SendOptions,
  ): Promise<void> {
    return this.runCall({ operation: 'send' }, (call) =>
      this.enqueue(this.prepareAll(messages, call), options),
    );
  }

  /** Makes the message appear at that time. To send many without tickets, set `scheduledEnqueueTimeUtc`. */
  schedule(message: OutgoingMessage, at: Date, options?: SendOptions): Promise<ScheduleTicket> {
    return this.runCall({ operation: 'schedule' }, (call) =>
      this.aborts.race(options?.abortSignal, (signal) =>
        schedule(this.#queue, this.pipeline, this.prepare(message, call), at, signal),
      ),
    );
  }

  cancelScheduled(ticket: ScheduleTicket, options?: SendOptions): Promise<void> {
    return this.aborts.race(options?.abortSignal, (signal) => cancelScheduled(this.#queue, ticket, signal));
  }

  /** Opens the link now, so that the first send does not wait for it. */
  open(options?: SendOptions): Promise<void> {
    return this.aborts.race(options?.abortSignal, (signal) =>
      retryOverLink(this.#queue, signal, async () => {}),
    );
  }

  /** Checks and serializes a message now, with the current trace. It throws what `send()` would reject with. */
  encode(message: OutgoingMessage): WireMessage {
    const call = this.startCall({ operation: 'create' });
    try {
      return this.prepare(message, call);
    } catch (error) {
      call.fail(error);
      throw error;
    } finally {
      call.end();
    }
  }

  /** Throws if the message is too large for the entity. The limit is known once a link has been open. */
  checkSize(message: WireMessage): void {
    const { link } = this.#queue;
    const bytes = sizeOf(message);
    if (!exceeds(message, bytes, link.maxBytes) || this.pipeline.canMakeFit(message, link)) return;
    throw link.latestLink?.tooLarge(bytes);
  }

  /** @internal Checks and encodes a message, without any middleware. */
  serialize(message: OutgoingMessage): WireMessage {
    const encoded = encodeMessage(this.serializer ? this.serializer.serialize(message) : message);
    const properties = encoded.applicationProperties;
    if (properties) for (const name of RETRY_PROPERTIES) delete properties[name];
    dropStaleLargeBodyProperties(encoded);
    return encoded;
  }

  /** @internal Like `send`, for one message that stays in the queue until `beforeTransfer` lets it go. */
  sendWhenReady(message: OutgoingMessage, beforeTransfer: BeforeTransfer): Promise<void> {
    return this.runCall({ operation: 'send' }, (call) =>
      this.enqueue(this.prepare(message, call), undefined, { beforeTransfer }),
    );
  }

  /** @internal Sends what `encode()` returned. The messages are not copied, and must not be changed. */
  sendEncoded(messages: WireMessage | WireMessage[], options?: SendOptions): Promise<void> {
    return this.runCall(
      { operation: 'forward', messages: Array.isArray(messages) ? messages : [messages] },
      () => this.enqueue(messages, options),
    );
  }

  /** @internal Runs the work as one call, whose start and end the middleware sees. */
  async runCall<Result>(
    outgoing: OutgoingCall,
    work: (call: ObservedCall) => Promise<Result>,
  ): Promise<Result> {
    const call = this.startCall(outgoing);
    try {
      return await work(call);
    } catch (error) {
      call.fail(error);
      throw error;
    } finally {
      call.end();
    }
  }

  /** @internal Sends without starting a call. `queueOptions` apply only to a single message. */
  enqueue(
    messages: Several<WireMessage>,
    { abortSignal }: SendOptions = {},
    queueOptions?: QueueOptions,
  ): Promise<void> {
    return new Promise((resolve, reject) => {
      abortSignal?.throwIfAborted();
      const onDone = (error?: unknown): void => {
        stopWatching();
        if (error === undefined) resolve();
        else reject(error);
      };
      let abort: (reason: unknown) => void;
      if ('body' in messages) {
        const queued = new QueuedMessage(messages, sizeOf(messages), this.pipeline, onDone, queueOptions);
        this.#queue.checkRoomFor(queued.bytes);
        this.#queue.add(queued);
        abort = (reason) => this.#queue.finish(queued, reason);
      } else {
        const bulk = new BulkSend(this.#queue, this.pipeline);
        bulk.run(messages).then(onDone, onDone);
        abort = (reason) => bulk.abort(reason);
      }
      const stopWatching = this.aborts.watch(abortSignal, abort);
    });
  }

  private prepare(message: OutgoingMessage, call: ObservedCall): WireMessage {
    return call.stamp(this.pipeline.atCall(this.serialize(message), this.destination));
  }

  private prepareAll(messages: Several<OutgoingMessage>, call: ObservedCall): Several<WireMessage> {
    if (typeof messages === 'object' && messages !== null) {
      if (Symbol.asyncIterator in messages) return this.prepareEach(messages, call);
      if (Symbol.iterator in messages) {
        return Array.from(messages, (message, index) => this.prepareAt(message, index, call));
      }
    }
    return this.prepare(messages, call);
  }

  private async *prepareEach(
    messages: AsyncIterable<OutgoingMessage>,
    call: ObservedCall,
  ): AsyncIterable<WireMessage> {
    let index = 0;
    for await (const message of messages) yield this.prepareAt(message, index++, call);
  }

  private prepareAt(message: OutgoingMessage, index: number, call: ObservedCall): WireMessage {
    try {
      return this.prepare(message, call);
    } catch (error) {
      if (error instanceof InvalidMessageError) error.message = `Message ${index}: ${error.message}`;
      throw error;
    }
  }
}
