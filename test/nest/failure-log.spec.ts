import { describe, expect, it, jest } from '@jest/globals';
import { UseFilters, UseInterceptors, UsePipes } from '@nestjs/common';
import { catchError, lastValueFrom, throwError } from 'rxjs';
import { z } from 'zod';
import { RetryLaterException } from '../../lib/index.js';
import { outcomesOf } from '../processing/consume.js';
import { events, fail, onBatch, onEvent, onRequest } from '../support/handlers.js';
import { drained, logs, sendRaw, startApp, startBus, startClient } from '../support/harness.js';

const FRAME = / {4}at .*failure-log\.spec/;
const retry = { maxAttempts: 2, delayMs: 1 };
const later = { catch: () => throwError(() => new RetryLaterException({ delayMs: 1 })) };
const validate = (value) => z.string().parse(value);
const linesWith = (text) => logs.filter((line) => line.includes(text));

async function failTwice(controllers, kind?) {
  const bus = await startBus({ queues: { q: {} } });
  const { server } = await startApp(bus, { queue: 'q', retry, breaker: false }, { controllers, kind });
  const outcomes = outcomesOf(server);
  await sendRaw(bus, 'q', ...events('e', 1));
  await outcomes.reach(2);
  await drained(bus, 'q');
  return server;
}

describe('the error of a handler', () => {
  it.each([
    ['an event', () => onEvent('e', () => fail('No stock')), undefined],
    ['an event without the module', () => onEvent('e', () => fail('No stock')), 'bare'],
    ['an Observable', () => onEvent('e', () => throwError(() => new Error('No stock'))), undefined],
    [
      'a delay that a filter asks for',
      () => onEvent('e', () => fail('No stock'), {}, UseFilters(later)),
      undefined,
    ],
    ['a batch', () => onBatch('e', () => fail('No stock'), { maxWaitMs: 1 }), undefined],
  ])('is logged once for each attempt, with its stack: %s', async (_, controller, kind) => {
    await failTwice([controller()], kind);
    expect(linesWith('No stock')).toEqual([
      expect.stringMatching(/^warn: .*attempt 1\) failed, and is retried/),
      expect.stringMatching(/^error: .*attempt 2\) failed, and is dead-lettered/),
    ]);
    for (const line of linesWith('No stock')) expect(line).toMatch(FRAME);
  });

  it('is logged once for a request, whose caller learns nothing of it', async () => {
    const bus = await startBus({ queues: { q: {}, 'q.replies': { requiresSession: true } } });
    const controllers = [onRequest('r', () => fail('No stock'))];
    const outcomes = outcomesOf((await startApp(bus, { queue: 'q' }, { controllers })).server);
    const reply = lastValueFrom(startClient(bus, { queue: 'q' }).send('r', 1));
    await expect(reply).rejects.toEqual({ status: 'error', message: 'Internal server error' });
    await outcomes.reach(1);
    expect(linesWith('No stock')).toEqual([expect.stringMatching(FRAME)]);
  });

  it.each([
    ['the handler is a fault', () => onRequest('r', validate), /^error: .* failed, .*ZodError.* {4}at /s],
    [
      'a pipe is a refusal',
      () => onRequest('r', () => 1, {}, UsePipes({ transform: validate })),
      /^log: .* was refused/,
    ],
  ])('tells where the validation of a request has failed: %s', async (_, controller, line) => {
    const bus = await startBus({ queues: { q: {}, 'q.replies': { requiresSession: true } } });
    const outcomes = outcomesOf(
      (await startApp(bus, { queue: 'q' }, { controllers: [controller()] })).server,
    );
    await expect(lastValueFrom(startClient(bus, { queue: 'q' }).send('r', 1))).rejects.toBeDefined();
    await outcomes.reach(1);
    expect(linesWith('ZodError')).toEqual([expect.stringMatching(line)]);
  });

  it('is logged with its stack in a replay, and so is that of a second handler', async () => {
    const controllers = [onEvent('e', () => fail('No stock')), onEvent('e', () => fail('No price'))];
    const server = await failTwice(controllers);
    expect(await server.replayDeadLetters('default')).toMatchObject({ failed: 1 });
    for (const text of ['No stock', 'No price'])
      expect(linesWith(text).slice(2)).toEqual([expect.stringMatching(FRAME)]);
  });

  it('is logged with the errors of an AggregateError, which is how Node reports a refused connection', async () => {
    const error = new AggregateError([new Error('Refused on IPv6'), new Error('Refused on IPv4')]);
    await failTwice([onEvent('e', () => Promise.reject(error))]);
    for (const text of ['IPv6', 'IPv4'])
      expect(linesWith(`Caused by: Error: Refused on ${text}`)).toHaveLength(2);
  });

  it('is logged with its causes, without their secrets, also if they form a circle', async () => {
    const cause = new Error('Refused for sig=secret');
    const error = (cause.cause = new Error('fetch failed', { cause }));
    await failTwice([onEvent('e', () => Promise.reject(error))]);
    expect(linesWith('Caused by: Error: Refused for sig=[hidden]')).toHaveLength(2);
    expect(linesWith('secret')).toEqual([]);
  });

  it('is logged when that of another handler decides what becomes of the message', async () => {
    await failTwice([onEvent('e', () => fail('No stock')), onEvent('e', () => fail('No price'))]);
    for (const text of ['No stock', 'No price'])
      expect(linesWith(text)).toEqual([expect.stringMatching(FRAME), expect.stringMatching(FRAME)]);
  });

  it('does not hide an error that an interceptor throws in its place', async () => {
    const broken = { intercept: (_, next) => next.handle().pipe(catchError(() => fail('Broken'))) };
    await failTwice([onEvent('e', () => fail('No stock'), {}, UseInterceptors(broken))]);
    expect([linesWith('No stock').length, linesWith('Broken').length]).toEqual([2, 2]);
  });

  it("still reaches the app's exception filter", async () => {
    const filter = { catch: jest.fn((error) => throwError(() => error)) };
    await failTwice([onEvent('e', () => fail('No stock'), {}, UseFilters(filter))]);
    expect(filter.catch.mock.calls.map(([error]) => error.message)).toEqual(['No stock', 'No stock']);
    expect(linesWith('No stock')).toHaveLength(2);
  });
});
