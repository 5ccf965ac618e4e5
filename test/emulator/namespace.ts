import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import {
  type CreateQueueOptions,
  type CreateSubscriptionOptions,
  type CreateTopicOptions,
  ServiceBusAdministrationClient,
  ServiceBusClient,
  type ServiceBusMessage,
  type ServiceBusReceivedMessage,
  type ServiceBusReceiver,
} from '@azure/service-bus';
import { ServiceBusEmulator } from 'nestjs-servicebus/emulator';

export const azureConnectionString = process.env.SERVICE_BUS_TEST_CONNECTION_STRING;

/** A Standard namespace for one test: a new emulator, or the real one. It is used through the SDK alone. */
export class TestNamespace {
  readonly client: ServiceBusClient;
  readonly admin: ServiceBusAdministrationClient;
  /** How long to wait for a message that should not come. */
  readonly patienceMs = azureConnectionString ? 3000 : 30;
  private readonly names: string[] = [];
  private readonly clients: ServiceBusClient[] = [];

  private constructor(
    private readonly connectionString: string,
    private readonly emulator?: ServiceBusEmulator,
  ) {
    this.client = this.connect();
    this.admin = new ServiceBusAdministrationClient(connectionString);
  }

  static async open() {
    if (azureConnectionString) return new TestNamespace(azureConnectionString);
    const emulator = await ServiceBusEmulator.start();
    return new TestNamespace(emulator.connectionString, emulator);
  }

  connect(timeoutInMs = 20_000) {
    const client = new ServiceBusClient(this.connectionString, {
      retryOptions: { maxRetries: 0, timeoutInMs },
    });
    this.clients.push(client);
    return client;
  }

  newName() {
    this.names.push(`behaviour-${randomUUID()}`);
    return this.names.at(-1)!;
  }

  async queue(options?: CreateQueueOptions) {
    const { name } = await this.admin.createQueue(this.newName(), options);
    return name;
  }

  async topic(subscriptions: Record<string, CreateSubscriptionOptions>, options?: CreateTopicOptions) {
    const { name } = await this.admin.createTopic(this.newName(), options);
    for (const entry of Object.entries(subscriptions)) await this.admin.createSubscription(name, ...entry);
    return name;
  }

  /** One by one, so that no batch rule applies. */
  async send(entity: string, ...messages: ServiceBusMessage[]) {
    const sender = this.client.createSender(entity);
    for (const message of messages) await sender.sendMessages(message);
    await sender.close();
  }

  receiver(queue: string, subQueueType?: 'deadLetter') {
    return this.client.createReceiver(queue, { subQueueType, maxAutoLockRenewalDurationInMs: 0 });
  }

  session(queue: string, id: string) {
    return this.client.acceptSession(queue, id, { maxAutoLockRenewalDurationInMs: 0 });
  }

  async receive(receiver: ServiceBusReceiver, count = 1) {
    const messages: ServiceBusReceivedMessage[] = [];
    while (messages.length < count) {
      const more = await receiver.receiveMessages(count - messages.length, { maxWaitTimeInMs: 20_000 });
      if (more.length === 0) throw new Error(`Only ${messages.length} of ${count} messages came.`);
      messages.push(...more);
    }
    return messages;
  }

  receiveAny(receiver: ServiceBusReceiver) {
    return receiver.receiveMessages(1, { maxWaitTimeInMs: this.patienceMs });
  }

  /** Lets that much time pass on the broker, with room for Azure to be late. */
  async elapse(ms: number) {
    if (this.emulator) this.emulator.advanceClock(ms);
    else await sleep(ms + 3000);
  }

  async close() {
    await Promise.all(this.clients.map((client) => client.close()));
    // The call is the same for a queue and a topic. Some names were never used.
    await Promise.allSettled(this.emulator ? [] : this.names.map((name) => this.admin.deleteQueue(name)));
    await this.emulator?.stop();
  }
}

export const bodies = (messages: { body: unknown }[]) => messages.map(({ body }) => body);
