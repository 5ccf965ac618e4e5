import { ServiceBusModule, type ServiceBusContext } from '../../lib/index.js';
import { events, onEvent, onRequest } from '../support/handlers.js';
import {
  type AppSetup,
  cleanUp,
  Journal,
  sendRaw,
  startApp,
  startBus,
  startClient,
} from '../support/harness.js';
import { Wiretap } from './wiretap.js';

export const TOPOLOGY = {
  queues: {
    in: {},
    ordered: { requiresSession: true },
    split: { enablePartitioning: true },
    out: {},
    'out.ordered': { requiresSession: true },
    'in.replies': { requiresSession: true },
    'in.retries': {},
  },
  topics: { source: { subscriptions: { sub: {} } }, news: { subscriptions: { all: {} } } },
};
export const NEWS = 'news/Subscriptions/all';
const senders = {
  out: { queue: 'out' },
  ordered: { queue: 'out.ordered' },
  news: { topic: 'news' },
  self: { queue: 'in' },
};

export type Handler = (data: any, context: ServiceBusContext) => unknown;
export const forward: Handler = (body, context) => context.send('out', { body });

/** An app behind a wiretap, with one handler for events and the same for requests. */
export async function stage(options, handler: Handler = forward, setup: AppSetup = {}) {
  const bus = await startBus(TOPOLOGY);
  const tap = await Wiretap.start(bus);
  cleanUp(() => tap.stop());
  const retry = { delayMs: 1, maxAttempts: 3, ...options.retry };
  const { app, server } = await startApp(
    bus,
    { connection: tap.connectionString, queue: options.topic ? undefined : 'in', ...options, retry },
    {
      controllers: [onEvent('job', handler), onRequest('ask', handler), ...(setup.controllers ?? [])],
      imports: [ServiceBusModule.forFeature({ senders }), ...(setup.imports ?? [])],
    },
  );
  const errors = new Journal<Error>();
  server.on('error', (error) => void errors.push(error));
  const bodies = (path: string) => bus.messages(path).map(({ body }) => JSON.parse(body.toString()));
  const send = (count = 1, entity = 'in', fields = {}) =>
    sendRaw(bus, entity, ...events('job', count, fields));
  const ask = (body) => startClient(bus, { queue: 'in' }).send('ask', body);
  return { bus, tap, app, server, errors, bodies, send, ask };
}
