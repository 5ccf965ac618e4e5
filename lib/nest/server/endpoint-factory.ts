import { Endpoint } from '../../processing/endpoint.js';
import { RateLimiter } from '../../processing/rate-limit/rate-limiter.js';
import { endpointTelemetry } from '../../telemetry/endpoint-telemetry.js';
import { Transactions } from '../../transactions/transactions.js';
import { BatchHandlers } from '../batches/batch-handlers.js';
import { batchDeclarationIn } from '../batches/batch-pattern.js';
import { replyCheck } from '../contracts/reply-check.js';
import { Dispatcher } from '../handlers/dispatcher.js';
import { incomingHook } from '../handlers/incoming-hook.js';
import { restoreLargeBodies } from '../handlers/large-bodies.js';
import type { IncomingMiddleware } from '../handlers/middleware.js';
import { pendingSends } from '../handlers/pending-sends.js';
import { rateLimit } from '../handlers/rate-limit.js';
import { Responder } from '../handlers/responder.js';
import { Router } from '../handlers/router.js';
import { unhandledMessages } from '../handlers/unhandled.js';
import { namespaceOverrideScope, type NamespaceOverride } from '../module/namespace-override.js';
import { EndpointLogger } from './endpoint-logger.js';
import type { EndpointConfig } from './server-options.js';
import type { ServerRuntime } from './server-runtime.js';
import { transactionalCommit } from './transactional.js';

/** Builds an endpoint from its parts. This is where a feature's middleware gets its place. */
export function createEndpoint(settings: EndpointConfig, server: ServerRuntime): Endpoint {
  const { namespace, lifecycle } = server;
  const { connection, senders, override } = namespace;
  const transactions = settings.transactional ? new Transactions(connection) : undefined;
  const commitStrategy = transactions && transactionalCommit(settings.name, transactions, namespace);
  const router = new Router(server.bindings.of(settings.name));
  const declaredPatternOf = (pattern: string | undefined): string | undefined =>
    router.match(pattern)?.declared;
  const telemetry = endpointTelemetry(
    connection,
    {
      ...settings,
      declaredPatternOf,
      activity: () => endpoint.activity,
      meteredSessions: settings.sessions ? () => endpoint : undefined,
    },
    server.closed.signal,
  );
  const responder = new Responder(server.replies, settings);
  const limiter = RateLimiter.of(settings);
  const batches = router.bindings.some(({ extras }) => batchDeclarationIn(extras))
    ? new BatchHandlers(settings, telemetry.batchTracing, override)
    : undefined;
  const { dispatch } = new Dispatcher({
    settings,
    router,
    responder,
    unhandled: unhandledMessages(settings, connection, responder),
    // Within each stage, the first is the outermost.
    middleware: [
      ...telemetry.middleware,
      keepOverride(override),
      rateLimit(limiter, responder),
      restoreLargeBodies(namespace.largeBodies),
      server.processingHooks,
      incomingHook(namespace.hooks.incoming, responder),
      responder,
      pendingSends(lifecycle?.senders, commitStrategy),
      batches ?? {},
      ...(lifecycle?.middleware ?? []),
      replyCheck,
    ],
  });

  const retrySender =
    settings.retry.queue === undefined
      ? undefined
      : senders.create({ queue: settings.retry.queue }, { forCopies: true });
  const endpoint: Endpoint = new Endpoint({
    settings,
    connection,
    handler: dispatch,
    admission: limiter ?? batches?.admission,
    declaredPatternOf,
    observer: new EndpointLogger(
      settings.name,
      server.log,
      server.events,
      server.publishStatus,
      telemetry.metrics,
    ),
    isolation: server.isolation,
    outageEvidence: server.outageEvidence,
    openSource: (address, receiveMode) =>
      transactions?.openSource(address) ?? connection.openSource(address, receiveMode),
    retryQueue: retrySender && {
      check: () => retrySender.open(),
      send: (copy, { message, origin }) =>
        transactions?.stage({ path: origin.path, message }, [
          { path: retrySender.entityPath, message: copy },
        ]) ?? retrySender.sendEncoded(copy),
    },
  });
  return endpoint;
}

/** Handlers start in an empty async context. In a test, a client that one of them makes must still reach the test's broker. */
function keepOverride(override: NamespaceOverride | undefined): IncomingMiddleware {
  return {
    aroundDelivery: override && ((delivery, next) => namespaceOverrideScope.run(override, next, delivery)),
  };
}
