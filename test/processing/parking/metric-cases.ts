import { metrics } from '@opentelemetry/api';
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { jest } from '@jest/globals';
import { ParkedCount } from '../../../lib/processing/parking/parked-count.js';
import { Connection } from '../../../lib/connection/connection.js';
import { range } from '../../support/handlers.js';
import { cleanUp } from '../../support/harness.js';
import { startLedger } from './ledger.js';

class Reader extends MetricReader {
  protected async onForceFlush() {}
  protected async onShutdown() {}
}

describe('the gauges', () => {
  it('show the slots, and the sessions that an earlier process has parked', async () => {
    const { send, idle, replica, poisoned } = await startLedger();
    const earlier = await replica();
    await send('A2');
    await idle();
    await earlier.app.close();

    const reader = new Reader();
    metrics.setGlobalMeterProvider(new MeterProvider({ readers: [reader] }));
    cleanUp(() => metrics.disable());
    const read = async (name) => {
      const all = (await reader.collect()).resourceMetrics.scopeMetrics.flatMap((scope) => scope.metrics);
      return all.find(({ descriptor }) => descriptor.name === `nestjs_servicebus.${name}`)?.dataPoints[0]
        .value;
    };
    const { resume } = await replica({ maxConcurrentSessions: 3 });
    expect([await read('session_slots.used'), await read('session_slots.limit')]).toEqual([0, 3]);
    // On a busy machine, the first readings may come before the scan has ended.
    while ((await read('parked_sessions')) !== 1) await new Promise(setImmediate);
    poisoned.add('B1');
    await send('B1');
    await idle();
    await resume('skip');
    await resume('retry', 'B');
    expect(await read('parked_sessions')).toBe(1);
    await resume('skip', 'B');
    expect(await read('parked_sessions')).toBe(0);
  });

  it('scan a deep backlog a part at a time, and notice what another replica has resumed', async () => {
    const { bus, send, idle, replica } = await startLedger();
    const { server, resume } = await replica();
    await send('A2');
    await idle();
    await server.pause();
    await send(...range(1_100).map((n) => `B${n}`));
    const connection = new Connection({ connection: bus.connectionString });
    cleanUp(() => connection.close());
    const source = connection.openSource({ entity: 'ledger' });
    const peek = jest.spyOn(source, 'peek');
    const count: any = new ParkedCount(source, connection.clock, new AbortController().signal);
    const readLater = async () => {
      count.scannedAt = -Infinity;
      await count.read();
      await count.scanning;
      return count.read();
    };
    expect([await readLater(), peek.mock.calls.length]).toEqual([1, 10]);
    await resume('skip');
    // The backlog never gets shorter, but its messages are newer than the pass.
    bus.purge();
    await send(...range(1_100).map((n) => `B${n}`));
    expect([await readLater(), await readLater(), await readLater()]).toEqual([1, 1, 0]);
  });
});
