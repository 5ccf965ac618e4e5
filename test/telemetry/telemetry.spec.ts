import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { SpanKind, SpanStatusCode, context, metrics, propagation, trace } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { lastValueFrom, map } from 'rxjs';
import {
  DeadLetterException,
  SERVICE_BUS,
  ServiceBusModule,
  ServiceBusRecordBuilder,
  getSenderToken,
} from '../../lib/index.js';
import { Outbox, OutboxModule } from '../../lib/outbox/index.js';
import { memoryStore } from '../support/memory-store.js';
import { fail, onBatch, onEvent, onRequest, range } from '../support/handlers.js';
import {
  Journal,
  cleanUp,
  createApp,
  drained,
  gate,
  logs,
  sendRaw,
  startApp,
  startBus,
  startClient,
} from '../support/harness.js';

const TRACE_ID = '4bf92f3577b34da6a3ce929d0e0e4736';
const SPAN_ID = '00f067aa0ba902b7';
const TRACEPARENT = `00-${TRACE_ID}-${SPAN_ID}-01`;

const spans = new Journal();
const named = (name) => spans.filter((span) => span.name === name);
const reached = async (name, count = 1) => (
  await spans.until(() => named(name).length >= count),
  named(name)
);
const idOf = (span) => span.spanContext().spanId;
const parentOf = (span) => spans.find((other) => idOf(other) === span.parentSpanContext?.spanId);
const lineage = (span) => (span ? [span.name, ...lineage(parentOf(span))] : []);

function inSpan(name, work: () => unknown) {
  return trace.getTracer('test').startActiveSpan(name, async (span) => {
    try {
      return await work();
    } finally {
      span.end();
    }
  });
}

async function start(controllers, options = {}, imports: unknown[] = []) {
  const bus = await startBus({ queues: { q: {}, retries: {}, 'q.replies': { requiresSession: true } } });
  const { app, server } = await startApp(
    bus,
    { queue: 'q', ...options },
    { controllers, imports: [ServiceBusModule.forFeature({ senders: { q: { queue: 'q' } } }), ...imports] },
  );
  return { bus, app, server, sender: app.get(getSenderToken('q')) };
}

describe('without an OpenTelemetry SDK', () => {
  it('adds nothing to a message, and handles one that has a trace', async () => {
    const seen = new Journal();
    const { bus, sender } = await start([onEvent('e', (_, context) => seen.push(context.getMetadata()))]);
    await sender.send({ pattern: 'e', body: 1 });
    await sendRaw(bus, 'q', { subject: 'e', body: 1, applicationProperties: { traceparent: TRACEPARENT } });
    expect(await seen.reach(2)).toEqual([{}, { traceparent: TRACEPARENT }]);
  });
});

