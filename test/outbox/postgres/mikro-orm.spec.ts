// What is particular to MikroORM: its unit of work, and an EntityManager that follows the async context.
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeEach, describe, expect, it } from '@jest/globals';
import { EntitySchema, RequestContext, TransactionPropagation } from '@mikro-orm/postgresql';
import { TransactionError, fromMikroOrm } from '../../../lib/outbox/index.js';
import { fail } from '../../support/handlers.js';
import { cleanUp, deadLetters, drained, gate, sendRaw } from '../../support/harness.js';
import { bodies, effects, empty, event, inbox, prepare, startQueues, startService } from '../behaviour.js';
import { openMikroOrm, url } from './clients.js';

const Effect = new EntitySchema<any>({
  name: 'Effect',
  tableName: 'effects',
  properties: { id: { type: 'number', primary: true }, note: { type: 'text' } },
});

async function open(options = {}) {
  const orm = await openMikroOrm(url, 6, { entities: [Effect], ...options });
  cleanUp(() => orm.close());
  const client: any = { database: fromMikroOrm(orm.em) };
  await prepare(client);
  await empty(client);
  return { em: orm.em, client };
}

describe("with the app's own EntityManager of MikroORM", () => {
  let bus;
  beforeEach(async () => {
    bus = await startQueues();
  });

  it("an inbox handler's entities are flushed with its key and its messages, or not at all", async () => {
    const { em, client } = await open();
    const handler = inbox(async (note, _tx, context, outbox) => {
      em.create(Effect, { note, id: note === 'bad flush' ? 2 ** 40 : undefined });
      await outbox.add(em, 'out', { body: note });
      if (context.getAttempt() === 1) await em.flush().then(() => fail('Not yet'));
    });
    const { outbox } = await startService(bus, client, { controllers: [handler] });
    await sendRaw(bus, 'in', event('a'), event('a'), event('bad flush'));
    await drained(bus, 'in');
    await outbox.flush();
    expect([await effects(client), bodies(bus, 'out')]).toEqual([['a'], ['a']]);
    expect(deadLetters(bus, 'in').map(({ messageId }) => messageId)).toEqual(['bad flush']);
  });

  it('an inbox handler is retried if a hook of the last flush swallows a database error', async () => {
    let flushes = 0;
    const afterFlush = async ({ em, uow }) => {
      if (uow.getChangeSets().length > 0 && ++flushes === 1) await em.execute('SELECT 1 / 0').catch(() => {});
    };
    const { em, client } = await open({ subscribers: [{ afterFlush }] });
    await startService(bus, client, { controllers: [inbox((note) => em.create(Effect, { note }))] });
    await sendRaw(bus, 'in', event('a'));
    await drained(bus, 'in');
    expect([flushes, await effects(client)]).toEqual([2, ['a']]);
  });

  it('an inbox handler keeps the filters of the request context that hooks.incoming has opened', async () => {
    const tenant = { cond: ({ note }) => ({ note }), default: true };
    const { em, client } = await open({ filters: { tenant } });
    await em.fork().insertMany(Effect, [{ note: 'a' }, { note: 'b' }]);
    const incoming = (context, next) =>
      RequestContext.create(em, () => {
        em.setFilterParams('tenant', { note: context.getMessage().messageId });
        return next();
      });
    const seen: string[] = [];
    const handler = inbox(async () => seen.push(...(await em.findAll(Effect)).map(({ note }) => note)));
    await startService(bus, client, { controllers: [handler], server: { hooks: { incoming } } });
    await sendRaw(bus, 'in', event('b'));
    await drained(bus, 'in');
    expect(seen).toEqual(['b']);
  });

  it.each(['before', 'after'])(
    'add outlasts the rollback of a nested transaction that another branch began %s it',
    async (when) => {
      const { em, client } = await open();
      const { outbox } = await startService(bus, client, { relay: false });
      await em.transactional(async (outer) => {
        em.create(Effect, { note: 'kept' });
        const begun = gate();
        const add = () => outbox.add(em, 'out', { body: 'kept' });
        const added = when === 'before' ? begun.then(add) : add();
        const nested = em.transactional(async () => {
          begun.open();
          for (const handle of [em, outer]) await outbox.add(handle, 'out', { body: 'rolled back' });
          await Promise.race([added, sleep(50)]);
          fail('Optional work');
        });
        await Promise.all([added, expect(nested).rejects.toThrow('Optional work')]);
      });
      await outbox.flush();
      expect([await effects(client), bodies(bus, 'out')]).toEqual([['kept'], ['kept']]);
    },
  );

  it('add stays in its transaction while another branch suspends that for a new one', async () => {
    const { em, client } = await open();
    const { outbox } = await startService(bus, client, { relay: false });
    await em.transactional(() => {
      const added = outbox.add(em, 'out', { body: 1 });
      const other = em.transactional(() => added, { propagation: TransactionPropagation.REQUIRES_NEW });
      return Promise.all([added, other]);
    });
    await outbox.flush();
    expect(bodies(bus, 'out')).toEqual([1]);
  });

  it('transactions that share it do not wait for each other', async () => {
    const { em, client } = await open();
    const { outbox } = await startService(bus, client, { relay: false });
    const add = (body) => outbox.add(em, 'ordered', { body, sessionId: 'a' });
    const [locked, secondWaits] = [gate(), gate()];
    const first = em.transactional(async () => {
      await add(1);
      locked.open();
      await secondWaits;
      await add(2);
    });
    await locked;
    const second = em.transactional(() => {
      const added = add(3);
      secondWaits.open();
      return added;
    });
    await Promise.all([first, second]);
    await outbox.flush();
    expect(bodies(bus, 'ordered')).toEqual([1, 2, 3]);
  });

  it('add follows begin(), commit() and rollback()', async () => {
    const { em, client } = await open();
    const { outbox } = await startService(bus, client, { relay: false });
    const fork = em.fork();
    for (const ending of ['rollback', 'commit'] as const) {
      await fork.begin();
      await outbox.add(fork, 'out', { body: ending });
      await fork[ending]();
      await expect(outbox.add(fork, 'out', { body: 'late' })).rejects.toThrow(TransactionError);
    }
    await outbox.flush();
    expect(bodies(bus, 'out')).toEqual(['commit']);
  });

  it('the store has real transactions even if the app has switched them off, and logs no message', async () => {
    const lines: string[] = [];
    const { em, client } = await open({
      disableTransactions: true,
      debug: true,
      logger: (line) => lines.push(line),
    });
    const { outbox } = await startService(bus, client, { relay: false });
    await expect(em.transactional((tx) => outbox.add(tx, 'out', { body: 1 }))).rejects.toThrow(
      TransactionError,
    );
    await client.database.transaction((tx) => outbox.add(tx, 'out', { body: 2, messageId: 'secret' }));
    await outbox.flush();
    expect(bodies(bus, 'out')).toEqual([2]);
    expect(lines.join()).toContain('commit');
    expect(lines.join()).not.toContain('secret');
  });

  it('anything else is refused', () => {
    expect(() => fromMikroOrm({ em: {} } as never)).toThrow('needs the EntityManager');
  });
});
