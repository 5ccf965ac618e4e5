// What tracing and metrics add to one message, without and with an OpenTelemetry SDK. Build first.
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics';
import { NodeTracerProvider } from '@opentelemetry/sdk-trace-node';
import { metrics } from '@opentelemetry/api';
import { Connection } from '../../dist/esm/connection/connection.js';
import { encodeMessage } from '../../dist/esm/message/encode.js';
import { Delivery } from '../../dist/esm/processing/delivery.js';
import { compose } from '../../dist/esm/processing/middleware.js';
import { OutgoingPipeline } from '../../dist/esm/sending/middleware.js';
import { endpointTelemetry } from '../../dist/esm/telemetry/endpoint-telemetry.js';
import { sendTracing } from '../../dist/esm/telemetry/send-tracing.js';

const CALLS = 100_000;
const ROUNDS = 7;
const traceparent = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01';
// It never connects.
const connection = new Connection({
  connection: 'Endpoint=sb://127.0.0.1;SharedAccessKeyName=none;SharedAccessKey=none',
});

async function cpuPerCall(call) {
  const before = process.cpuUsage();
  for (let n = 0; n < CALLS; n++) await call();
  const { user, system } = process.cpuUsage(before);
  return (user + system) / CALLS;
}

/** The median, in microseconds of CPU. */
async function overhead(plain, observed) {
  const rounds = [];
  for (let round = 0; round < ROUNDS; round++)
    rounds.push((await cpuPerCall(observed)) - (await cpuPerCall(plain)));
  return Number(rounds.sort((a, b) => a - b)[ROUNDS >> 1].toFixed(2));
}

function receiving(applicationProperties) {
  const endpoint = {
    name: 'default',
    address: { entity: 'q' },
    declaredPatternOf: (pattern) => pattern,
    activity: () => ({}),
  };
  const telemetry = endpointTelemetry(connection, endpoint, new AbortController().signal);
  const message = { messageId: 'm', subject: 'e', enqueuedTimeUtc: new Date(), applicationProperties };
  const delivery = new Delivery(message, { path: 'q' });
  const handler = async () => ({ kind: 'succeeded' });
  const wrapped = compose(
    telemetry.middleware.map(({ aroundDelivery }) => aroundDelivery),
    handler,
  );
  return overhead(
    () => handler(delivery),
    () => (telemetry.metrics?.onOutcome(delivery, 'completed'), wrapped(delivery)),
  );
}

function sending() {
  const pipeline = new OutgoingPipeline();
  pipeline.use(sendTracing(connection.host));
  const startCall = pipeline.observeCalls('q');
  const message = encodeMessage({ pattern: 'e', body: 1 });
  const transfer = async (sent) => sent;
  return overhead(
    () => transfer(message),
    () => {
      const call = startCall({ operation: 'send' });
      const sending = transfer(call.stamp(message));
      call.end();
      return sending;
    },
  );
}

const measure = async () => ({
  send: await sending(),
  receive: await receiving(undefined),
  'receive, with a trace': await receiving({ traceparent, 'Diagnostic-Id': traceparent }),
});

const withoutSdk = await measure();
new NodeTracerProvider().register();
metrics.setGlobalMeterProvider(new MeterProvider({ readers: [new (class extends MetricReader {})()] }));
console.table({ 'no SDK': withoutSdk, 'SDK, all sampled, no exporter': await measure() });
