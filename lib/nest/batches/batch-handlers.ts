import type { ModulesContainer } from '@nestjs/core';
import { ConfigurationError } from '../../common/errors.js';
import type { BatchHandler } from '../../processing/batches/batch-run.js';
import { Batches } from '../../processing/batches/batches.js';
import type { BatchTracing } from '../../telemetry/batch-tracing.js';
import { describeHandler, type Binding } from '../handlers/bindings.js';
import {
  requiredMiddlewareOf,
  type CallMiddleware,
  type IncomingMiddleware,
} from '../handlers/middleware.js';
import { handlersOf } from '../internals/metadata.js';
import { requestScopedControllers } from '../internals/modules.js';
import { namespaceOverrideScope, type NamespaceOverride } from '../module/namespace-override.js';
import type { EndpointConfig } from '../server/server-options.js';
import { BatchCall } from './batch-call.js';
import { batchDeclarationIn } from './batch-pattern.js';
import { Member } from './member.js';

/** Takes the messages of an endpoint's `@BatchPattern` handlers to their batches. */
export class BatchHandlers implements IncomingMiddleware {
  readonly admission: Batches;

  constructor(
    private readonly settings: EndpointConfig,
    private readonly tracing: BatchTracing,
    private readonly override: NamespaceOverride | undefined,
  ) {
    this.admission = new Batches(settings.maxConcurrentCalls);
  }

  aroundHandler(binding: Binding): CallMiddleware {
    const { admission, override } = this;
    const declaration = batchDeclarationIn(binding.extras);
    // The endpoint's other handlers only wait for their turn.
    if (!declaration) return (call, next) => admission.runSingly(call.delivery, () => next(call));
    const conflict = conflictOf(binding, this.settings);
    if (conflict) throw new ConfigurationError(`${describeHandler(binding)} has @BatchPattern, ${conflict}`);

    const run: BatchHandler<Member> = (members) =>
      this.tracing(binding.pattern, members, () =>
        new BatchCall(binding, declaration.parameters, members).run(),
      );
    // A batch starts in an empty async context. In a test, a client that it makes must still reach the test's broker.
    const join = admission.add(
      declaration,
      override ? (members) => namespaceOverrideScope.run(override, run, members) : run,
    );
    return (call, next) => new Member(call, declaration, join).run(next);
  }
}

/** Why the handler cannot work on this endpoint, if it cannot. */
function conflictOf(binding: Binding, settings: EndpointConfig): string | undefined {
  const remedy = (option: string): string =>
    `Use @EventPattern, or set "${option}: false" on the endpoint "${settings.name}".`;
  if (!binding.method) return 'which needs ServiceBusModule. This server was made without it.';
  if (requiredMiddlewareOf(binding)?.name === 'inbox') {
    return 'and @Inbox() gives each message a transaction of its own. Remove @Inbox(), and have the write skip rows that exist.';
  }
  if (settings.sessions) return `but the messages of a session run one at a time. ${remedy('sessions')}`;
  if (settings.transactional)
    return `but a broker transaction covers a single message. ${remedy('transactional')}`;
  if (settings.rateLimit) return `but a rate limit lets messages start one by one. ${remedy('rateLimit')}`;
  return undefined;
}

/** Nest makes such a controller for one message, and all others in the batch would be handled as that one. */
export function refuseRequestScopedBatches(modules: ModulesContainer): void {
  for (const controller of requestScopedControllers(modules)) {
    const handler = handlersOf(controller).find(({ extras }) => batchDeclarationIn(extras));
    if (!handler) continue;
    throw new ConfigurationError(
      `${controller.name}.${handler.name} has @BatchPattern, but its controller is request-scoped, and a batch belongs to no single request. Move it to a controller none of whose providers, guards, pipes or interceptors is request-scoped.`,
    );
  }
}
