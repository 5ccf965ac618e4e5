import { Socket } from 'node:net';
import { useInstrumenter } from '@azure/core-tracing';
import { ServiceBusClient } from '@azure/service-bus';
import { jest } from '@jest/globals';
import rhea from 'rhea';
import { ServiceBusClient as OlderClient } from 'service-bus-7.9';
import { Connection } from '../../lib/connection/connection.js';
import {
  BrokerUnavailableError,
  MessageTooLargeError,
  ServiceBusRecord,
  UnauthorizedError,
} from '../../lib/index.js';
import { changedParts, foreignMessage, sendEncoded, unreadableMessages } from '../support/foreign.js';
import { events, fail, onEvent } from '../support/handlers.js';
import {
  Journal,
  cleanUp,
  deadLetters,
  drained,
  gate,
  sdkClient,
  sendRaw,
  startApp,
  startBus,
  startClient,
} from '../support/harness.js';

/** A clean close would leave the timer of the SDK's wait for a session running. One that meets the loss hangs. */
async function dropAndClose(bus, client) {
  const context = client._connectionContext;
  const { connection } = context;
  const noticed = connection.isOpen() && new Promise((resolve) => connection.once('disconnected', resolve));
  bus.faults.dropConnections();
  await noticed;
  await context.waitForConnectionReset();
  await client.close();
}

function startFailingApp(bus, connection) {
  const retry = { queue: 'retries', maxAttempts: 3, delayMs: 0 };
  return startApp(
    bus,
    { connection, queue: 'work', retry },
    { controllers: [onEvent('e', () => fail('no'))] },
  );
}

async function changedInLastCopy(bus) {
  await bus.until(() => bus.counts('retries').deadLetter === 1);
  const letters = sdkClient(bus).createReceiver('retries', { subQueueType: 'deadLetter' });
  return changedParts(() => letters.receiveMessages(1));
}

