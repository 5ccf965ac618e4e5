import { range } from '../../support/handlers.js';
import { deadLetters, gate } from '../../support/harness.js';
import { startProxy } from '../../support/proxy.js';
import { startLedger } from './ledger.js';

type Ledger = Awaited<ReturnType<typeof startLedger>>;

/** A replica that `kill` cuts off from the broker for good. From then on its handler has no effect. */
async function mortalReplica(ledger: Ledger, handler: (name: string, context) => unknown, options = {}) {
  const proxy = await startProxy(ledger.bus);
  const killed = gate();
  let isDead = false;
  const replica = await ledger.replica(
    {
      connection: proxy.connection,
      gracePeriod: 0,
      autoStart: false,
      ...options,
    },
    (name, context) => (isDead ? undefined : handler(name, context)),
  );
  return {
    ...replica,
    kill() {
      isDead = true;
      proxy.cutForGood();
      killed.open();
    },
    /** Resolves when the broker has taken its sessions from it. */
    dead: killed.then(async () => {
      void replica.server.close();
      await ledger.bus.until(() => !ledger.bus.links().some(({ sessionId }) => sessionId));
      ledger.bus.faults.loseLocks('ledger');
    }),
  };
}

describe('parking holds', () => {
  it.each([
    ['retry', 'expires', 1, ['A1', 'A2', 'A3', 'A4']],
    // The steps before the seventh are the same for both actions.
    ['skip', 'released', 7, ['A1', 'A3', 'A4']],
  ])(
    'through a kill at each step of parking and a %s, where a lost session %s',
    async (action, reading, firstStep, order) => {
      const ledger = await startLedger({ assume: { sessionOfLostConnection: reading } });
      const { bus, applied, poisoned, idle } = ledger;
      const survivor = await ledger.replica({ autoStart: false });
      const finish = async ({ server, resume, list }) => {
        server.resume();
        await idle();
        if (poisoned.size > 0 && deadLetters(bus, 'ledger').length === 0) {
          expect(await list()).toMatchObject([{ messageId: 'A2' }]);
          expect(new Set(applied)).toEqual(new Set(['A1']));
        }
        if (action === 'retry') poisoned.clear();
        await resume(action);
      };

      let fatalStep = firstStep;
      for (let stepsLeft = 0; stepsLeft <= 0; fatalStep++) {
        stepsLeft = fatalStep;
        bus.purge();
        applied.length = 0;
        poisoned.add('A2');
        await ledger.send('A1', 'A2', 'A3');
        // A step is a handler's effect, or anything that the broker does to a message.
        const step = () => {
          if (--stepsLeft === 0) victim.kill();
        };
        const victim = await mortalReplica(ledger, (name) => (ledger.apply(name), step()));
        bus.on('message', step);
        const living = finish(victim);
        // What the dead replica's calls come to is of no interest.
        await Promise.race([
          victim.dead,
          living.catch((error) => (stepsLeft > 0 ? Promise.reject(error) : victim.dead)),
        ]);
        bus.off('message', step);
        await (stepsLeft > 0 ? victim.server.close() : victim.dead);

        await ledger.send('A4');
        await finish(survivor);
        await survivor.server.pause();
        await bus.until(() => !bus.links().some(({ sessionId }) => sessionId));
        // A kill may repeat the latest message, and nothing else.
        expect(applied.filter((name, index) => name !== applied[index - 1])).toEqual(order);
        expect(bus.messages('ledger')).toEqual([]);
        expect(deadLetters(bus, 'ledger')).toHaveLength(4 - order.length);
      }
      expect(fatalStep).toBeGreaterThan(14);
    },
    120_000,
  );

  it.each([
    ['expires', 8, 'DeliveriesUsedUp'],
    ['released', 3, 'ProcessCrashed'],
  ])(
    'for a message that kills each process, also in resumes, where a lost session %s',
    async (reading, most, reason) => {
      const ledger = await startLedger({ assume: { sessionOfLostConnection: reading } });
      const { bus, applied } = ledger;
      let crashes = 0;
      const start = async () => {
        const replica = await mortalReplica(ledger, (name) =>
          name === 'A2' ? (crashes++, replica.kill()) : ledger.apply(name),
        );
        return replica;
      };
      // Nothing lies behind it, so only the message itself can keep the session parked.
      await ledger.send('A2');
      let replica = await start();
      for (; ; replica = await start()) {
        replica.server.resume();
        const isParked = bus
          .until(() => bus.counts('ledger').deferred > 0, { timeoutMs: 25_000 })
          .then(() => true);
        if (await Promise.race([replica.dead, isParked])) break;
      }
      expect(crashes).toBe(most);

      for (const _ of range(2)) {
        replica.resume('retry').catch(() => {});
        await replica.dead;
        replica = await start();
      }
      replica.server.resume();
      await ledger.send('A3');
      await ledger.idle();
      expect(await replica.list()).toMatchObject([{ messageId: 'A2', reason, waiting: 1 }]);
      expect([...applied]).toEqual([]);
      await replica.resume('skip');
      expect([...applied]).toEqual(['A3']);
    },
    120_000,
  );

  it.each([
    ['any number of kills', false, 3],
    ['a kill in a transaction', true, 1],
  ])('through %s while a message with no delivery left is settled', async (_, transactional, kills) => {
    const ledger = await startLedger();
    const { bus, applied, poisoned } = ledger;
    const survivor = await ledger.replica({ transactional }, (name, context) =>
      poisoned.has(name) ? context.abandon() : ledger.apply(name),
    );
    await ledger.send('A2');
    await ledger.idle();
    expect(await survivor.list()).toMatchObject([{ reason: 'DeliveriesUsedUp' }]);
    poisoned.clear();

    for (let left = kills; left > 0 && bus.messages('ledger').length > 0; left--) {
      const victim = await mortalReplica(ledger, () => bus.once('message', () => victim.kill()), {
        transactional,
      });
      victim.resume('retry').catch(() => {});
      await victim.dead;
    }
    expect(deadLetters(bus, 'ledger')).toEqual([]);
    await survivor.resume('retry');
    await ledger.send('A3');
    await ledger.idle();
    expect([...applied]).toEqual(transactional ? ['A2', 'A3'] : ['A3']);
  });

  it('for a waiting message that kills each resume, until it is skipped by its number', async () => {
    const ledger = await startLedger();
    const survivor = await ledger.replica();
    await ledger.send('A2', 'A3', 'A4');
    await ledger.idle();
    await ledger.bus.until(() => !ledger.bus.links().some(({ sessionId }) => sessionId));
    const victim = await mortalReplica(ledger, () => victim.kill());
    victim.resume('skip').catch(() => {});
    await victim.dead;

    const [{ messageId, reason, sequenceNumber }] = await survivor.list();
    expect([messageId, reason]).toEqual(['A3', 'ResumeInterrupted']);
    expect(await survivor.resume('skip', 'A', sequenceNumber)).toEqual({
      succeeded: 1,
      failed: 0,
      skipped: 1,
    });
    expect([...ledger.applied]).toEqual(['A4']);
  });
});
