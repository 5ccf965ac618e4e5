import { UseFilters, UseGuards, UseInterceptors } from '@nestjs/common';
import { ClientsModule, RpcException } from '@nestjs/microservices';
import { EMPTY, Subject, concat, firstValueFrom, from, lastValueFrom, of, throwError, timeout } from 'rxjs';
import {
  ClosedError,
  DeadLetterException,
  EntityNotFoundError,
  RequestTimeoutError,
  RetryLaterException,
  ServiceBusClientProxy,
} from '../../lib/index.js';
import { fail, onEvent, onRequest, range } from '../support/handlers.js';
import {
  Journal,
  deadLetters,
  drained,
  gate,
  logs,
  sdkClient,
  sendRaw,
  startApp,
  startBus,
  startClient,
} from '../support/harness.js';
import { INTERNAL, all, foreignRequest, queues, record, serve } from '../support/requests.js';

describe.each(['standalone', 'bare'])('a request to a %s server', (kind) => {
  it('gets a value, a promise or an Observable, by string or object pattern', async () => {
    const { client } = await serve(
      [
        onRequest('value', (n) => n + 1),
        onRequest({ cmd: 'promise', v: 1 }, async (n) => n + 2),
        onRequest('stream', (n) => from(range(n))),
      ],
      { kind },
    );
    expect(await all(client.send('value', 1))).toEqual([2]);
    expect(await all(client.send({ v: 1, cmd: 'promise' }, 1))).toEqual([3]);
    expect(await all(client.send('stream', 40))).toEqual(range(40));
  });

  it("gets Nest's errors, and is then completed", async () => {
    const { client, bus } = await serve(
      [
        onRequest('error', () => fail('secret')),
        onRequest('rpc', () => throwError(() => new RpcException('no stock'))),
        onRequest('object', () => Promise.reject(new RpcException({ code: 7 }))),
        onRequest('guarded', () => 1, {}, UseGuards({ canActivate: () => false })),
      ],
      { kind },
    );
    await expect(all(client.send('error', 1))).rejects.toEqual(INTERNAL);
    await expect(all(client.send('rpc', 1))).rejects.toEqual({ status: 'error', message: 'no stock' });
    await expect(all(client.send('object', 1))).rejects.toEqual({ code: 7 });
    await expect(all(client.send('guarded', 1))).rejects.toEqual({
      status: 'error',
      message: 'Forbidden resource',
    });
    await expect(all(client.send('unknown', 1))).rejects.toMatch(/no matching message handler/);
    await drained(bus, 'work');
    expect(deadLetters(bus, 'work')).toEqual([]);
  });
});