describe('traces', () => {
  beforeAll(() => {
    const done = async () => {};
    const collector = {
      onStart() {},
      onEnd: (span) => void spans.push(span),
      forceFlush: done,
      shutdown: done,
    };
    new NodeTracerProvider({ spanProcessors: [collector] }).register();
  });
  beforeEach(() => void spans.splice(0));
  afterAll(() => [trace, context, propagation].forEach((api) => api.disable()));

  it('give a batch a trace of its own, which links to the span of every message', async () => {
    const handler = onBatch('e', () => inSpan('insert', () => {}), { maxSize: 3, maxWaitMs: 600_000 });
    const { sender } = await start([handler]);
    await Promise.all(
      range(3).map((n) => inSpan(`caller ${n}`, () => sender.send({ pattern: 'e', body: n }))),
    );
    const processed = await reached('process q', 4);
    const batch = parentOf(named('insert')[0]);
    expect([lineage(batch), batch.attributes['messaging.batch.message_count']]).toEqual([['process q'], 3]);
    const linked = batch.links.map((link) => processed.find((span) => idOf(span) === link.context.spanId));
    expect(new Set(linked.map((span) => lineage(span).at(-1)))).toEqual(
      new Set(range(3).map((n) => `caller ${n}`)),
    );
  });

  it.each([
    ['under lock', {}],
    ['through a retry queue', { queue: 'retries' }],
  ])('keep ten messages of one batch apart, also after a retry %s', async (_, retry) => {
    const allRunning = gate();
    let running = 0;
    const handler = onEvent('e', async (n, context) => {
      if (++running === 10) allRunning.open();
      await allRunning;
      await inSpan(`work ${n}`, () => n % 3 === 0 && context.getAttempt() === 1 && fail('again'));
    });
    const { sender } = await start([handler], { retry: { delayMs: 1, ...retry } });
    await Promise.all(
      range(10).map((n) => inSpan(`caller ${n}`, () => sender.send({ pattern: 'e', body: n }))),
    );
    await reached('process q', 14);

    for (const n of range(10)) {
      const expected = [`work ${n}`, 'process q', 'send q', `caller ${n}`];
      expect(named(`work ${n}`).map(lineage)).toEqual(n % 3 === 0 ? [expected, expected] : [expected]);
    }
  });

  it('follow the messaging conventions, for a bare server and client too', async () => {
    const bus = await startBus({ topics: { t: { subscriptions: { s: { requiresSession: true } } } } });
    await startApp(
      bus,
      { topic: 't', subscription: 's', sessions: true },
      { kind: 'bare', controllers: [onEvent('e', () => {})] },
    );
    const record = new ServiceBusRecordBuilder('secret')
      .setOptions({ messageId: 'm', correlationId: 'c', sessionId: 'a' })
      .build();
    await inSpan('caller', () => lastValueFrom(startClient(bus, { topic: 't' }).emit('e', record)));
    const [[send], [process]] = [await reached('send t'), await reached('process t')];

    const shared = {
      'messaging.system': 'servicebus',
      'messaging.destination.name': 't',
      'messaging.message.id': 'm',
      'messaging.message.conversation_id': 'c',
      'server.address': '127.0.0.1',
      'server.port': bus.port,
      'nestjs_servicebus.pattern': 'e',
      'nestjs_servicebus.session.id': 'a',
    };
    expect(send.attributes).toEqual({
      ...shared,
      'messaging.operation.name': 'send',
      'messaging.operation.type': 'send',
    });
    expect(process.attributes).toEqual({
      ...shared,
      'messaging.operation.name': 'process',
      'messaging.operation.type': 'process',
      'messaging.destination.subscription.name': 's',
      'azure.servicebus.message.delivery_count': 1,
      'azure.servicebus.message.enqueued_time': expect.any(Number),
      'nestjs_servicebus.endpoint': 'default',
      'nestjs_servicebus.attempt': 1,
    });
    expect([send.kind, process.kind]).toEqual([SpanKind.PRODUCER, SpanKind.CONSUMER]);
    expect(lineage(process)).toEqual(['process t', 'send t', 'caller']);
    expect(process.links.map(({ context }) => context.spanId)).toEqual([idOf(send)]);
  });

  it('are written as traceparent and Diagnostic-Id by every way of sending', async () => {
    const { bus, sender } = await start([onEvent('e', () => {})], { autoStart: false });
    const message = { pattern: 'e', body: 1 };
    await sender.send([message, message]);
    await sender.send(
      (async function* () {
        yield message;
      })(),
    );
    await sender.schedule(message, new Date(Date.now() + 60_000));

    expect(spans.map(({ name }) => name)).toEqual(['send q', 'send q', 'schedule q']);
    expect(spans[0].attributes['messaging.batch.message_count']).toBe(2);
    expect(bus.messages('q').map(({ applicationProperties }) => applicationProperties)).toEqual(
      [spans[0], ...spans].map((span) => {
        const traceparent = `00-${span.spanContext().traceId}-${idOf(span)}-01`;
        return { traceparent, 'Diagnostic-Id': traceparent };
      }),
    );
  });

  it("keep the caller's own trace, and give way in a header that is nearly full", async () => {
    const { bus, sender } = await start([onEvent('e', () => {})], { autoStart: false });
    await sender.send({ body: 1, applicationProperties: { traceparent: TRACEPARENT } });
    const full = { a: 'x'.repeat(32_580), b: 'x'.repeat(32_580) };
    await sender.send({ body: 1, applicationProperties: full });
    expect(bus.messages('q').map(({ applicationProperties }) => applicationProperties)).toEqual([
      { traceparent: TRACEPARENT, 'Diagnostic-Id': TRACEPARENT },
      full,
    ]);
  });

  it.each([
    [{ 'Diagnostic-Id': TRACEPARENT }, true],
    [{ traceparent: TRACEPARENT, 'Diagnostic-Id': '|old.1.' }, true],
    [{ traceparent: 7, baggage: 7, 'Diagnostic-Id': TRACEPARENT }, true],
    [{ traceparent: new Date(0), 'Diagnostic-Id': `00-${'0'.repeat(32)}-${SPAN_ID}-01` }, false],
  ])('are read from %j: %s', async (applicationProperties, continues) => {
    const { bus } = (await inSpan('start-up', () => start([onEvent('e', () => {})]))) as any;
    await sendRaw(bus, 'q', { subject: 'e', body: 1, applicationProperties });
    const [span] = await reached('process q');
    expect(span.status.code).toBe(SpanStatusCode.UNSET);
    expect(span.parentSpanContext?.spanId).toBe(continues ? SPAN_ID : undefined);
  });

  it('carry baggage, and a decision not to sample', async () => {
    const seen = new Journal();
    const handler = onEvent('e', async () => {
      await inSpan('work', () => {});
      seen.push([
        trace.getActiveSpan()?.spanContext().traceId,
        propagation.getActiveBaggage()?.getEntry('tenant')?.value,
      ]);
    });
    const { sender } = await start([handler]);
    const caller = propagation.extract(context.active(), {
      traceparent: `00-${TRACE_ID}-${SPAN_ID}-00`,
      baggage: 'tenant=a',
    });
    await context.with(caller, () => sender.send({ pattern: 'e', body: 1 }));
    expect(await seen.reach(1)).toEqual([[TRACE_ID, 'a']]);
    expect(spans).toHaveLength(0);
  });

  it('show what failed, also when no handler ran, and hold no key', async () => {
    const { bus, sender } = await start([onEvent('e', () => fail('SharedAccessKey=hunter2'))], {
      retry: { maxAttempts: 1 },
    });
    await sender.send({ pattern: 'e', body: 1 });
    await reached('process q');
    await sendRaw(bus, 'q', { subject: 'e', body: Buffer.from('{'), contentType: 'application/json' });
    await reached('process q', 2);
    await expect(sender.send({ body: Buffer.alloc(300_000) })).rejects.toThrow();
    expect(() => sender.encode({ body: 1, sessionId: '' })).toThrow();

    const failed = spans.filter(({ status }) => status.code === SpanStatusCode.ERROR);
    expect(failed.map(({ name, attributes }) => [name, attributes['error.type']])).toEqual([
      ['process q', 'Error'],
      ['process q', 'UndecodableBodyError'],
      ['send q', 'MessageTooLargeError'],
      ['create q', 'InvalidMessageError'],
    ]);
    expect(failed[0].events[0].attributes['exception.stacktrace']).toContain('SharedAccessKey');
    expect(JSON.stringify(failed.map(({ status, events }) => [status, events]))).not.toContain('hunter2');
  });

  it("span a request to its reply, which arrives in its caller's trace", async () => {
    const { bus } = await start([onRequest('r', (n) => (n < 2 ? n : fail('private')))]);
    const client = startClient(bus, { queue: 'q' });
    const call = (n) =>
      lastValueFrom(
        client.send('r', n).pipe(map(() => trace.getTracer('test').startSpan(`reply ${n}`).end())),
      );
    for (const n of range(3)) await inSpan(`caller ${n}`, () => call(n).catch(() => {}));

    expect((await reached('process q', 3)).map(lineage)).toEqual(
      range(3).map((n) => ['process q', 'request q', `caller ${n}`]),
    );
    expect(lineage(named('reply 1')[0])).toEqual(['reply 1', 'caller 1']);
    expect(named('request q').map(({ kind, status }) => [kind, status.code, status.message])).toEqual([
      [SpanKind.CLIENT, SpanStatusCode.UNSET, undefined],
      [SpanKind.CLIENT, SpanStatusCode.UNSET, undefined],
      [SpanKind.CLIENT, SpanStatusCode.ERROR, undefined],
    ]);
  });

  it('end the span of a request that times out, is given up or is refused', async () => {
    const { bus } = await start([onRequest('r', () => 1)], { autoStart: false });
    const client = startClient(bus, { queue: 'q' });
    const subscription = client.send('r', 1).subscribe();
    await bus.until(() => bus.counts('q').active === 1);
    subscription.unsubscribe();
    const hasty = new ServiceBusRecordBuilder(1).setOptions({ timeoutMs: 1 }).build();
    for (const data of [hasty, new Map()])
      await expect(lastValueFrom(client.send('r', data))).rejects.toThrow();
    expect(spans.map(({ attributes }) => attributes['error.type'])).toEqual([
      undefined,
      'RequestTimeoutError',
      'InvalidMessageError',
    ]);
  });

  it('show the failure of a request whose id is already waiting', async () => {
    const { bus } = await start([onRequest('r', () => 1)], { autoStart: false });
    const client = startClient(bus, { queue: 'q' });
    const record = new ServiceBusRecordBuilder(1).setOptions({ messageId: 'same' }).build();
    const first = client.send('r', record).subscribe();
    await expect(lastValueFrom(client.send('r', record))).rejects.toThrow('already waiting');
    expect(spans.map(({ attributes }) => attributes['error.type'])).toEqual(['InvalidMessageError']);
    first.unsubscribe();
  });

  it('pass through the outbox, whose send is inside the trace of one message and linked to those of several', async () => {
    const { app } = await start([onEvent('e', (n) => inSpan(`work ${n}`, () => {}))], {}, [
      OutboxModule.forRoot({ store: memoryStore(), relay: false }),
    ]);
    const outbox: Outbox = app.get(Outbox);
    for (const n of range(3))
      await inSpan(`caller ${n}`, () =>
        outbox.add({}, 'q', { pattern: 'e', body: n, sessionId: n < 2 ? 'a' : 'b' }),
      );
    await inSpan('relay', () => outbox.flush());
    await reached('process q', 3);

    for (const n of range(3))
      expect(lineage(named(`work ${n}`)[0])).toEqual([`work ${n}`, 'process q', 'create q', `caller ${n}`]);
    const [several, one] = named('send q').sort((a, b) => b.links.length - a.links.length);
    expect(several.links.map(({ context }) => context.spanId)).toEqual(
      named('create q').slice(0, 2).map(idOf),
    );
    expect([lineage(several), lineage(one)]).toEqual([['send q'], ['send q', 'create q', 'caller 2']]);
  });
});

