import { describe, expect, it } from '@jest/globals';
import { Controller, UseGuards, UseInterceptors, ValidationPipe } from '@nestjs/common';
import { Ctx, EventPattern, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import { NEVER, Observable, concat, firstValueFrom, lastValueFrom, map, of, retry, throwError } from 'rxjs';
import { z } from 'zod';
import { ConfigurationError, Handle, InvalidMessageError, InvalidPayloadError } from '../../lib/index.js';
import {
  BatchPattern,
  InvalidReplyError,
  ServiceBusModule,
  defineEvent,
  defineRequest,
} from '../../lib/index.js';
import { Inbox, OutboxModule } from '../../lib/outbox/index.js';
import { fail, onBatch, onEvent, onRequest, range } from '../support/handlers.js';
import { Journal, deadLetters, drained, gate, logs, sendRaw } from '../support/harness.js';
import { startApp, startBus, startClient } from '../support/harness.js';
import { memoryStore } from '../support/memory-store.js';
import { INTERNAL, all, queues, record, serve, sessionQueues } from '../support/requests.js';

const order = z.object({
  id: z.string(),
  cents: z
    .number()
    .positive()
    .transform((cents) => cents / 100),
  at: z.coerce.date().optional(),
});
const Placed = defineEvent('order.placed', order, { sessionId: ({ id }) => id });
const Double = defineRequest('double', {
  request: z.number(),
  reply: z
    .number()
    .max(10)
    .transform((n) => `${n}!`),
});

/** A schema of another library, which may be a function, wraps its keys, and quotes values. */
const foreign = (isValid) =>
  Object.assign(() => {}, {
    '~standard': {
      version: 1 as const,
      vendor: 'other',
      async validate(value: any) {
        if (await isValid(value)) return { value };
        return { issues: [{ message: `Received ${value.card}`, path: [{ key: 'card', input: value }] }] };
      },
    },
  });

function handle(contract, handler, ...enhancers) {
  @Controller()
  class ContractController {
    handle(@Payload() data, @Ctx() context) {
      return handler(data, context);
    }
  }
  const descriptor = Object.getOwnPropertyDescriptor(ContractController.prototype, 'handle')!;
  for (const each of [...enhancers, Handle(contract)])
    each(ContractController.prototype, 'handle', descriptor);
  return ContractController;
}

const valuesAndError = (replies) => {
  const values: unknown[] = [];
  return new Promise((resolve) =>
    replies.subscribe({ next: (value) => values.push(value), error: (error) => resolve([values, error]) }),
  );
};

describe('a message of a contract', () => {
  it("holds the schema's input as it was at the call, and its session", () => {
    const payload = { id: 'o1', cents: 250, at: new Date(0), unknown: [1] };
    const message = Placed.message(payload, { messageId: 'm1' });
    payload.cents = -1;
    const body = { id: 'o1', cents: 250, at: '1970-01-01T00:00:00.000Z', unknown: [1] };
    expect(message).toEqual({ pattern: 'order.placed', body, sessionId: 'o1', messageId: 'm1' });
    expect(Placed.message({ id: 'o1', cents: 1 }, { sessionId: 'own' }).sessionId).toBe('own');
  });

  it('is not changed by a schema that changes its input', () => {
    const mutating = z.preprocess((value: any) => Object.assign(value, { n: value.n + 1 }), z.any());
    expect(defineEvent('e', mutating).message({ n: 1 }).body).toEqual({ n: 1 });
  });

  it('is refused with its issues, and with no value in the text', async () => {
    expect(() => Placed.message({ cents: -1 } as any)).toThrow(
      'The payload of "order.placed" does not match its contract. Invalid fields: id, cents.',
    );
    const error = await defineEvent(
      'e',
      foreign(() => false),
    )
      .messageAsync({ card: 4111 })
      .catch((error) => error);
    expect([error instanceof InvalidPayloadError, error instanceof InvalidMessageError]).toEqual([
      true,
      true,
    ]);
    expect(error.issues).toEqual([{ path: ['card'], message: 'Received 4111' }]);
    expect(error.message).not.toContain('4111');
    await expect(Placed.messageAsync({ cents: 1 } as any)).rejects.toThrow('Invalid fields: id.');
  });

  it('is refused if JSON would make it invalid', () => {
    const Dated = defineEvent('e', z.object({ at: z.date() }));
    expect(() => Dated.message({ at: new Date() })).toThrow('Invalid fields: at.');
  });

  it('may be bytes, or have a type alone', () => {
    const bytes = Buffer.from('abc');
    expect(defineEvent('e', z.instanceof(Buffer)).message(bytes).body).toEqual(bytes);
    const Typed = defineEvent<any>({ b: 1, a: 2 }, { sessionId: ({ id }) => id });
    expect(Typed.message({ id: 's' })).toEqual({
      pattern: { b: 1, a: 2 },
      body: { id: 's' },
      sessionId: 's',
    });
    expect(Typed.pattern).toBe('{"a":2,"b":1}');
    expect(() => Typed.message({})).toThrow('gave no string');
  });

  it('needs messageAsync if its schema is asynchronous', async () => {
    const Slow = defineEvent(
      'e',
      z.object({ n: z.number() }).refine(async ({ n }) => n > 0),
    );
    expect(() => Slow.message({ n: 1 })).toThrow(/Await messageAsync\(\)/);
    const payload = { n: 1 };
    const making = Slow.messageAsync(payload);
    payload.n = 0;
    expect((await making).body).toEqual({ n: 1 });
  });

  it('has a definition that is checked', () => {
    const wrong: any[] = [
      () => defineEvent('e', undefined as any),
      () => defineEvent('e', undefined as any, {}),
      () => defineEvent('e', { id: z.string() } as any),
      () => defineEvent('e', order, { session: () => 's' } as any),
      () => defineRequest('r', order as any),
      () => defineRequest('r', { request: undefined }),
      () => defineRequest('r', { reply: class {} as any }),
      () => handle(undefined, () => {}),
      () => handle(Placed, () => {}, Handle(defineEvent('other', order))),
      () => onBatch(Placed, () => {}, {}, BatchPattern('other')),
    ];
    for (const define of wrong) expect(define).toThrow(ConfigurationError);
  });
});

describe('an event of a contract', () => {
  it('fails the start if a plain decorator is given the contract', async () => {
    await expect(serve([onEvent(Placed, () => {})])).rejects.toThrow(/TestController.handle.*Use @Handle/);
  });

  it("reaches @Handle as the schema's output, and a plain handler as it was sent", async () => {
    const seen = new Journal();
    const bus = await startBus({ queues: sessionQueues });
    const controllers = [
      handle(Placed, (data) => seen.push(data)),
      onEvent('order.placed', (data) => seen.push(data)),
    ];
    const configure = (app) => app.useGlobalPipes(new ValidationPipe({ whitelist: true }));
    await startApp(bus, { queue: 'work', sessions: true }, { controllers, configure });
    const payload = { id: 'o1', cents: 250, at: new Date(0), unknown: 1 };
    await lastValueFrom(startClient(bus, { queue: 'work' }).emit(Placed, payload));
    expect(await seen.reach(2)).toEqual([
      { id: 'o1', cents: 2.5, at: new Date(0) },
      { ...payload, at: '1970-01-01T00:00:00.000Z' },
    ]);
  });

  it.each(['standalone', 'bare'])(
    'is dead-lettered at once with its issues, in a %s app, and can be replayed',
    async (kind) => {
      let isValid = false;
      const seen = new Journal();
      const { bus, server } = await serve(
        [
          handle(
            defineEvent(
              'e',
              foreign(() => isValid),
            ),
            (data) => seen.push(data),
          ),
        ],
        { kind },
      );
      await sendRaw(bus, 'work', { subject: 'e', body: { card: 4111 }, messageId: 'm1' });
      await logs.until(() => logs.some((line) => line.includes('attempt 1) failed, and is dead-lettered')));
      await drained(bus, 'work');

      const [{ deadLetterReason, deadLetterErrorDescription }] = deadLetters(bus, 'work');
      expect(deadLetterReason).toBe('InvalidPayloadException');
      expect(JSON.parse(deadLetterErrorDescription!).issues).toEqual([
        { path: ['card'], message: 'Received 4111' },
      ]);
      expect(logs.join()).toContain('does not match its contract. Invalid fields: card.');
      expect(logs.join()).not.toContain('Received');
      expect(await server.replayDeadLetters('default')).toMatchObject({ failed: 1 });
      isValid = true;
      expect(await server.replayDeadLetters('default')).toMatchObject({ succeeded: 1 });
      expect([...seen]).toEqual([{ card: 4111 }]);
    },
  );

  it('is retried if its schema throws, which runs once for each attempt', async () => {
    let checks = 0;
    const Looked = defineEvent(
      'e',
      z.number().refine(async () => ++checks > 1 || fail('down')),
    );
    const seen = new Journal();
    const { bus } = await serve([handle(Looked, (_, context) => seen.push(context.getAttempt()))], {
      server: { retry: { delayMs: 1 } },
    });
    await sendRaw(bus, 'work', { subject: 'e', body: 1 });
    expect([await seen.reach(1), checks]).toEqual([[2], 2]);
  });

  it('is checked after the guards, and once although an interceptor repeats the call', async () => {
    const seen = new Journal();
    const guard = { canActivate: (host) => host.switchToRpc().getData().token === 'good' };
    const again = { intercept: (_, next) => next.handle().pipe(retry(1)) };
    const handler = ({ cents }) => seen.push(cents) > 1 || fail('once');
    const { bus } = await serve([handle(Placed, handler, UseGuards(guard), UseInterceptors(again))]);
    const event = (body) => ({ subject: 'order.placed', body });
    await sendRaw(bus, 'work', event({ id: 'o1', cents: 250, token: 'good' }), event({ token: 'bad' }));
    await drained(bus, 'work');
    expect([...seen]).toEqual([2.5, 2.5]);
    expect(deadLetters(bus, 'work')).toMatchObject([{ deadLetterReason: 'RpcException' }]);
  });

  it('fails if its schema never answers, so that close() can end', async () => {
    const Stuck = defineEvent(
      'e',
      z.number().refine(() => new Promise(() => {})),
    );
    const client = startClient(await startBus({ queues }), { queue: 'work', sendTimeoutMs: 50 });
    const emitted = expect(lastValueFrom(client.emit(Stuck, 1))).rejects.toThrow(
      'gave no answer within 50 ms',
    );
    await client.close();
    await emitted;
  });

  it('keeps its place in its session while it is checked, and holds up no other', async () => {
    const first = gate<boolean>();
    const schema = foreign(({ n }) => (n === 0 ? first : n !== 2));
    const Slow = defineEvent('e', schema, { sessionId: ({ session }) => session });
    const bus = await startBus({ queues: sessionQueues });
    const client = startClient(bus, { queue: 'work' });
    const sends = Promise.allSettled(
      range(4).map((n) => lastValueFrom(client.emit(Slow, { n, session: 'a' }))),
    );
    await lastValueFrom(client.emit(Slow, { n: 9, session: 'b' }));
    const closing = client.close();
    first.open(true);
    await closing;
    expect((await sends).map(({ status }) => status)).toEqual([
      'fulfilled',
      'fulfilled',
      'rejected',
      'fulfilled',
    ]);
    expect(bus.messages('work').map(({ body }) => JSON.parse(body.toString()).n)).toEqual([9, 0, 1, 3]);
  });
});

describe('a request of a contract', () => {
  it("gives its caller the schema's output, from @Handle or a plain handler", async () => {
    const Plain = defineRequest({ cmd: 'plain' }, { reply: z.coerce.date() });
    const Ping = defineRequest<void, void>('ping');
    const Done = defineRequest('done', { reply: z.void() });
    const { client } = await serve([
      handle(Double, (n) => record(n * 2, { applicationProperties: { a: 1 } })),
      onRequest({ cmd: 'plain' }, () => new Date(0)),
      handle(Ping, () => {}),
      handle(Done, () => {}),
    ]);
    expect(await all(client.send(Double, record(2, { timeoutMs: 20_000 }) as any))).toEqual(['4!']);
    expect(await all(client.send(Plain, 1))).toEqual([new Date(0)]);
    expect([await all(client.send(Ping, undefined)), await all(client.send(Done, 1))]).toEqual([[], []]);
  });

  it('is refused by its own client without being sent, and by the server with its issues', async () => {
    const { bus, client } = await serve([handle(Double, () => fail('ran'))]);
    const accepted: string[] = [];
    bus.on('accepted', ({ path }) => accepted.push(path));
    const invalid = client.send(Double, 'two' as any);
    for (const _ of range(2)) await expect(firstValueFrom(invalid)).rejects.toThrow(InvalidPayloadError);
    await expect(firstValueFrom(client.send(Placed as any, {}))).rejects.toThrow('is an event. Use emit()');
    await expect(firstValueFrom(client.emit(Double as any, 1))).rejects.toThrow('is a request. Use send()');
    expect(accepted).toEqual([]);

    await expect(firstValueFrom(client.send('double', 'two'))).rejects.toEqual({
      status: 'error',
      message: 'The payload of "double" does not match its contract.',
      issues: [{ path: [], message: expect.stringContaining('expected number') }],
    });
    await drained(bus, 'work');
    expect(deadLetters(bus, 'work')).toEqual([]);
  });

  it('fails at the caller if a plain handler gives an invalid reply, after the values before it', async () => {
    const { client } = await serve([
      onRequest('double', (n) =>
        n === 1
          ? of(1, 2, 11, 3)
          : concat(
              of(1),
              throwError(() => 'broke'),
            ),
      ),
    ]);
    expect(await valuesAndError(client.send(Double, 1))).toEqual([
      ['1!', '2!'],
      expect.any(InvalidReplyError),
    ]);
    expect(await valuesAndError(client.send(Double, 2))).toEqual([['1!'], INTERNAL]);
  });

  it.each([false, true])(
    'sends no invalid reply, and nothing else of its handler, with transactional: %s',
    async (transactional) => {
      const bus = await startBus({ queues: { ...queues, out: {} } });
      const handler = handle(Double, (n, context) => {
        context.send('out', Placed.message({ id: `o${n}`, cents: 1 }));
        return n === 0 ? undefined : n * 2;
      });
      const imports = [ServiceBusModule.forFeature({ senders: { out: { queue: 'out' } } })];
      await startApp(bus, { queue: 'work', transactional }, { controllers: [handler], imports });
      const client = startClient(bus, { queue: 'work' });
      for (const n of [6, 0]) await expect(all(client.send('double', n))).rejects.toEqual(INTERNAL);
      expect(await all(client.send('double', 5))).toEqual([10]);
      expect(bus.messages('out')).toMatchObject([{ sessionId: 'o5' }]);
      expect(logs.join()).toContain('InvalidReplyError: The reply to "double" does not match its contract.');
    },
  );

  it("rolls back the inbox's transaction for an invalid reply, and repeats a stored reply", async () => {
    const endings = new Journal<string>();
    let stored;
    const store = {
      ...memoryStore(),
      poolSize: 4,
      transaction: (work) =>
        work({}).then(
          () => endings.push('commit'),
          (error) => (endings.push('rollback'), Promise.reject(error)),
        ),
      claim: async () => stored,
      confirm: async (_transaction, _key, replies) => void (stored = { replies }),
      prune: async () => 0,
    };
    const bus = await startBus({ queues });
    const imports = [OutboxModule.forRoot({ store, relay: false })];
    await startApp(bus, { queue: 'work' }, { controllers: [handle(Double, (n) => n * 2, Inbox())], imports });
    const client = startClient(bus, { queue: 'work' });
    await expect(all(client.send(Double, 6))).rejects.toEqual(INTERNAL);
    for (const n of [1, 2]) expect(await all(client.send(Double, n))).toEqual(['2!']);
    expect(endings.slice(0, 2)).toEqual(['rollback', 'commit']);
  });

  it('ends a stream at its first invalid value, and checks values as interceptors leave them', async () => {
    const Count = defineRequest('count', { reply: z.strictObject({ n: z.number().max(2) }) });
    const shared = { n: 0, secret: 'x' };
    const stream = new Observable((subscriber) => {
      for (shared.n of [1, 2, 3, 1]) subscriber.next(shared);
    });
    const hide = { intercept: (_, next) => next.handle().pipe(map(({ n }) => ({ n }))) };
    const { client } = await serve([
      handle(Count, (n) => (n ? concat(stream, NEVER) : of()), UseInterceptors(hide)),
    ]);
    expect(await valuesAndError(client.send('count', 1))).toEqual([[{ n: 1 }, { n: 2 }], INTERNAL]);
    expect(await all(client.send(Count, 0))).toEqual([]);
  });
});

describe('a pattern decorator above one of ours', () => {
  it.each([
    ['another pattern', EventPattern<string>('other'), '@Handle', Handle(Placed), 'standalone'],
    ['another kind', MessagePattern('order.placed'), '@Handle', Handle(Placed), 'bare'],
    ['another transport', EventPattern<string>('k', Transport.KAFKA), '@Handle', Handle(Placed), 'hybrid'],
    ['a batch', EventPattern<string>('other'), '@BatchPattern', BatchPattern('e'), 'standalone'],
  ] as const)('fails the start: %s', async (_, above: any, name, ours: any, kind) => {
    @Controller()
    class Orders {
      @above
      @ours
      placed(@Payload() _order) {}
    }
    const bus = await startBus({ queues: { q: {} } });
    await expect(startApp(bus, { queue: 'q' }, { controllers: [Orders], kind })).rejects.toThrow(
      `Orders.placed has a pattern decorator above ${name}, which replaces`,
    );
  });
});