describe('replies', () => {
  it('keep falsy values and bytes, and an empty end has no value', async () => {
    const values = [0, false, '', null, Buffer.from([1, 255])];
    const { client } = await serve([onRequest('nth', (n) => values[n]), onRequest('empty', () => EMPTY)]);
    for (const [n, value] of values.entries()) expect(await all(client.send('nth', n))).toEqual([value]);
    expect(await all(client.send('nth', 99))).toEqual([]);
    expect(await all(client.send('empty', 1))).toEqual([]);
  });

  it('stream as they are produced, and may end in an error', async () => {
    const source = new Subject();
    const { client } = await serve([onRequest('watch', () => concat(of('first'), source))]);
    const seen = new Journal();
    client
      .send('watch', 1)
      .subscribe({ next: (value) => seen.push(value), error: (error) => seen.push(error) });
    await seen.reach(1);
    source.next('second');
    source.error(new RpcException('gone'));
    expect(await seen.reach(3)).toEqual(['first', 'second', { status: 'error', message: 'gone' }]);
  });

  it.each([
    ['too large', 'x'.repeat(300_000)],
    ['not JSON', new Set()],
  ])('stop with an error at a value that is %s', async (_, bad) => {
    const { client } = await serve([onRequest('list', () => of(0, 1, bad, 3))]);
    const seen = new Journal();
    client
      .send('list', 1)
      .subscribe({ next: (value) => seen.push(value), error: (error) => seen.push(error) });
    expect(await seen.reach(3)).toEqual([0, 1, INTERNAL]);
  });

  it('reach the right caller among many, over one session per client', async () => {
    const { client, bus } = await serve([onRequest('echo', (n) => n)]);
    const other = startClient(bus, { queue: 'work' });
    const answers = await Promise.all(
      range(1200).map((n) => firstValueFrom((n % 2 ? client : other).send('echo', n))),
    );
    expect(answers).toEqual(range(1200));
    expect(bus.links().filter(({ sessionId }) => sessionId)).toHaveLength(2);
    await drained(bus, 'work.replies');
  });

  it('carry what a filter gives, and an error if it gives nothing', async () => {
    const filter = (result) => UseFilters({ catch: () => result });
    const { client } = await serve([
      onRequest('value', () => fail('x'), {}, filter(of('fallback'))),
      onRequest('nothing', () => fail('x'), {}, filter(EMPTY)),
      onRequest('falsy', () => fail('x'), {}, filter(throwError(() => 0))),
      onRequest('error', () => fail('x'), {}, filter(throwError(() => new Error('told')))),
    ]);
    expect(await all(client.send('value', 1))).toEqual(['fallback']);
    await expect(all(client.send('nothing', 1))).rejects.toEqual(INTERNAL);
    await expect(all(client.send('falsy', 1))).rejects.toEqual(INTERNAL);
    await expect(all(client.send('error', 1))).rejects.toEqual({ status: 'error', message: 'told' });
  });

  it("tell of an interceptor's timeout at once, but the request stays locked until its handler ends", async () => {
    const release = gate();
    const impatient = UseInterceptors({ intercept: (_, next) => next.handle().pipe(timeout(1)) });
    const { client, bus } = await serve([onRequest('slow', () => release, {}, impatient)]);
    await expect(all(client.send('slow', 1))).rejects.toEqual(INTERNAL);
    expect(bus.counts('work').locked).toBe(1);
    release.open();
    await drained(bus, 'work');
  });

  it('from a responder in another language need no properties', async () => {
    const bus = await startBus({ queues });
    const answer = firstValueFrom(startClient(bus, { queue: 'work' }).send('ask', { n: 20 }));
    const [request] = await sdkClient(bus).createReceiver('work').receiveMessages(1);
    expect(request).toMatchObject({ subject: 'ask', body: { n: 20 }, replyTo: 'work.replies' });
    expect(request.applicationProperties!['nest-timeout']).toBeGreaterThan(25_000);
    await sendRaw(bus, 'work.replies', {
      body: 21,
      sessionId: request.replyToSessionId,
      correlationId: request.messageId,
    });
    expect(await answer).toBe(21);
  });

  it('to a caller in another language follow the wire format', async () => {
    const { bus } = await serve([
      onRequest('ask', () => record('<a/>', { contentType: 'text/xml', applicationProperties: { v: 2 } })),
    ]);
    await sendRaw(bus, 'work', foreignRequest());
    await drained(bus, 'work');
    const [reply] = bus.messages('work.replies');
    expect(reply).toMatchObject({
      sessionId: 's',
      correlationId: 'r1',
      contentType: 'text/xml',
      timeToLive: 3_600_000,
    });
    expect(reply.applicationProperties).toEqual({ v: 2, 'nest-reply-index': 0 });
    expect(String(reply.body)).toBe('<a/>');
  });

  it('to many different queues use a bounded number of links', async () => {
    const { bus } = await serve([onRequest('ask', () => 1)]);
    const names = range(260).map((n) => `caller${n}.replies`);
    for (const name of names) bus.createQueue(name, { requiresSession: true });
    await sendRaw(bus, 'work', ...names.map((replyTo) => foreignRequest({ replyTo })));
    await drained(bus, 'work');
    expect(names.filter((name) => bus.counts(name).active !== 1)).toEqual([]);
    await bus.until(() => bus.links().filter(({ role }) => role === 'sender').length <= 100);
  });
});