describe('metrics', () => {
  class Reader extends MetricReader {
    async onForceFlush() {}
    async onShutdown() {}
  }
  let reader: Reader;
  beforeEach(() => {
    reader = new Reader();
    metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
  });
  afterEach(() => metrics.disable());

  /** Values by the given labels. */
  async function read(name, ...labels: string[]): Promise<Record<string, any>> {
    const { resourceMetrics } = await reader.collect();
    const metric = resourceMetrics.scopeMetrics[0].metrics.find(({ descriptor }) => descriptor.name === name);
    const points: any[] = metric?.dataPoints ?? [];
    return Object.fromEntries(
      points.map(({ attributes, value }) => [
        labels
          .map((label) => attributes[label])
          .join(' ')
          .trim(),
        value,
      ]),
    );
  }

  it('count attempts by outcome, and time them and the wait for the first', async () => {
    const handlers = [
      onEvent('flaky', (_, context) => context.getAttempt() === 1 && fail('no')),
      onEvent('bad', () => Promise.reject(new DeadLetterException({ reason: 'Bad' }))),
    ];
    const { bus, server, sender } = await start(handlers, { retry: { delayMs: 1 } });
    await sender.send(['flaky', 'bad'].map((pattern) => ({ pattern, body: 1 })));
    await drained(bus, 'q');
    await server.replayDeadLetters('default');

    expect(
      await read(
        'messaging.client.consumed.messages',
        'nestjs_servicebus.pattern',
        'nestjs_servicebus.outcome',
      ),
    ).toEqual({
      'flaky retried': 1,
      'flaky completed': 1,
      'bad dead-lettered': 1,
    });
    expect(await read('messaging.process.duration', 'nestjs_servicebus.pattern', 'error.type')).toMatchObject(
      {
        flaky: { count: 1, buckets: { boundaries: expect.arrayContaining([0.005]) } },
        'flaky Error': { count: 1 },
        'bad DeadLetterException': { count: 2 },
      },
    );
    expect(await read('nestjs_servicebus.queue.duration', 'nestjs_servicebus.endpoint')).toMatchObject({
      default: { count: 2 },
    });
  });

  it('label the subjects of a wildcard with the most specific pattern that is declared', async () => {
    const { bus, sender } = await start([onEvent('order.#', () => {}), onEvent('order.*', () => {})], {
      wildcards: true,
    });
    await sender.send(['order.1', 'order.2', 'order.3.paid'].map((pattern) => ({ pattern, body: 1 })));
    await drained(bus, 'q');
    expect(await read('messaging.client.consumed.messages', 'nestjs_servicebus.pattern')).toEqual({
      'order.*': 2,
      'order.#': 1,
    });
  });

  it('count and time what is sent, with the error of an attempt that failed', async () => {
    const { bus, sender } = await start([onEvent('e', () => {})]);
    bus.faults.serverBusy({ times: 1, operations: ['send'] });
    await sender.send(range(3).map((body) => ({ pattern: 'e', body })));
    await sender.schedule({ pattern: 'e', body: 1 }, new Date(Date.now() + 60_000));
    const labels = ['messaging.destination.name', 'messaging.operation.name', 'error.type'];
    expect(await read('messaging.client.sent.messages', ...labels)).toEqual({
      'q send BrokerUnavailableError': 3,
      'q send': 3,
      'q schedule': 1,
    });
    expect(await read('messaging.client.operation.duration', ...labels)).toMatchObject({
      'q send': { count: 1 },
    });
  });

  it('give the time in the queue in seconds', async () => {
    const bus = await startBus({ queues: { q: {} }, clockOffsetMs: -120_000 });
    await sendRaw(bus, 'q', { subject: 'e', body: 1 });
    bus.advanceClock(120_000);
    await startApp(bus, { queue: 'q' }, { controllers: [onEvent('e', () => {})] });
    await drained(bus, 'q');
    expect(Math.floor((await read('nestjs_servicebus.queue.duration'))[''].sum / 60)).toBe(2);
  });

  it('have bounded labels, whatever patterns arrive and errors are thrown', async () => {
    const handler = onEvent('e', (n) => Promise.reject(Object.assign(new Error('no'), { name: `E${n}` })));
    const { bus, sender } = await start([handler], { retry: { maxAttempts: 1 }, unhandled: 'complete' });
    await sender.send(range(50).flatMap((n) => ['e', `stray ${n}`].map((pattern) => ({ pattern, body: n }))));
    await drained(bus, 'q');

    expect(await read('messaging.client.consumed.messages', 'nestjs_servicebus.pattern')).toEqual({
      e: 50,
      _OTHER: 50,
    });
    const durations = await read('messaging.process.duration', 'nestjs_servicebus.pattern', 'error.type');
    expect(Object.keys(durations)).toHaveLength(34);
    expect(durations['e _OTHER'].count).toBe(18);
  });

  it('show the messages in flight, an outage and its end', async () => {
    const [entered, release] = [gate(), gate()];
    const { bus, sender } = await start(
      [onEvent('fails', () => fail('no')), onEvent('slow', () => (entered.open(), release))],
      { retry: { delayMs: 60_000 }, breaker: { after: 1 } },
    );
    cleanUp(() => release.open());
    const logged = (text) => logs.until((lines) => lines.some((line) => line.includes(text)));
    await sender.send(['fails', 'slow'].map((pattern) => ({ pattern, body: 1 })));
    await Promise.all([entered, logged('is retried')]);
    expect(await read('nestjs_servicebus.in_flight', 'nestjs_servicebus.state')).toEqual({
      running: 1,
      waiting: 1,
    });
    expect(Object.values(await read('nestjs_servicebus.open_breakers'))).toEqual([1]);

    const connection = async () => [
      await read('nestjs_servicebus.outage'),
      await read('nestjs_servicebus.reconnects'),
    ];
    const heal = bus.faults.refuseConnections();
    bus.faults.dropConnections();
    await logged('cannot receive');
    expect(await connection()).toEqual([{ '': 1 }, { '': 0 }]);
    heal();
    await logged('receives again');
    expect(await connection()).toEqual([{ '': 0 }, { '': 1 }]);
  });

  it("show the outbox's backlog, and leave its database alone after shutdown", async () => {
    let reads = 0;
    const store = {
      ...memoryStore(),
      stats: async () => (reads++, { backlog: 3, oldestAgeMs: 1_500, parked: 1 }),
    };
    const { app } = await start([onEvent('e', () => {})], {}, [
      OutboxModule.forRoot({ store, relay: false }),
    ]);
    const values: unknown[] = [];
    for (const name of ['backlog', 'oldest_age', 'parked'])
      values.push((await read(`nestjs_servicebus.outbox.${name}`))['']);
    expect(values).toEqual([3, 1.5, 1]);

    await app.close();
    await reader.collect();
    expect(reads).toBe(3);
  });
});

