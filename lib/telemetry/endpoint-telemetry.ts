import type { Connection } from '../connection/connection.js';
import type { SourceAddress } from '../connection/entity.js';
import type { Delivery } from '../processing/delivery.js';
import type { Middleware } from '../processing/middleware.js';
import { batchTracing, type BatchTracing } from './batch-tracing.js';
import { Attribute, destinationAttributes } from './conventions.js';
import { EndpointMetrics, type MeteredEndpoint } from './endpoint-metrics.js';
import { registeredMeter } from './instruments.js';
import { processTracing } from './process-tracing.js';

export interface ObservedEndpoint extends Omit<MeteredEndpoint, 'attributes' | 'clock'> {
  name: string;
  address: SourceAddress;
  broadcast: boolean;
}

export interface EndpointTelemetry {
  middleware: { aroundDelivery?: Middleware<Delivery> }[];
  batchTracing: BatchTracing;
  /** Absent unless a meter provider was registered before the endpoint opened. */
  metrics?: EndpointMetrics;
}

/** The traces and metrics of one endpoint. */
export function endpointTelemetry(
  { host, clock }: Connection,
  { name, address, broadcast, ...endpoint }: ObservedEndpoint,
  closed: AbortSignal,
): EndpointTelemetry {
  const attributes = {
    ...destinationAttributes(host, address.entity),
    // A broadcast's subscription has a new name at every start, and labels must have a limited number of values.
    ...(address.subscription && !broadcast && { [Attribute.subscription]: address.subscription }),
    [Attribute.operationName]: 'process',
    [Attribute.operationType]: 'process',
    [Attribute.endpoint]: name,
  };
  const meter = registeredMeter();
  const metrics = meter && new EndpointMetrics(meter, { ...endpoint, clock, attributes }, closed);
  return {
    middleware: [{ aroundDelivery: processTracing(address.entity, attributes) }, metrics ?? {}],
    batchTracing: batchTracing(address.entity, attributes),
    metrics,
  };
}
