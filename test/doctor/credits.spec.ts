import { jest } from '@jest/globals';
import { surePeakOf } from '../../lib/doctor/behaviour/probes/credits.js';
import { doctor, withBus } from './support.js';

test.each([
  [2_100, 0, 2_100],
  [2_100, 500, 1_050],
  [2_100, 1_500, 1_050],
  [2_100, 2_100, 1_000],
  [1_200, 500, 600],
])("of %d operations in %d ms, %d are sure to share one of the broker's seconds", (count, ms, peak) => {
  const times = Array.from({ length: count }, (_, index) => 12_345 + (index * ms) / count);
  expect(Math.abs(surePeakOf(times) - peak)).toBeLessThan(3);
});

test('the probe of renewals is ok on a machine that is fast enough', () =>
  withBus({ throttle: true }, async (bus) => {
    // With this clock, even a busy machine reaches the rate.
    const now = performance.now.bind(performance);
    const clock = jest.spyOn(performance, 'now').mockImplementation(() => now() / 100);
    const { out } = await doctor(bus.connectionString, '--yes --only credits.renewals');
    clock.mockRestore();
    expect(out).toMatch(/\nok +credits.renewals/);
    expect(bus.operations().renew).toBeGreaterThan(2_000);
  }));