describe.each([
  ['7.10.0', ServiceBusClient],
  ['7.9.5', OlderClient],
])('the private fields of SDK %s let us', (_, Client) => {
  async function setUp(key = 'RootManageSharedAccessKey') {
    const bus = await startBus({
      queues: { work: {}, retries: {}, ordered: { requiresSession: true } },
      keys: { reader: { key: 'k', rights: ['Listen'] } },
    });
    const connection = new Client(bus.connectionStringFor(key), { retryOptions: { maxRetries: 0 } });
    cleanUp(() => dropAndClose(bus, connection));
    return { bus, connection };
  }

  it("turn Nagle's algorithm off, also after a reconnect, and notice the loss at once", async () => {
    const { bus, connection } = await setUp();
    const setNoDelay = jest.spyOn(Socket.prototype, 'setNoDelay');
    cleanUp(() => setNoDelay.mockRestore());
    const tuned = () => new Set(setNoDelay.mock.contexts.filter((socket) => !socket.server)).size;
    const statuses = new Journal();
    const options = { connection, queue: 'work', operationTimeoutMs: 600_000 };
    const { server } = await startApp(bus, options, { controllers: [onEvent('e', () => {})] });
    server.status.subscribe((status) => statuses.push(status));
    expect(tuned()).toBe(1);
    bus.faults.dropConnections();
    expect(await statuses.reach(3)).toEqual(['connected', 'reconnecting', 'connected']);
    expect(tuned()).toBe(2);
  });

  it('start with no credit, grow the window, and release what we do not run', async () => {
    const { bus, connection } = await setUp();
    const release = gate();
    await sendRaw(bus, 'work', ...events('e', 400));
    const slow = new Journal();
    const controllers = [onEvent('e', (n) => n >= 100 && slow.push(n) && release)];
    const { server } = await startApp(
      bus,
      { connection, queue: 'work', autoStart: false, maxConcurrentCalls: 2 },
      { controllers },
    );
    expect(bus.counts('work').locked).toBe(0);
    server.resume();
    await slow.reach(2);
    await bus.until(() => bus.messages('work').length === 300 && bus.counts('work').locked > 2);
    await server.pause();
    await bus.until(() => bus.counts('work').locked === 2);
    expect(bus.messages('work').filter(({ deliveryCount }) => deliveryCount > 0)).toEqual([]);
    release.open();
  });

  it('settle by token a message that has a session id', async () => {
    const { bus, connection } = await setUp();
    const ran = [];
    const controllers = [onEvent('e', (n) => (ran.push(n), bus.faults.detachLinks('work')))];
    await startApp(bus, { connection, queue: 'work' }, { controllers });
    await sendRaw(bus, 'work', ...events('e', 1, { sessionId: 'a' }));
    await drained(bus, 'work');
    expect(ran).toEqual([0]);
  });

  it.each([false, true])(
    'leave no timer running after a loss that cut off requests (link open: %s)',
    async (isOpen) => {
      const { bus, connection } = await setUp();
      const source = new Connection({ connection }).openSource({ entity: 'work' });
      await sendRaw(bus, 'work', ...events('e', 1));
      const [message] = await connection
        .createReceiver('work', { maxAutoLockRenewalDurationInMs: 0 })
        .receiveMessages(1);
      if (isOpen) await source.renewLock(message as any);

      const timers = jest.spyOn(globalThis, 'setTimeout');
      cleanUp(() => timers.mockRestore());
      const heal = bus.faults.goSilent();
      const renewal = source.renewLock(message as any).catch((error) => error);
      await new Promise(setImmediate);
      bus.faults.dropConnections();
      heal();
      expect(await renewal).toBeInstanceOf(BrokerUnavailableError);
      await new Promise(setImmediate);
      const long = timers.mock.results.filter((_, call) => timers.mock.calls[call][1]! > 50_000);
      expect(long.length).toBeGreaterThan(0);
      expect(long.filter(({ value }: any) => !value._destroyed)).toEqual([]);
    },
  );

  it("send our own bytes, past the SDK's encoder", async () => {
    const { bus, connection } = await setUp();
    const sendMessages = jest.spyOn(Object.getPrototypeOf(connection.createSender('work')), 'sendMessages');
    cleanUp(() => sendMessages.mockRestore());
    const client = startClient(bus, { connection, queue: 'work' });
    await client.emit('alone', 0).toPromise();
    await Promise.all([1, 2].map((n) => client.emit('batched', n).toPromise()));
    expect(bus.messages('work').map(({ subject }) => subject)).toEqual(['alone', 'batched', 'batched']);
    expect(sendMessages).not.toHaveBeenCalled();
  });

  it("copy another language's message with its AMQP types, from one retry to the next", async () => {
    const { bus, connection } = await setUp();
    await sendRaw(bus, 'work', foreignMessage());
    await startFailingApp(bus, connection);
    expect(await changedInLastCopy(bus)).toEqual([]);
  });

  it.each(['work', 'ordered'])(
    'fetch a deferred message of %s with the properties that it first had',
    async (queue) => {
      const { bus, connection } = await setUp();
      const seen = new Journal();
      const handler = async (_, context) => {
        if (seen.length === 0) await context.defer();
        seen.push(context.getMessage());
      };
      const options = { connection, queue, sessions: queue === 'ordered', maxConcurrentSessions: 1 };
      const { server } = await startApp(bus, options, { controllers: [onEvent('e', handler)] });
      const id = Buffer.alloc(16, 1);
      const applicationProperties = { due: new Date(5_000), id: rhea.types.wrap_uuid(id) };
      await sendRaw(bus, queue, { subject: 'e', body: 1, sessionId: 'a', applicationProperties });
      const [{ sequenceNumber }] = await seen.reach(1);
      await server.processDeferred('default', [sequenceNumber]);
      expect(seen.map((message) => message.applicationProperties)).toEqual(
        Array(2).fill({ due: new Date(5_000), id: '01010101-0101-0101-0101-010101010101' }),
      );
    },
  );

  it('copy a deferred message with its AMQP types', async () => {
    const { bus, connection } = await setUp();
    const receiver = sdkClient(bus).createReceiver('work');
    await sendRaw(bus, 'work', foreignMessage());
    const [message] = await receiver.receiveMessages(1);
    await receiver.deferMessage(message);
    const { server } = await startFailingApp(bus, connection);
    await server.processDeferred('default', [message.sequenceNumber!]);
    expect(await changedInLastCopy(bus)).toEqual([]);
  });

  it.each(['work', 'ordered'])(
    'dead-letter and replay a body of %s that rhea cannot decode',
    async (queue) => {
      const { bus, connection } = await setUp();
      await sendEncoded(sdkClient(bus), queue, unreadableMessages());
      await sendRaw(bus, queue, ...events('e', 1, { sessionId: 'a' }));
      const attempts = [];
      const controllers = [onEvent('e', (_, context) => attempts.push(context.getAttempt()))];
      const options = { connection, queue, sessions: queue === 'ordered', maxConcurrentSessions: 1 };
      const { server } = await startApp(bus, options, { controllers });
      await drained(bus, queue);
      expect(attempts).toEqual([1]);
      expect(deadLetters(bus, queue).map(({ deadLetterReason }) => deadLetterReason)).toEqual(
        Array(2).fill('UndecodableBodyError'),
      );
      expect(await server.replayDeadLetters('default')).toMatchObject({ succeeded: 0 });
      expect(deadLetters(bus, queue)).toHaveLength(2);
    },
  );

  it('settle many messages in a few turns, each with a reason of its own', async () => {
    const { bus, connection } = await setUp();
    await sendRaw(bus, 'work', ...events('e', 100));
    const opened = new Connection({ connection });
    cleanUp(() => opened.close());
    const link = await opened.openSource({ entity: 'work' }).openLink();
    const received = new Journal();
    link.listen({ onMessage: (message) => received.push(message), onLost: () => {} });
    link.grant(100);
    await received.reach(100);

    const write = jest.spyOn(Socket.prototype, 'uncork');
    cleanUp(() => write.mockRestore());
    const reasonOf = ({ sequenceNumber }) => `reason ${sequenceNumber}`;
    await Promise.all(
      received.map((each) =>
        link.settle(each, { kind: 'dead-letter', reason: reasonOf(each), description: '' }),
      ),
    );
    const letters = deadLetters(bus, 'work');
    expect(letters.filter((each) => each.deadLetterReason === reasonOf(each))).toHaveLength(100);
    expect(write.mock.contexts.filter((socket: any) => !socket.server).length).toBeLessThan(20);
  });

  it('write the frames of one turn in one system call', async () => {
    const { bus, connection } = await setUp();
    const client = startClient(bus, { connection, queue: 'ordered' });
    await client.connect();
    const writev = jest.spyOn(Socket.prototype, '_writev');
    cleanUp(() => writev.mockRestore());
    const records = ['a', 'b', 'c'].map((sessionId) => new ServiceBusRecord(0, { sessionId }));
    await Promise.all(records.map((record) => client.emit('e', record).toPromise()));
    const ours = writev.mock.calls.filter((_, call) => !(writev.mock.contexts[call] as any).server);
    expect(ours.map(([frames]) => frames.length)).toEqual([3]);
  });

  it.each(['work', 'ordered'])(
    "skip the SDK's span for each message of %s, which would never end",
    async (queue) => {
      const { bus, connection } = await setUp();
      const spans = [];
      const span = {
        end() {},
        isRecording: () => false,
        setAttribute() {},
        setStatus() {},
        recordException() {},
      };
      const tracingContext = { getValue() {}, setValue: () => tracingContext };
      useInstrumenter({
        startSpan: (name) => (spans.push(name), { span, tracingContext }),
        withContext: (_, callback, ...args) => callback(...args),
        createRequestHeaders: () => ({}),
      } as any);
      cleanUp(() => useInstrumenter(undefined as any));
      const options = { connection, queue, sessions: queue === 'ordered', maxConcurrentSessions: 1 };
      await startApp(bus, options, { controllers: [onEvent('e', () => {})] });
      await connection.createSender(queue).sendMessages(events('e', 3, { sessionId: 'a' }));
      await drained(bus, queue);
      expect(spans).toContain('ServiceBusSender.send');
      expect(spans.filter((name) => name.endsWith('.process'))).toEqual([]);
    },
  );

  it('read session state as bytes, and clear it', async () => {
    const { bus, connection } = await setUp();
    const states: unknown[] = [];
    const controllers = [
      onEvent('e', async (n, context) => {
        states.push(await context.getSession().getStateBytes());
        await context.getSession().setState(n === 0 ? 7 : null);
      }),
    ];
    await startApp(
      bus,
      { connection, queue: 'ordered', sessions: true, maxConcurrentSessions: 1 },
      { controllers },
    );
    await sendRaw(bus, 'ordered', ...events('e', 2, { sessionId: 'a' }));
    await drained(bus, 'ordered');
    expect(states).toEqual([undefined, Buffer.from('7')]);
    expect(await sdkClient(bus).listMessageSessions('ordered').next()).toMatchObject({ done: true });
  });

  it('learn why a sender was refused, and its size limit', async () => {
    const { bus, connection } = await setUp('reader');
    await expect(startClient(bus, { connection, queue: 'work' }).connect()).rejects.toBeInstanceOf(
      UnauthorizedError,
    );
    const writer = await setUp();
    const client = startClient(writer.bus, { connection: writer.connection, queue: 'work' });
    const error = await client
      .emit('e', Buffer.alloc(300_000))
      .toPromise()
      .catch((thrown) => thrown);
    expect(error).toBeInstanceOf(MessageTooLargeError);
    expect([error.limit, error.cause]).toEqual([262_144, undefined]);
  });
});
