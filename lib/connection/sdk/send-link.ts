import { once, setMaxListeners } from 'node:events';
import type { ServiceBusSender } from '@azure/service-bus';
import type Long from 'long';
import { BrokerUnavailableError, MessageTooLargeError } from '../../common/errors.js';
import { Opaque } from '../../common/opaque.js';
import { toAmqp, toAmqpBatch } from '../../message/amqp/writer.js';
import type { WireMessage } from '../../message/message.js';
import type { SendLink } from '../links.js';
import { TIMEOUT_FACTORS, type AmqpConnection, type Operation, type RunOptions } from './amqp-connection.js';
import { attachAnswerOf, takeOverSender } from './internals/sender.js';
import type { SendBytes } from './internals/shapes.js';

// SDK 7.9.5 offers batches as large as the largest message, which the service refuses.
const MAX_BATCH_BYTES = 1024 * 1024;

export class SdkSendLink extends Opaque implements SendLink {
  maxBatchBytes = 0;
  maxMessageBytes?: number;
  private readonly life = new AbortController();
  private readonly sender: ServiceBusSender;
  private readonly sendBytes: SendBytes;
  private readonly stopWatchingConnection: () => void;

  private constructor(
    private readonly connection: AmqpConnection,
    readonly path: string,
  ) {
    super();
    this.sender = connection.client.createSender(path);
    this.stopWatchingConnection = connection.onEnd((reason) => this.lose(reason));
    this.sendBytes = takeOverSender(this.sender, (error) =>
      this.lose(
        error ?? new BrokerUnavailableError(`The broker detached the link to ${JSON.stringify(path)}.`),
      ),
    );
    // Up to 64 transfers listen to this signal at once, which would make Node warn of a leak.
    setMaxListeners(0, this.life.signal);
  }

  static open(connection: AmqpConnection, path: string): Promise<SdkSendLink> {
    return connection.retryingRefusals(async () => {
      const link = new SdkSendLink(connection, path);
      try {
        await connection.runOn(path, 'Send', (abortSignal) => link.attach(abortSignal), {
          signal: link.life.signal,
        });
        return link;
      } catch (error) {
        link.lose(error);
        throw error;
      }
    });
  }

  get hasRoom(): boolean {
    return this.connection.sendWindow.hasRoom;
  }

  get isOpen(): boolean {
    return !this.life.signal.aborted;
  }

  get sizeLimit(): number {
    return this.maxMessageBytes ?? this.maxBatchBytes;
  }

  tooLarge(bytes: number, refusal?: unknown): MessageTooLargeError {
    return new MessageTooLargeError(this.path, bytes, this.sizeLimit, { cause: (refusal as Error)?.cause });
  }

  send(messages: WireMessage[], bytes: number): Promise<void> {
    const isBatch = messages.length > 1;
    const send = (abortSignal: AbortSignal): Promise<void> => {
      const encoded = isBatch ? toAmqpBatch(messages, bytes) : toAmqp(messages[0], bytes);
      return this.sendBytes(encoded, isBatch, { abortSignal });
    };
    return this.connection.retryingRefusals(() =>
      this.connection.runOn(this.path, 'Send', send, this.optionsFor(bytes)),
    );
  }

  schedule(messages: WireMessage[], at: Date, bytes: number): Promise<Long[]> {
    return this.manage(bytes, (abortSignal) => this.sender.scheduleMessages(messages, at, { abortSignal }));
  }

  cancelScheduled(sequenceNumbers: Long[]): Promise<void> {
    return this.manage(0, (abortSignal) =>
      this.sender.cancelScheduledMessages(sequenceNumbers, { abortSignal }),
    );
  }

  async close(): Promise<void> {
    this.life.abort(new BrokerUnavailableError(`The link to ${JSON.stringify(this.path)} is closed.`));
    this.stopWatchingConnection();
    await this.connection.closeLink(this.sender);
  }

  private async attach(abortSignal: AbortSignal): Promise<void> {
    const { maxSizeInBytes } = await this.sender.createMessageBatch({ abortSignal });
    const { isRefused, maxMessageSize } = attachAnswerOf(this.sender);
    // The reason for a refusal follows as a detach, which ends the wait.
    if (isRefused) await once(abortSignal, 'abort');
    this.maxBatchBytes = Math.min(maxSizeInBytes, MAX_BATCH_BYTES);
    this.maxMessageBytes = maxMessageSize;
  }

  private lose(cause: unknown): void {
    if (!this.isOpen) return;
    this.life.abort(this.connection.translate(cause, this.path, 'Send'));
    setImmediate(() => void this.close());
  }

  private manage<Result>(bytes: number, operation: Operation<Result>): Promise<Result> {
    return this.connection.manage(this.path, 'Send', operation, this.optionsFor(bytes));
  }

  private optionsFor(bytes: number): RunOptions {
    return { bytes, timeoutFactor: TIMEOUT_FACTORS.send, signal: this.life.signal };
  }
}
