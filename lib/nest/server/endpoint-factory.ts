import type { Log } from '../../common/log.js';
import { LargeBodyReader } from '../../large-bodies/reader.js';
import { Endpoint } from '../../processing/endpoint.js';
import type { Isolation } from '../../processing/isolation.js';
import { RateLimiter } from '../../processing/rate-limit/rate-limiter.js';
import type { OutageEvidence } from '../../processing/settling/breaker.js';
import { endpointTelemetry } from '../../telemetry/endpoint-telemetry.js';
import { Transactions } from '../../transactions/transactions.js';
import { BatchHandlers } from '../batches/batch-handlers.js';
import { batchDeclarationIn } from '../batches/batch-pattern.js';
import { replyCheck } from '../contracts/reply-check.js';
import type { Binding } from '../handlers/bindings.js';
import { Dispatcher } from '../handlers/dispatcher.js';
import { incomingHook } from '../handlers/incoming-hook.js';
import type { IncomingMiddleware } from '../handlers/middleware.js';
import { Committer } from '../handlers/pending-sends.js';
import { rateLimit } from '../handlers/rate-limit.js';
import type { ReplyServices } from '../handlers/reply-services.js';
import { Responder } from '../handlers/responder.js';
import { Router } from '../handlers/router.js';
import { unhandledMessages } from '../handlers/unhandled.js';
import type { Namespace } from '../module/namespace.js';
import { namespaceOverrideScope, type NamespaceOverride } from '../module/namespace-override.js';
import type { SenderRegistry } from '../module/sender-registry.js';
import { EndpointLogger } from './endpoint-logger.js';
import type { ServerEvents } from './events.js';
import type { EndpointConfig } from './server-options.js';
import { transactionalCommit } from './transactional.js';

/** What the module gives the servers of an app. */
export interface ServerHost {
  /** What other modules have added, such as the inbox. */
  readonly middleware: readonly IncomingMiddleware[];
  readonly senders: SenderRegistry;
  readonly isolation: Isolation;
  /** Calls back once the app's init hooks have ended, which may be at once. */
  whenReady(start: () => void): void;
}

export interface ServerParts {
  namespace: Namespace;
  /** Absent without the module. */
  host: ServerHost | undefined;
  /** Runs Nest's processing hooks. */
  processingHooks: IncomingMiddleware;
  log: Log;
  events: ServerEvents;
}

/** What the endpoints of one server share. */
export interface SharedParts extends ServerParts {
  isolation: Isolation;
  outageEvidence: OutageEvidence;
  replies: ReplyServices;
  closed: AbortSignal;
  onStateChange: () => void;
}

/** Builds an endpoint from its parts. This is where a feature's middleware gets its place. */
export function createEndpoint(
  settings: EndpointConfig,
  patterns: Map<string, Binding[]>,
  server: SharedParts,
): Endpoint {
  const { namespace, host, log, events, onStateChange } = server;
  const { connection, senders, override } = namespace;
  const transactions = settings.transactional ? new Transactions(connection) : undefined;
  const commitStrategy = transactions && transactionalCommit(settings.name, transactions, namespace);
  const router = new Router(patterns);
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
    server.closed,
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
    largeBodies: new LargeBodyReader(namespace.largeBodies),
    committer: new Committer(host?.senders, commitStrategy),
    unhandled: unhandledMessages(settings, connection, responder),
    // Within each stage, the first is the outermost.
    middleware: [
      ...telemetry.middleware,
      keepOverride(override),
      rateLimit(limiter, responder),
      server.processingHooks,
      incomingHook(namespace.hooks.incoming, responder),
      responder,
      batches ?? {},
      ...(host?.middleware ?? []),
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
    observer: new EndpointLogger(settings.name, log, events, onStateChange, telemetry.metrics),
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
