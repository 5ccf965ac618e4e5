import { isUint8Array } from 'node:util/types';
import { ConfigurationError, TransportError } from '../../common/errors.js';
import type { LargeBodyReader } from '../../large-bodies/reader.js';
import { decodeBody } from '../../message/decode.js';
import { deserialize } from '../../message/deserialize.js';
import { hasLargeBody } from '../../message/large-body.js';
import type { ReceivedMessage } from '../../message/message.js';
import { isReply } from '../../message/reply.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Failure, HandlerResult } from '../../processing/handler-result.js';
import { compose, type Next } from '../../processing/middleware.js';
import type { EndpointConfig } from '../server/server-options.js';
import { describeHandler, type Binding } from './bindings.js';
import { ServiceBusContext } from './context.js';
import { combinedResultOf, failureOf, rejection, requestedResultOf } from './failure.js';
import { Invocation } from './invocation.js';
import { withRestoredBody } from './large-bodies.js';
import { requiredMiddlewareOf } from './middleware.js';
import type { CallResult, HandlerCall, IncomingMiddleware, NextCall } from './middleware.js';
import type { Committer, PendingSends } from './pending-sends.js';
import type { Responder } from './responder.js';
import type { Match, Router } from './router.js';

interface DispatcherParts {
  settings: EndpointConfig;
  router: Router;
  middleware: readonly IncomingMiddleware[];
  largeBodies: LargeBodyReader;
  committer: Committer;
  responder: Responder;
  unhandled: Next<Delivery>;
}

/** Decodes the messages of one endpoint, and takes each through the middleware to its handlers. */
export class Dispatcher {
  readonly dispatch: Next<Delivery>;
  /** Each handler inside its `aroundHandler` middleware. */
  private readonly handlers = new Map<Binding, NextCall>();
  /** The handlers of each match that has had a message, inside their `aroundPattern` middleware. */
  private readonly routes = new Map<Match, NextCall>();

  constructor(private readonly parts: DispatcherParts) {
    const { router, middleware } = parts;
    for (const binding of router.bindings)
      this.handlers.set(binding, withMiddleware(binding, router.siblingsOf(binding), middleware));
    for (const each of middleware) each.onSwitchedOn?.(() => this.routes.clear());
    this.dispatch = compose(
      middleware.map(({ aroundDelivery }) => aroundDelivery),
      this.receive.bind(this),
    );
  }

  private receive(delivery: Delivery): Promise<HandlerResult> {
    const { settings, router, unhandled, largeBodies } = this.parts;
    const { message } = delivery;
    if (isReply(message)) {
      const error = new TransportError('A reply was sent to a queue that is read for commands and events.');
      return Promise.resolve(rejection(error, 'MisdirectedReply'));
    }
    const match = router.match(delivery.pattern);
    // A message that is meant for someone else may be in a format that we cannot read, so it is not decoded.
    if (!match && !settings.deserializer) return unhandled(delivery);
    if (!hasLargeBody(message)) return this.decodeAndRun(delivery, message, match);
    return withRestoredBody(
      largeBodies,
      delivery,
      (restored) => this.decodeAndRun(delivery, restored, match),
      (failure) => this.undecodable(delivery, match, failure),
    );
  }

  /** `match` is that of the subject. A deserializer may find another. */
  private async decodeAndRun(
    delivery: Delivery,
    message: ReceivedMessage,
    match: Match | undefined,
  ): Promise<HandlerResult> {
    const { settings, router, unhandled } = this.parts;
    let data: unknown;
    try {
      // The copy for the retry queue is made from the message's bytes, so the handler must not be able to change them.
      const copiesBytes = settings.retry.queue !== undefined;
      if (settings.deserializer) {
        const { patterns, data: payload } = await deserialize(settings.deserializer, message, copiesBytes);
        delivery.pattern = router.choose(patterns);
        match = router.match(delivery.pattern);
        data = payload;
      } else {
        data = decodeBody(message);
        if (copiesBytes && isUint8Array(data)) data = Buffer.from(data);
      }
    } catch (error) {
      // A deserializer that fetches a schema may throw a RetryLaterException.
      return this.undecodable(delivery, match, requestedResultOf(error) ?? { kind: 'rejected', error });
    }
    if (!match) return unhandled(delivery);

    const sends: PendingSends = { messages: [] };
    const context = new ServiceBusContext(delivery, delivery.pattern ?? '', settings.name, message, sends);
    const route = this.routes.get(match) ?? this.addRoute(match);
    return route({ delivery, data, context, sends });
  }

  private addRoute(match: Match): NextCall {
    const handlers = match.bindings.map((binding) => this.handlers.get(binding) as NextCall);
    const route = compose(
      this.parts.middleware.map((each) => each.aroundPattern?.(match.bindings)),
      this.runHandlers.bind(this, handlers),
    );
    this.routes.set(match, route);
    return route;
  }

  /** The handlers run one at a time, so that the concurrency limits count handlers. Each runs even if another has failed. */
  private async runHandlers(handlers: NextCall[], call: HandlerCall): Promise<CallResult> {
    const { committer } = this.parts;
    const { sends, request } = call;
    const handlerCall = request ? committer.holdReplies(call, request) : call;
    sends.committer = committer;
    let combined: CallResult | undefined;
    for (const handler of handlers) {
      const earlierSends = sends.messages.length;
      let result: CallResult;
      try {
        result = await handler(handlerCall);
      } catch (error) {
        result = failureOf(call, error);
      }
      // A `context.complete()` in the next handler must not send what a failed one has left.
      if (result.kind !== 'succeeded') sends.messages.length = earlierSends;
      combined = combined ? combinedResultOf(combined, result) : result;
    }
    sends.committer = undefined;
    const hasWorkLeft = request || sends.messages.length > 0 || sends.committing;
    return hasWorkLeft ? committer.finish(call, combined!) : combined!;
  }

  private async undecodable(
    delivery: Delivery,
    match: Match | undefined,
    failure: Failure,
  ): Promise<HandlerResult> {
    const isRequest = match && !match.bindings[0].isEventHandler;
    return isRequest ? this.parts.responder.declineUndecodable(delivery, failure) : failure;
  }
}

function withMiddleware(
  binding: Binding,
  siblings: Binding[],
  middleware: readonly IncomingMiddleware[],
): NextCall {
  const required = requiredMiddlewareOf(binding);
  if (required && !middleware.some(({ name }) => name === required.name)) {
    throw new ConfigurationError(`${describeHandler(binding)} ${required.complaint}`);
  }
  return compose(
    middleware.map((each) => each.aroundHandler?.(binding, siblings)),
    (call) => new Invocation(binding, call).run(),
  );
}
