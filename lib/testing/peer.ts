import { randomUUID } from 'node:crypto';
import type { ServiceBusMessage } from '@azure/service-bus';
import { defer, lastValueFrom } from 'rxjs';
import { ConfigurationError } from '../common/errors.js';
import type { ServiceBusEmulator } from '../emulator/index.js';
import type { LargeBodyOptions } from '../large-bodies/options.js';
import { idToText, type OutgoingMessage } from '../message/message.js';
import { ServiceBusClientProxy } from '../nest/client/client-proxy.js';
import { ServiceBusRecord } from '../nest/client/record.js';
import type { ServiceBusContext } from '../nest/handlers/context.js';
import { Namespace } from '../nest/module/namespace.js';
import { ServiceBusServer } from '../nest/server/server.js';
import type { ServiceBusServerOptions } from '../nest/server/server-options.js';
import type { Recorder } from './recorder.js';

/** Handlers by pattern. What one returns is the reply, and what it throws is the caller's error. */
export type ReplyStubs = Record<string, (data: never, context: ServiceBusContext) => unknown>;

const REPLY_QUEUE = 'test-bus.replies';

/** Plays the part of the other services: it sends to the app, and answers its requests. */
export class Peer {
  private readonly namespace: Namespace;
  private readonly clients = new Map<string, ServiceBusClientProxy>();
  private readonly responders = new Map<string, ServiceBusServer>();

  constructor(
    private readonly emulator: ServiceBusEmulator,
    private readonly recorder: Recorder,
    private readonly largeBodies: LargeBodyOptions,
  ) {
    this.namespace = new Namespace({ connection: emulator.connectionString, ...largeBodies });
  }

  publish(entity: string, messages: OutgoingMessage[]): Promise<void> {
    const sender = this.namespace.senders.create({ queue: entity });
    const encoded = messages.map((message) => sender.encode(message));
    const ids = encoded.map(({ messageId }) => messageId);
    return this.recorder.excluding(entity, ids, () => sender.sendEncoded(encoded));
  }

  async publishRaw(entity: string, messages: ServiceBusMessage[]): Promise<void> {
    const sender = this.namespace.connection.client.createSender(entity);
    try {
      for (const message of messages) {
        const messageId = message.messageId ?? randomUUID();
        await this.recorder.excluding(entity, [idToText(messageId)], () =>
          sender.sendMessages({ ...message, messageId }),
        );
      }
    } finally {
      await sender.close();
    }
  }

  request<Reply>(
    entity: string,
    message: OutgoingMessage,
    timeoutMs: number,
    replyQueue = REPLY_QUEUE,
  ): Promise<Reply> {
    const { pattern, body, messageId = randomUUID(), ...fields } = message;
    const record = new ServiceBusRecord(body, { ...fields, messageId, timeoutMs });
    const replies = this.clientFor(entity, replyQueue).send<Reply>(pattern, record);
    return this.recorder.excluding(entity, [messageId], () =>
      lastValueFrom(replies, { defaultValue: undefined as Reply }),
    );
  }

  async reply(
    queue: string,
    stubs: ReplyStubs,
    { sessions }: Pick<ServiceBusServerOptions, 'sessions'>,
  ): Promise<void> {
    if (Object.keys(stubs).length === 0) throw new ConfigurationError('reply() needs at least one pattern.');
    await this.responders.get(queue.toLowerCase())?.close();
    const connection = this.emulator.connectionString;
    const server = new ServiceBusServer({
      ...this.largeBodies,
      connection,
      queue,
      sessions,
      allowedReplyQueues: [/./],
      unhandled: 'complete',
    });
    this.responders.set(queue.toLowerCase(), server);
    for (const [pattern, stub] of Object.entries(stubs)) {
      // The stub runs in an Observable, so that the caller gets the error as it was thrown.
      server.addHandler(pattern, async (data, context) => defer(async () => stub(data as never, context)));
    }
    await new Promise<void>((resolve, reject) =>
      server.listen((error) => (error ? reject(error) : resolve())),
    );
  }

  async stopReplying(): Promise<void> {
    await Promise.all(Array.from(this.responders.values(), (server) => server.close()));
    this.responders.clear();
  }

  async close(): Promise<void> {
    await Promise.all([this.stopReplying(), this.namespace.close()]);
  }

  private clientFor(queue: string, replyQueue: string): ServiceBusClientProxy {
    if (!this.emulator.entities().some(({ path }) => path.toLowerCase() === replyQueue.toLowerCase())) {
      this.emulator.createQueue(replyQueue, { requiresSession: true });
    }
    const key = `${queue} ${replyQueue}`;
    const client =
      this.clients.get(key) ?? new ServiceBusClientProxy({ queue, replyQueue }, this.namespace, 'the test');
    this.clients.set(key, client);
    return client;
  }
}
