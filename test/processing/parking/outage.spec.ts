import { fail } from '../../support/handlers.js';
import { Journal, deadLetters } from '../../support/harness.js';
import { outcomesOf } from '../consume.js';
import { startLedger } from './ledger.js';

// No hold runs out while a test lasts.
const options = { retry: { maxAttempts: 4, delayMs: 5, maxDelayMs: 20 }, breaker: { maxHoldMs: 600_000 } };

describe('an endpoint that parks, with only two busy sessions', () => {
  it('parks neither during an outage', async () => {
    const { bus, send, idle, replica, applied, apply } = await startLedger();
    let isDown = true;
    await send('B1', 'B2', 'C1', 'C2');
    const { server, list } = await replica(options, (name) => (isDown ? fail('down') : apply(name)));
    const outcomes = outcomesOf(server);
    await outcomes.until(() => outcomes.length >= 16 || outcomes.some(({ outcome }) => outcome === 'parked'));
    isDown = false;
    await idle();
    expect([await list(), deadLetters(bus, 'ledger')]).toEqual([[], []]);
    expect([...applied].sort()).toEqual(['B1', 'B2', 'C1', 'C2']);
  });

  it('parks both if they are poisoned, once a single other message has succeeded', async () => {
    const { send, idle, replica, poisoned } = await startLedger();
    poisoned.add('B1');
    const { server, list } = await replica(options);
    const states = new Journal();
    server.on('breaker', ({ state }) => states.push(state));
    await send('A2', 'B1');
    await states.reach(1);
    await send('C1');
    await idle();
    expect((await list()).map(({ messageId }) => messageId)).toEqual(['A2', 'B1']);
    expect([...states]).toEqual(['open', 'closed']);
  });
});