describe('a request', () => {
  it('times out with its own class, and is not run by a consumer that starts late', async () => {
    // The broker starts in the past, and catches up once the requests are in: they are then 2 s old.
    const bus = await startBus({
      queues: { ...queues, work: { requiresSession: true } },
      clockOffsetMs: -2_000,
    });
    const client = startClient(bus, { queue: 'work' });
    // It opens the links, so that the next request leaves before its time can run out.
    const patient = firstValueFrom(client.send('ask', record('patient', { sessionId: 'b' })));
    await bus.until(() => bus.counts('work').active === 1);
    const late = firstValueFrom(client.send('ask', record('late', { sessionId: 'a', timeoutMs: 300 })));
    await expect(late).rejects.toBeInstanceOf(RequestTimeoutError);
    await bus.until(() => bus.counts('work').active === 2);
    expect(bus.messages('work').map(({ timeToLive }) => timeToLive)).toEqual([undefined, undefined]);
    bus.advanceClock(2_000);

    const ran = [];
    await startApp(
      bus,
      { queue: 'work', sessions: true },
      { controllers: [onRequest('ask', (data) => ran.push(data))] },
    );
    await patient;
    await firstValueFrom(client.send('ask', record('fresh', { sessionId: 'a' })));
    expect(ran).toEqual(['patient', 'fresh']);
  });

  it.each([-240_000, 240_000])(
    "runs although the broker's clock is %d ms from ours",
    async (clockOffsetMs) => {
      const { client } = await serve([onRequest('ask', () => 'ran')], { bus: { clockOffsetMs } });
      expect(await firstValueFrom(client.send('ask', 1))).toBe('ran');
    },
  );

  it('is retried after RetryLaterException, past maxAttempts', async () => {
    const handler = (_, context) =>
      context.getAttempt() < 4
        ? throwError(() => new RetryLaterException({ delayMs: 1 }))
        : context.getAttempt();
    const { client } = await serve([onRequest('ask', handler)], { server: { retry: { maxAttempts: 2 } } });
    expect(await all(client.send('ask', 1))).toEqual([4]);
  });

  it('is dead-lettered after DeadLetterException, and its caller is told', async () => {
    const { client, bus } = await serve([
      onRequest('ask', () => Promise.reject(new DeadLetterException('Fraud'))),
    ]);
    await expect(all(client.send('ask', 1))).rejects.toEqual({ status: 'error', message: 'Fraud' });
    await drained(bus, 'work');
    expect(deadLetters(bus, 'work')).toMatchObject([{ deadLetterReason: 'Fraud' }]);
  });

  it.each(['payments', 'work', 'sb://elsewhere/replies'])(
    'with replyTo %s is dead-lettered unrun',
    async (replyTo) => {
      const ran = [];
      const server = { allowedReplyQueues: [/replies$/, 'work'] };
      const { bus } = await serve([onRequest('ask', (n) => ran.push(n))], { server });
      await sendRaw(bus, 'work', foreignRequest({ replyTo }));
      await drained(bus, 'work');
      expect(deadLetters(bus, 'work')).toMatchObject([{ deadLetterReason: 'ReplyQueueNotAllowed' }]);
      expect(ran).toEqual([]);
    },
  );

  it('whose reply can never be delivered is dead-lettered, and runs once', async () => {
    const ran = [];
    const { bus, client } = await serve([
      onRequest('ask', (n) => ran.push(n)),
      onRequest('huge', () => 'x'.repeat(300_000)),
    ]);
    await sendRaw(bus, 'work', foreignRequest({ replyTo: 'missing.replies' }));
    await drained(bus, 'work');
    await expect(all(client.send('huge', 1))).rejects.toEqual(INTERNAL);
    await drained(bus, 'work');
    expect(deadLetters(bus, 'work')).toMatchObject([
      {
        deadLetterReason: 'ReplyUndeliverable',
        deadLetterErrorDescription: expect.stringContaining('"missing.replies" does not exist'),
      },
      {
        deadLetterReason: 'ReplyUndeliverable',
        deadLetterErrorDescription: expect.stringContaining('too large'),
      },
    ]);
    expect(ran).toEqual([1]);
  });

  it('is answered through throttling, and runs once', async () => {
    const ran = [];
    const { bus, client } = await serve([onRequest('ask', (n) => ran.push(n))]);
    bus.faults.serverBusy({ times: 3, operations: ['send'], path: 'work.replies' });
    expect(await firstValueFrom(client.send('ask', 7))).toBe(1);
    expect(ran).toEqual([7]);
  });

  it('is an event to an event handler: retried, and never answered', async () => {
    const handler = (_, context) => context.getAttempt() === 1 && fail('once');
    const { bus } = await serve([onEvent('ask', handler)], { server: { retry: { delayMs: 1 } } });
    await sendRaw(bus, 'work', foreignRequest(), foreignRequest({ replyToSessionId: undefined }));
    await drained(bus, 'work');
    expect(logs.filter((line) => line.includes('is retried'))).toHaveLength(2);
    expect(bus.counts('work.replies').active).toBe(0);
  });

  it('without a handler on a subscription is left to the other subscribers', async () => {
    const bus = await startBus({
      queues: { 'news.replies': { requiresSession: true } },
      topics: { news: { subscriptions: { a: {}, b: {} } } },
    });
    await startApp(bus, { topic: 'news', subscription: 'a' }, { controllers: [onRequest('other', () => 0)] });
    const answer = all(startClient(bus, { topic: 'news' }).send('ask', 1));
    await bus.until(() => bus.counts('news/Subscriptions/a').deadLetter === 1);
    await startApp(bus, { topic: 'news', subscription: 'b' }, { controllers: [onRequest('ask', () => 'b')] });
    expect(await answer).toEqual(['b']);
  });

  it('is never made of a reply', async () => {
    const ran = [];
    const deserializer = { deserialize: (_, data) => ({ pattern: 'ask', data }) };
    const { bus } = await serve([onEvent('ask', (n) => ran.push(n))], { server: { deserializer } });
    await sendRaw(bus, 'work', { body: 1, applicationProperties: { 'nest-reply-index': 0 } });
    await drained(bus, 'work');
    expect(deadLetters(bus, 'work')).toMatchObject([{ deadLetterReason: 'MisdirectedReply' }]);
    expect(ran).toEqual([]);
  });
});

