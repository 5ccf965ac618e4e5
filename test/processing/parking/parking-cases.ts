import { DeadLetterException } from '../../../lib/index.js';
import { fail, range } from '../../support/handlers.js';
import { deadLetters, gate, logs, sdkClient, sendRaw } from '../../support/harness.js';
import { outcomesOf } from '../consume.js';
import { entries, startLedger } from './ledger.js';

describe('a poisoned message', () => {
  it('stops its session across restarts while others go on, and a retry runs the rest in order', async () => {
    const { bus, send, idle, replica, applied, apply, poisoned } = await startLedger();
    const state = Buffer.from([0xff, 0, 1]);
    const first = await replica({}, async (name, context) => {
      if (name === 'A1') await context.getSession().setState(state);
      apply(name);
    });
    const outcomes = outcomesOf(first.server);
    await send('A1', 'A2', 'A3', 'A4', 'B1');
    await idle();
    await bus.until(() => !bus.links().some(({ sessionId }) => sessionId === 'A'));
    expect(
      outcomes.filter(({ message }) => message.messageId === 'A2').map(({ outcome }) => outcome),
    ).toEqual(['retried', 'parked']);
    expect(logs).toContainEqual(
      expect.stringMatching(
        /^error: Message "A2".* Its session "A" is parked until resumeSession.*A2 is poisoned/,
      ),
    );
    await first.app.close();

    const second = await replica();
    await send('A5', 'B2');
    await idle();
    expect([...applied].sort()).toEqual(['A1', 'B1', 'B2']);
    expect(logs).toContainEqual(expect.stringMatching(/^warn: Message "A5".* its session is parked/));
    expect(await second.list()).toEqual([
      {
        sessionId: 'A',
        sequenceNumber: '2',
        messageId: 'A2',
        pattern: 'e',
        reason: 'Error',
        description: expect.stringContaining('A2 is poisoned'),
        parkedAt: expect.any(Date),
        waiting: 3,
      },
    ]);

    poisoned.clear();
    expect(await second.resume('retry')).toEqual({ succeeded: 4, failed: 0, skipped: 0 });
    await send('A6');
    await idle();
    expect(applied.slice(3)).toEqual(['A2', 'A3', 'A4', 'A5', 'A6']);
    expect([await second.list(), bus.messages('ledger'), deadLetters(bus, 'ledger')]).toEqual([[], [], []]);
    await second.app.close();
    const session = await sdkClient(bus).acceptSession('ledger', 'A');
    expect(await session.getSessionState()).toEqual(state);
  });

  it('is dead-lettered with its cause by a skip, and can be replayed later', async () => {
    const { bus, send, idle, replica, applied, poisoned } = await startLedger();
    const { resume, server } = await replica();
    await send('A1', 'A2', 'A3', 'A4');
    await idle();
    expect(await resume('skip')).toEqual({ succeeded: 2, failed: 0, skipped: 1 });
    expect(deadLetters(bus, 'ledger')).toMatchObject([
      { messageId: 'A2', deadLetterErrorDescription: expect.stringContaining('A2 is poisoned') },
    ]);
    expect(await resume('skip')).toEqual({ succeeded: 0, failed: 0, skipped: 0 });

    // A replay that fails leaves a dead letter, and parks nothing.
    expect(await server.replayDeadLetters('ledger')).toMatchObject({ failed: 1 });
    await send('A5');
    await idle();
    poisoned.clear();
    await server.replayDeadLetters('ledger');
    expect([...applied]).toEqual(['A1', 'A3', 'A4', 'A5', 'A2']);
  });

  it('stays parked through any number of failed retries, and a later failure parks the session there', async () => {
    const { bus, send, idle, replica, applied, apply, poisoned } = await startLedger();
    const { resume } = await replica({}, (name, context) =>
      name === 'A3' && context.getAttempt() === 1 ? fail('only at first') : apply(name),
    );
    await send('A2', 'A3', 'A4', 'A5');
    await idle();
    for (const _ of range(12))
      expect(await resume('retry')).toMatchObject({
        failed: 1,
        stillParked: { messageId: 'A2', waiting: 3 },
      });
    expect(bus.messages('ledger')[0].deliveryCount).toBe(8);

    poisoned.add('A4').delete('A2');
    expect(await resume('retry')).toMatchObject({
      succeeded: 2,
      failed: 1,
      stillParked: { messageId: 'A4', description: expect.stringContaining('A4 is poisoned'), waiting: 1 },
    });
    // Whoever still believes that A2 has parked the session changes nothing.
    expect(await resume('skip', 'A', '1')).toMatchObject({
      skipped: 0,
      stillParked: { sequenceNumber: '3' },
    });
    await resume('skip', 'A', '3');
    expect([...applied]).toEqual(['A2', 'A3', 'A5']);
  });

  it('parks however it would have become a dead letter', async () => {
    const { bus, send, idle, replica, applied, apply } = await startLedger({
      queue: { maxDeliveryCount: 4 },
    });
    const { list } = await replica({ unhandled: 'dead-letter' }, (name, context) => {
      if (name === 'A1') return context.deadLetter({ reason: 'Own', description: 'sig=secret' });
      if (name === 'B1') throw new DeadLetterException({ reason: 'Thrown' });
      return name === 'E1' ? context.abandon() : apply(name);
    });
    const [c1, d1] = entries('C1', 'D1');
    await sendRaw(bus, 'ledger', { ...c1, body: Buffer.from('{') }, { ...d1, subject: 'unknown' });
    await send('A1', 'B1', 'E1', 'A2', 'B2', 'C2', 'D2', 'E2');
    await idle();
    const parked = await list();
    expect(parked.map(({ messageId, reason, waiting }) => [messageId, reason, waiting])).toEqual([
      ['C1', 'UndecodableBodyError', 1],
      ['D1', 'NoHandlerError', 1],
      ['A1', 'Own', 1],
      ['B1', 'Thrown', 1],
      ['E1', 'DeliveriesUsedUp', 1],
    ]);
    expect(parked[2].description).toBe('sig=[hidden]');
    expect(logs).toContainEqual(expect.stringMatching(/^error: Message "A1".*"A" is parked.*Reason: Own/));
    expect([...applied, ...deadLetters(bus, 'ledger')]).toEqual([]);
  });

  it('parks although its properties leave no room for the marker', async () => {
    const { bus, send, idle, replica, applied } = await startLedger();
    const { list, resume } = await replica();
    const applicationProperties = { a: 'a'.repeat(32_000), b: 'b'.repeat(32_000), c: 'c'.repeat(1_350) };
    await sendRaw(bus, 'ledger', { ...entries('A2')[0], applicationProperties });
    await idle();
    await bus.until(() => !bus.links().some(({ sessionId }) => sessionId === 'A'));
    await send('A3');
    await idle();
    expect(await list()).toMatchObject([{ messageId: 'A2', reason: 'NotRecorded', waiting: 1 }]);
    await resume('skip');
    expect([...applied]).toEqual(['A3']);
  });

  it('lets its session go on without the option, and the log line names the option', async () => {
    const { send, idle, replica, applied, apply } = await startLedger();
    const { list, resume } = await replica({ onDeadLetter: undefined }, (name, context) =>
      name === 'A3' ? context.deadLetter({ reason: 'Own' }) : apply(name),
    );
    await send('A2', 'A3', 'A4');
    await idle();
    expect([...applied]).toEqual(['A4']);
    const lines = logs.filter((line) => /"A" goes on without it; onDeadLetter: 'park-session'/.test(line));
    expect(lines).toEqual([expect.stringContaining('"A2"'), expect.stringContaining('"A3"')]);
    await expect(list()).rejects.toThrow("needs onDeadLetter: 'park-session'");
    await expect(resume('retry')).rejects.toThrow("needs onDeadLetter: 'park-session'");
  });
});

