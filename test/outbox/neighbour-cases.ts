// The outbox and the inbox beside other features of an endpoint.
import { beforeEach, describe, expect, it } from '@jest/globals';
import { fail, onEvent, range } from '../support/handlers.js';
import { Journal, deadLetters, drained, sendRaw } from '../support/harness.js';
import { arrived, bodies, effects, empty, event, inbox, note } from './behaviour.js';
import { startQueues, startService, type Client } from './behaviour.js';

const sorted = (values: unknown[]) => values.map(String).sort();

export function describeNeighbours(get: () => Client) {
  let client: Client;
  let bus;
  async function prepare() {
    await empty((client = get()));
    bus = await startQueues();
  }

  describe('beside a rate limit', () => {
    beforeEach(prepare);

    it('a message that waits for its token holds no connection, and leaves no key at a shutdown', async () => {
      const asked = new Journal();
      const rateLimit = { acquire: () => new Promise((give) => asked.push(give)) };
      const handler = inbox((body, tx, _context, outbox) => outbox.add(tx, 'out', { body }));
      const { app } = await startService(bus, client, { controllers: [handler], server: { rateLimit } });
      await sendRaw(bus, 'in', event('a'), event('b'));
      await asked.reach(2);
      asked[0]();
      // The relay needs the only connection that PGlite has.
      await arrived(bus, 'out', 1);
      await app.close();

      const { outbox } = await startService(bus, client, { controllers: [handler] });
      await drained(bus, 'in');
      await outbox.flush();
      expect(bodies(bus, 'out')).toEqual(['a', 'b']);
    });

    it('an outage that opens the breaker costs no message, and each is applied and sent once', async () => {
      let isDown = true;
      const failures = new Journal();
      const handler = inbox(async (body, tx, _context, outbox) => {
        await note(client, tx, body);
        await outbox.add(tx, 'out', { body });
        if (isDown) fail(String(failures.push(body)));
      });
      const { outbox } = await startService(bus, client, {
        controllers: [handler],
        server: {
          rateLimit: { limit: 200, intervalMs: 1_000 },
          retry: { maxAttempts: 3, delayMs: 1, maxDelayMs: 5 },
          breaker: { after: 2, maxHoldMs: 600_000 },
        },
      });
      const ids = range(4).map(String);
      await sendRaw(bus, 'in', ...ids.map((id) => event(id)));
      await failures.reach(20);
      isDown = false;
      await sendRaw(bus, 'in', event('0'));
      await drained(bus, 'in');
      await outbox.flush();
      expect(deadLetters(bus, 'in')).toEqual([]);
      expect([sorted(await effects(client)), sorted(bodies(bus, 'out'))]).toEqual([ids, ids]);
    });
  });

  describe('on a topic', () => {
    beforeEach(prepare);
    const senders = { events: { topic: 'events' } };
    const subscriber = (endpoint) => ({
      provision: 'create',
      queue: undefined,
      topic: 'events',
      wildcards: true,
      ...endpoint,
    });

    it('rows reach a wildcard by their own patterns, and its inbox tells those apart', async () => {
      const handler = inbox((_body, tx, context) => note(client, tx, context.getPattern()), {
        pattern: 'order.*',
        key: ({ id }) => id,
      });
      const server = subscriber({ subscription: 'billing', maxConcurrentCalls: 1 });
      const { add, outbox } = await startService(bus, client, { controllers: [handler], senders, server });
      const patterns = ['order.placed', 'order.line.added', 'order.paid', 'order.placed'];
      await add(
        'events',
        patterns.map((pattern) => ({ pattern, body: { id: 1 } })),
      );
      await outbox.flush();
      await drained(bus, 'events/Subscriptions/billing');
      expect(await effects(client)).toEqual(['order.placed', 'order.paid']);
    });

    it('a row reaches every replica of a broadcast, also the one that finds it at start', async () => {
      const seen = new Journal();
      const startReplica = (name, relay) =>
        startService(bus, client, {
          controllers: [onEvent('price.#', (body) => seen.push(`${name} ${body}`))],
          senders,
          server: subscriber({ broadcast: true }),
          relay,
        });
      const { add } = await startReplica('writer', false);
      await add('events', { pattern: 'price.changed', body: 1 });
      await startReplica('relay', true);
      expect(sorted(await seen.reach(2))).toEqual(['relay 1', 'writer 1']);
    });
  });
}