describe('a client', () => {
  it('that only emits needs no reply queue, and flushes on close', async () => {
    const bus = await startBus({ queues: { work: {} } });
    const client = startClient(bus, { queue: 'work' });
    client.emit(
      'noted',
      record({ a: 1 }, { messageId: 'm1', correlationId: 'c', applicationProperties: { p: true } }),
    );
    await client.close();
    expect(bus.messages('work')).toMatchObject([
      {
        subject: 'noted',
        messageId: 'm1',
        correlationId: 'c',
        contentType: 'application/json',
        applicationProperties: { p: true },
      },
    ]);
    await bus.until(() => bus.connectionCount === 0);
  });

  it('logs an emit whose pattern JSON cannot show, and still closes', async () => {
    const client = startClient(await startBus({ queues: { q: {} } }), { queue: 'q' });
    const circular: any = {};
    circular.self = circular;
    for (const pattern of [7n, circular]) client.emit(pattern, 1);
    await client.close();
    expect(logs.filter((line) => line.includes('Could not emit'))).toHaveLength(2);
  });

  it('logs a failed emit only if nobody subscribed', async () => {
    const client = startClient(await startBus(), { queue: 'missing' });
    await expect(lastValueFrom(client.emit('heard', 1))).rejects.toBeInstanceOf(EntityNotFoundError);
    client.emit('unheard', 1);
    await client.close();
    expect(logs.filter((line) => line.includes('Could not emit'))).toEqual([
      expect.stringContaining('"unheard"'),
    ]);
  });

  it('keeps the call order of requests and events in a session', async () => {
    const bus = await startBus({ queues: { ...queues, work: { requiresSession: true } } });
    const client = startClient(bus, { queue: 'work' });
    for (const round of [0, 4]) {
      for (const n of range(4)) {
        const data = record(round + n, { sessionId: 'a' });
        if (n % 2) client.emit('step', data);
        else client.send('step', data).subscribe({ error() {} });
      }
      await bus.until(() => bus.counts('work').active === round + 4);
    }
    expect(bus.messages('work').map(({ body }) => Number(body))).toEqual(range(8));
  });

  it('fails its waiting requests on close', async () => {
    const bus = await startBus({ queues });
    const client = startClient(bus, { queue: 'work' });
    const waiting = firstValueFrom(client.send('ask', 1)).catch((error) => error);
    await bus.until(() => bus.counts('work').active === 1);
    await client.close();
    expect(await waiting).toBeInstanceOf(ClosedError);
  });

  it('names a reply queue that is missing or has no sessions', async () => {
    const bus = await startBus({ queues: { work: {}, plain: {} } });
    await expect(firstValueFrom(startClient(bus, { queue: 'work' }).send('ask', 1))).rejects.toThrow(
      '"work.replies" does not exist',
    );
    await expect(startClient(bus, { queue: 'work', replyQueue: 'plain' }).connect()).rejects.toThrow(
      /"plain" has no sessions.*requiresSession/,
    );
  });

  it.each([
    ['a detach', (bus) => bus.faults.detachLinks('work.replies', { withError: false })],
    ['a lost lock', (bus) => bus.faults.loseLocks('work.replies')],
    ['a dropped connection', (bus) => (bus.faults.dropConnections(), bus.faults.loseLocks('work.replies'))],
  ])('takes its reply session back after %s, and gets the reply it waited for', async (_, strike) => {
    const [started, release] = [gate(), gate()];
    const { bus, client } = await serve([
      onRequest('ask', () => (started.open(), release.then(() => 'done'))),
    ]);
    const statuses = new Journal();
    client.status.subscribe((status) => statuses.push(status));
    const answer = firstValueFrom(client.send('ask', 1));
    await started;
    strike(bus);
    release.open();
    expect(await answer).toBe('done');
    expect([...statuses]).toEqual(['connected', 'reconnecting', 'connected']);
  });

  it("works through Nest's ClientsModule", async () => {
    const bus = await startBus({ queues });
    const imports = [
      ClientsModule.register([
        {
          name: 'WORK',
          customClass: ServiceBusClientProxy,
          options: { connection: bus.connectionString, queue: 'work' },
        },
      ]),
    ];
    const { app } = await startApp(
      bus,
      { queue: 'work' },
      { imports, controllers: [onRequest('ask', () => 'yes')], kind: 'bare' },
    );
    expect(await firstValueFrom(app.get('WORK').send('ask', 1))).toBe('yes');
    await app.close();
    await bus.until(() => bus.connectionCount === 0);
  });
});