describe('a resume', () => {
  it('runs arrivals after the parked messages, also if the replica was still holding the session', async () => {
    const { send, idle, replica, applied, apply, poisoned } = await startLedger();
    const [reached, proceed] = [gate(), gate()];
    const handler = async (name) => {
      if (name === 'A3') await (reached.open(), proceed);
      apply(name);
    };
    const { resume } = await replica({}, handler);
    await send('A2', 'A3', 'A4');
    await idle();
    poisoned.clear();
    const resuming = resume('retry');
    await reached;
    await replica({}, handler);
    await send('A5', 'A6');
    proceed.open();
    await resuming;
    await idle();
    expect([...applied]).toEqual(['A2', 'A3', 'A4', 'A5', 'A6']);
  });

  it.each(['retry', 'skip'])('beside others with %s runs and skips nothing twice', async (action) => {
    const { bus, send, idle, replica, applied, poisoned } = await startLedger();
    const [one, other] = [await replica(), await replica()];
    await send('A2', 'A3', 'A4', 'A5');
    await idle();
    await Promise.all([one.list(), other.list()]);
    poisoned.add('A4').delete('A2');
    const reports = await Promise.all([one, one, other].map(({ resume }) => resume(action)));
    expect(reports.map(({ stillParked }) => stillParked?.messageId)).toEqual(['A4', 'A4', 'A4']);
    expect([...applied]).toEqual(action === 'retry' ? ['A2', 'A3'] : ['A3']);
    expect(deadLetters(bus, 'ledger')).toHaveLength(action === 'retry' ? 0 : 1);
  });

  it("leaves the app's own deferred messages alone, and processDeferred leaves parked ones alone", async () => {
    const { bus, send, idle, left, replica, applied, apply, poisoned } = await startLedger();
    const toDefer = new Set(['A0', 'A1', 'A3']);
    const { server, resume, list } = await replica({}, (name, context) =>
      toDefer.delete(name) ? context.defer() : apply(name),
    );
    // A marker that an app has copied from another message means nothing.
    await sendRaw(bus, 'ledger', { ...entries('A0')[0], applicationProperties: { 'nest-parked': '77' } });
    await send('A1', 'A2', 'A3');
    await idle();
    await bus.until(() => !bus.links().some(({ sessionId }) => sessionId === 'A'));
    await send('A4');
    await idle();
    expect(await list()).toMatchObject([{ messageId: 'A2', waiting: 2 }]);
    expect(await server.processDeferred('ledger', [3, 4])).toEqual({ succeeded: 0, failed: 0, skipped: 2 });

    poisoned.clear();
    expect((await resume('retry')).stillParked).toBeUndefined();
    await send('A5');
    await idle();
    expect(left()).toEqual(['A0 deferred', 'A1 deferred', 'A3 deferred']);
    await server.processDeferred('ledger', [1, 2, 4]);
    expect([...applied]).toEqual(['A2', 'A4', 'A5', 'A0', 'A1', 'A3']);
  });

  it('stops at an expired message, which can only be skipped', async () => {
    const { bus, send, idle, replica, applied, poisoned } = await startLedger();
    const { resume } = await replica();
    await send('A2');
    await idle();
    await sendRaw(bus, 'ledger', { ...entries('A3')[0], timeToLive: 3_600_000 });
    await send('A4');
    await idle();
    bus.advanceClock(3_600_001);
    // The replica learns the broker's time from a message.
    await send('B1');
    await idle();
    poisoned.clear();
    expect((await resume('retry')).stillParked).toMatchObject({ messageId: 'A3', reason: 'Expired' });
    expect(await resume('skip')).toEqual({ succeeded: 1, failed: 0, skipped: 1 });
    expect([...applied]).toEqual(['B1', 'A2', 'A4']);
  });

  it('can be started by a handler, but not by one that it runs itself', async () => {
    const { send, idle, replica, applied, apply } = await startLedger();
    const { resume } = await replica({ maxConcurrentSessions: 1 }, async (name) => {
      if (name === 'A3') await expect(resume('retry')).rejects.toThrow('cannot resume its own session');
      if (name === 'B1') await resume('skip');
      apply(name);
    });
    await send('A2', 'A3');
    await idle();
    await send('B1');
    expect(await applied.reach(2)).toEqual(['A3', 'B1']);
  });

  it('can be started as soon as the outcome is told', async () => {
    const { send, replica, applied } = await startLedger();
    const { server, resume } = await replica();
    const report = gate<unknown>();
    server.on('outcome', ({ outcome }) => outcome === 'parked' && report.open(resume('skip')));
    await send('A2', 'A3');
    expect(await report).toMatchObject({ skipped: 1 });
    expect(await applied.reach(1)).toEqual(['A3']);
  });

  it('refuses a wrong action or session id', async () => {
    const { resume } = await (await startLedger()).replica();
    await expect(resume('again')).rejects.toThrow(/action/);
    await expect(resume('skip', 7 as any)).rejects.toThrow(/sessionId/);
  });
});
