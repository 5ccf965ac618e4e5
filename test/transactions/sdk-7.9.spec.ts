import { jest } from '@jest/globals';

// The oldest SDK that is supported, itself and whole, in place of the newest.
jest.unstable_mockModule('@azure/service-bus', () => import('service-bus-7.9'));

const { fail, range } = await import('../support/handlers.js');
const { drained, gate } = await import('../support/harness.js');
const { stage } = await import('./stage.js');

test.each([{ queue: 'in' }, { queue: 'ordered', sessions: true }])(
  'SDK 7.9.5 commits what succeeds, also after a retry or a deferral, with %j',
  async (source) => {
    const { ServiceBusClient } = await import('@azure/service-bus');
    expect(ServiceBusClient.prototype).not.toHaveProperty('listMessageSessions');

    const deferred = gate<any>();
    const { bus, server, bodies, send, errors } = await stage(
      { transactional: true, ...source },
      async (n, context) => {
        context.send('out', { body: n });
        if (context.getAttempt() > 1) return;
        if (n % 3 === 1) fail('once');
        if (n === 0) await context.defer().then(() => deferred.open(context.getMessage().sequenceNumber));
      },
    );
    await send(10, source.queue, { sessionId: 's' });
    const number = await deferred;
    await drained(bus, source.queue);
    await server.processDeferred('default', [number]);
    expect(bodies('out').sort((a, b) => a - b)).toEqual(range(10));
    expect([bus.messages(source.queue), [...errors]]).toEqual([[], []]);
  },
);