describe("Nest's own hooks", () => {
  it("run each attempt inside the processing hooks, with the dispatch hook's metadata", async () => {
    const bus = await startBus({ queues: { q: {}, 'q.replies': { requiresSession: true } } });
    const storage = new AsyncLocalStorage();
    const calls = new Journal();
    const handle = async (_, context) => {
      await Promise.resolve();
      calls.push(`handle ${storage.getStore() as string}`);
      return context.getPattern() === 'e' && context.getAttempt() === 1 ? fail('again') : 'reply';
    };
    const { server, start } = await createApp(
      bus,
      { queue: 'q', retry: { delayMs: 1 } },
      { controllers: [onEvent('e', handle), onRequest('r', handle)] },
    );
    server.setOnProcessingStartHook((transport, context: any, done) => {
      calls.push(`start ${context.getPattern()} ${transport === SERVICE_BUS}`);
      void storage.run(context.getMetadata().user, done);
    });
    server.setOnProcessingEndHook(() => void calls.push(`end ${storage.getStore() as string}`));
    await start();

    const client = startClient(bus, { queue: 'q' });
    client.setOnDispatchHook((packet) => void (packet.metadata = { user: 'hook' }));
    client.emit('e', 1);
    await calls.reach(6);
    await lastValueFrom(
      client.send(
        'r',
        new ServiceBusRecordBuilder(1).setOptions({ applicationProperties: { user: 'own' } }).build(),
      ),
    );

    const attempt = (pattern, user) => [`start ${pattern} true`, `handle ${user}`, `end ${user}`];
    expect(await calls.reach(9)).toEqual([
      ...attempt('e', 'hook'),
      ...attempt('e', 'hook'),
      ...attempt('r', 'own'),
    ]);
  });

  it('take effect when they are set after the first message', async () => {
    const bus = await startBus({ queues: { q: {} } });
    const calls = new Journal();
    const controllers = [onEvent('e', () => void calls.push('handle'))];
    const { server } = await startApp(bus, { queue: 'q' }, { controllers });
    const client = startClient(bus, { queue: 'q' });
    client.emit('e', 1);
    await calls.reach(1);
    server.setOnProcessingEndHook(() => void calls.push('end'));
    client.emit('e', 2);
    expect(await calls.reach(3)).toEqual(['handle', 'handle', 'end']);
  });
});
