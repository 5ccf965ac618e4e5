import { createNoopMeter, metrics } from '@opentelemetry/api';
import type { Attributes, BatchObservableCallback, Histogram, Meter } from '@opentelemetry/api';
import { SCOPE } from './conventions.js';

/** The buckets that the conventions advise for a duration in seconds. OpenTelemetry's default ones are made for milliseconds. */
const SECONDS = [0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10];

/** Returns undefined unless the app has registered a meter provider. */
export function registeredMeter(): Meter | undefined {
  const meter = metrics.getMeter(SCOPE);
  return meter === createNoopMeter() ? undefined : meter;
}

export function durationHistogram(
  meter: Meter,
  name: string,
  description: string,
  buckets = SECONDS,
): Histogram {
  return meter.createHistogram(name, {
    description,
    unit: 's',
    advice: { explicitBucketBoundaries: buckets },
  });
}

/**
 * Adds gauges, whose names get our prefix, and calls `read` whenever OpenTelemetry collects metrics.
 * Returns the function that stops that.
 */
export function observeGauges<Name extends string>(
  meter: Meter,
  definitions: Record<Name, [description: string, unit?: string]>,
  read: (report: (name: Name, value: number, labels?: Attributes) => void) => void | Promise<void>,
): () => void {
  const gauges = Object.fromEntries(
    Object.entries<[string, string?]>(definitions).map(([name, [description, unit]]) => [
      name,
      meter.createObservableGauge(`nestjs_servicebus.${name}`, { description, unit }),
    ]),
  );
  const collect: BatchObservableCallback = (result) =>
    read((name, value, labels) => result.observe(gauges[name], value, labels));
  meter.addBatchObservableCallback(collect, Object.values(gauges));
  return () => meter.removeBatchObservableCallback(collect, Object.values(gauges));
}
