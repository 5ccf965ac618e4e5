import rhea from 'rhea';
import { lastValueFrom } from 'rxjs';
import { jest } from '@jest/globals';
import { Module } from '@nestjs/common';
import { ClosedError, ServiceBusModule, ServiceBusRecord, ServiceBusServer } from '../../../lib/index.js';
import { SdkSessionLink } from '../../../lib/connection/sdk/session-link.js';
import { SlotUsage } from '../../../lib/processing/sessions/slot-usage.js';
import { TestBus } from '../../../lib/testing/index.js';
import { eventually } from '../../support/eventually.js';
import { fail, onEvent, onRequest, range } from '../../support/handlers.js';
import {
  Journal,
  cleanUp,
  deadLetters,
  drained,
  gate,
  logs,
  sendRaw,
  startApp,
  startBus,
  startClient,
} from '../../support/harness.js';
import { outcomesOf } from '../consume.js';
import { PARKING, entries, startLedger } from './ledger.js';

const keys = { reader: { key: 'k', rights: ['Listen'] } } as any;

describe('an endpoint that parks', () => {
  it.each([
    [{ sessions: false }, 'can park only sessions'],
    [{ receiveMode: 'receiveAndDelete' }, 'no message to park'],
    [{ prefetchCount: 4 }, '"prefetchCount" would let a message pass'],
  ])('refuses %j', (options, reason) => {
    expect(() => new ServiceBusServer({ queue: 'q', ...PARKING, ...options } as any)).toThrow(reason);
  });

  it('fails to start with too few deliveries, or without the right to peek', async () => {
    const { bus, replica } = await startLedger({
      queue: { maxDeliveryCount: 2 },
      keys,
      assume: { managementRights: 'listen-and-send' },
    });
    const connection = bus.connectionStringFor('reader');
    await expect(replica()).rejects.toThrow('"ledger" has maxDeliveryCount 2');
    await expect(replica({ connection })).rejects.toMatchObject({ name: 'UnauthorizedError' });
  });

  it('goes by the declared limit if it may not read the real one', async () => {
    const { bus, replica } = await startLedger({ keys });
    const options = { connection: bus.connectionStringFor('reader'), entity: { maxDeliveryCount: 1 } };
    await expect(replica(options)).rejects.toThrow('maxDeliveryCount 1');
  });

  it('needs only the Listen right, also on a partitioned subscription, and keeps two of ten deliveries spare', async () => {
    const subscriptions = { s: { requiresSession: true } };
    const bus = await startBus({ topics: { t: { subscriptions } }, keys, tier: 'Premium', partitions: 2 });
    const ran = new Journal<string>();
    const connection = bus.connectionStringFor('reader');
    const { server } = await startApp(
      bus,
      { connection, topic: 't', subscription: 's', ...PARKING, retry: { delayMs: 0 }, breaker: false },
      { controllers: [onEvent('e', (name) => ran.push(name) && name[1] === '1' && fail('no'))] },
    );
    await sendRaw(bus, 't', ...entries('A1', 'A2', 'B1', 'B2'));
    await drained(bus, 't/Subscriptions/s');
    expect(ran.filter((name) => name[0] === 'A')).toEqual(Array(8).fill('A1'));
    expect(logs).toContainEqual(
      expect.stringMatching(/^warn: .*cannot read the maxDeliveryCount.*assumes 10/),
    );
    expect(logs).toContainEqual(expect.stringContaining('after 8 attempts instead of 10'));
    const parked = await server.listParkedSessions('default');
    expect(parked.map(({ messageId }) => messageId).sort()).toEqual(['A1', 'B1']);
    await Promise.all(
      parked.map(({ sessionId, sequenceNumber }) =>
        server.resumeSession('default', sessionId, 'skip', sequenceNumber),
      ),
    );
    expect(ran.slice(16).sort()).toEqual(['A2', 'B2']);
  });

  it('parks nothing during an outage, and a resume then blames no message', async () => {
    const { bus, send, idle, replica, applied, apply } = await startLedger();
    let isDown = false;
    const { server, list, resume } = await replica(
      { retry: { maxAttempts: 3, delayMs: 10, maxDelayMs: 20 }, breaker: { after: 2, maxHoldMs: 60_000 } },
      (name) => (isDown ? fail('The database is down') : apply(name)),
    );
    await send('A2', 'A3');
    await idle();
    await send('E1');
    await idle();

    isDown = true;
    const outcomes = outcomesOf(server);
    await send('B1', 'B2', 'C1', 'D1');
    await outcomes.reach(25);
    expect((await resume('skip')).stillParked).toMatchObject({
      messageId: 'A3',
      reason: 'ResumeInterrupted',
    });
    expect(await list()).toHaveLength(1);
    isDown = false;
    await idle();
    // A second skip does not remove a message that was only waiting.
    expect(await resume('skip')).toEqual({ succeeded: 1, failed: 0, skipped: 0 });
    expect([...applied].sort()).toEqual(['A3', 'B1', 'B2', 'C1', 'D1', 'E1']);
    expect(deadLetters(bus, 'ledger')).toHaveLength(1);
  });

  it('runs nothing while it cannot tell whether a session is parked', async () => {
    const { send, idle, replica, applied } = await startLedger();
    const { server } = await replica();
    const peek = jest.spyOn(SdkSessionLink.prototype, 'peek').mockRejectedValue(new Error('Refused'));
    cleanUp(() => peek.mockRestore());
    await send('B1');
    await eventually(() => server.getActivity().ledger.waiting === 1);
    expect(logs).toContainEqual(expect.stringMatching(/^warn: .*its session may be parked.*Refused/));
    expect([...applied]).toEqual([]);
    peek.mockRestore();
    server.skipRetryDelays();
    await idle();
    expect([...applied]).toEqual(['B1']);
  });

  it('answers a failed request as ever, and keeps one behind a parked message waiting', async () => {
    const { bus, send, idle, replica, apply } = await startLedger();
    bus.createQueue('ledger.replies', { requiresSession: true });
    const { resume, list } = await replica({}, apply, [onRequest('ask', (text) => text || fail('no'))]);
    const client = startClient(bus, { queue: 'ledger' });
    const ask = (text) => lastValueFrom(client.send('ask', new ServiceBusRecord(text, { sessionId: 'A' })));
    await expect(ask('')).rejects.toMatchObject({ status: 'error' });
    expect(await list()).toEqual([]);

    await send('A2');
    const answer = ask('balance');
    await bus.until(() => bus.counts('ledger').deferred === 2);
    await idle();
    await resume('skip');
    expect(await answer).toBe('balance');
  });

  it('commits what a resumed handler sends together with its message, if it is transactional', async () => {
    const bus = await startBus({ queues: { ledger: { requiresSession: true }, out: {} } });
    let isPoisoned = true;
    const handler = (name, context) => {
      context.send('out', { body: name });
      if (name === 'A2' && isPoisoned) fail('no');
    };
    const { server } = await startApp(
      bus,
      { queue: 'ledger', transactional: true, ...PARKING },
      {
        controllers: [onEvent('e', handler)],
        imports: [ServiceBusModule.forFeature({ senders: { out: { queue: 'out' } } })],
      },
    );
    const sent = () => bus.messages('out').map(({ body }) => JSON.parse(body.toString()));
    await sendRaw(bus, 'ledger', ...entries('A1', 'A2', 'A3'));
    await drained(bus, 'ledger');
    await server.resumeSession('default', 'A', 'retry');
    expect(sent()).toEqual(['A1']);
    isPoisoned = false;
    expect(await server.resumeSession('default', 'A', 'retry')).toMatchObject({ succeeded: 2 });
    expect([sent(), bus.messages('ledger')]).toEqual([['A1', 'A2', 'A3'], []]);
  });

  it('gives a resumed handler the message as it arrived, also compressed or as an AMQP value, under a rate limit', async () => {
    const { bus, idle, replica, poisoned } = await startLedger();
    const seen = new Journal();
    const options = { retry: { maxAttempts: 1 }, rateLimit: { limit: 1_000, intervalMs: 1_000 } };
    const { resume } = await replica(options, (data, context) => {
      const {
        messageId,
        enqueuedTimeUtc,
        applicationProperties: { at, id, long } = {},
      } = context.getMessage();
      seen.push({ data, messageId, enqueuedTimeUtc, at, id, long, metadata: context.getMetadata() });
      if (poisoned.size > 0) fail('no');
    });
    const long = rhea.types.wrap_long(Buffer.from('7fffffffffffffff', 'hex'));
    const applicationProperties = {
      at: new Date(0),
      id: rhea.types.wrap_uuid(Buffer.alloc(16, 1)),
      long,
      tenant: 't',
    };
    const body = { at: new Date(0), long };
    await sendRaw(bus, 'ledger', {
      body,
      bodyType: 'value',
      applicationProperties,
      properties: { subject: 'e', groupId: 'A' },
    });
    await idle();
    const client = startClient(bus, { queue: 'ledger', compression: { aboveBytes: 1_024 } });
    await lastValueFrom(client.emit('e', new ServiceBusRecord('x'.repeat(5_000), { sessionId: 'B' })), {
      defaultValue: 0,
    });
    await idle();
    poisoned.clear();
    await resume('retry', 'A');
    await resume('retry', 'B');
    expect(seen).toHaveLength(4);
    expect(seen.slice(2)).toEqual(seen.slice(0, 2));
  });

  it('ends a resume between two messages when it closes, and the next replica finishes it', async () => {
    const { send, idle, replica, applied, apply } = await startLedger();
    let closing: Promise<void> | undefined;
    const first = await replica({}, (name) => {
      if (name === 'A3') closing = first.server.close();
      apply(name);
    });
    await send('A2', 'A3', 'A4');
    await idle();
    expect((await first.resume('skip')).stillParked).toMatchObject({
      messageId: 'A4',
      reason: 'ResumeInterrupted',
    });
    await closing;
    await expect(first.resume('retry')).rejects.toThrow(ClosedError);
    await expect(first.list()).rejects.toThrow(ClosedError);
    await (await replica()).resume('retry');
    expect([...applied]).toEqual(['A3', 'A4']);
  });

  it('settles in the test kit, which shows the attempt as parked', async () => {
    @Module({
      imports: [ServiceBusModule.forRoot({ queue: 'ledger', sessions: true, onDeadLetter: 'park-session' })],
      controllers: [onEvent('e', (name) => name === 'A1' && fail('no'))],
    })
    class AppModule {}
    const bus = await TestBus.start(AppModule, { timeoutMs: 25_000 });
    cleanUp(() => bus.close());
    await bus.publishRaw('ledger', entries('A1', 'A2'));
    await bus.settled();
    expect(bus.attempts().map(({ outcome }) => outcome)).toEqual([...Array(9).fill('retried'), 'parked']);
    await bus.app.get(ServiceBusServer).resumeSession('default', 'A', 'skip');
    expect([bus.completed(), bus.deadLettered()]).toMatchObject([[{ body: 'A2' }], [{ body: 'A1' }]]);

    await bus.publishRaw('ledger', entries('A1'));
    await bus.reset();
    await bus.publishRaw('ledger', entries('A2'));
    await bus.settled();
    expect(bus.completed()).toHaveLength(1);
  });
});

describe('the session slots in use', () => {
  it('count sessions and not messages, and leave out those that are parked or wait for a retry', async () => {
    const { send, replica, apply } = await startLedger();
    const proceed = gate();
    cleanUp(() => proceed.open());
    const { server } = await replica({ maxConcurrentSessions: 4, retry: { delayMs: 60_000 } }, (name) =>
      name[0] === 'A' ? apply(name) : proceed,
    );
    const slots = () => server.getSessionSlots('ledger');
    expect(slots()).toEqual({ inUse: 0, average: 0, limit: 4 });
    // Until the first sample, the average is only the current number.
    const sample = jest.spyOn(SlotUsage.prototype, 'sample');
    cleanUp(() => sample.mockRestore());
    await eventually(() => sample.mock.calls.length > 0);
    await send('A2', 'C1', ...range(50).map((n) => `B${n}`));
    await eventually(
      () => server.getActivity().ledger.waiting === 1 && slots().inUse === 2 && slots().average > 0,
    );
    proceed.open();
    await eventually(() => slots().inUse === 0);
    expect(slots().average).toBeGreaterThan(0);
  });
});
