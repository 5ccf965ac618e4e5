import { isUint8Array } from 'node:util/types';
import { ConfigurationError, TransportError } from '../../common/errors.js';
import { decodeBody } from '../../message/decode.js';
import { deserialize } from '../../message/deserialize.js';
import { isReply } from '../../message/reply.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Failure, HandlerResult } from '../../processing/handler-result.js';
import { compose, type Next } from '../../processing/middleware.js';
import type { EndpointConfig } from '../server/server-options.js';
import { describeHandler, type Binding } from './bindings.js';
import { ServiceBusContext } from './context.js';
import { combinedResultOf, failureOf, rejection, requestedResultOf } from './failure.js';
import { Invocation } from './invocation.js';
import { requiredMiddlewareOf } from './middleware.js';
import type { CallResult, Decoding, HandlerCall, IncomingMiddleware, NextCall } from './middleware.js';
import type { Responder } from './responder.js';
import type { Match, Router } from './router.js';

interface DispatcherParts {
  settings: EndpointConfig;
  router: Router;
  middleware: readonly IncomingMiddleware[];
  responder: Responder;
  unhandled: Next<Delivery>;
}

/** Decodes the messages of one endpoint, and takes each through the middleware to its handlers. */
export class Dispatcher {
  readonly dispatch: Next<Delivery>;
  private readonly decode: Next<Decoding>;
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
    this.decode = compose(
      middleware.map(({ aroundDecoding }) => aroundDecoding),
      this.decodeAndRun.bind(this),
    );
  }

  private receive(delivery: Delivery): Promise<HandlerResult> {
    const { settings, router, unhandled } = this.parts;
    const { message } = delivery;
    if (isReply(message)) {
      const error = new TransportError('A reply was sent to a queue that is read for commands and events.');
      return Promise.resolve(rejection(error, 'MisdirectedReply'));
    }
    // A message that is meant for someone else may be in a format that we cannot read, so it is not decoded.
    if (!settings.deserializer && !router.match(delivery.pattern)) return unhandled(delivery);
    return this.decode({ delivery, message, fail: (failure) => this.undecodable(delivery, failure) });
  }

  private async decodeAndRun({ delivery, message, fail }: Decoding): Promise<HandlerResult> {
    const { settings, router, unhandled } = this.parts;
    let data: unknown;
    try {
      // The copy for the retry queue is made from the message's bytes, so the handler must not be able to change them.
      const copiesBytes = settings.retry.queue !== undefined;
      if (settings.deserializer) {
        const { patterns, data: payload } = await deserialize(settings.deserializer, message, copiesBytes);
        delivery.pattern = router.choose(patterns);
        data = payload;
      } else {
        data = decodeBody(message);
        if (copiesBytes && isUint8Array(data)) data = Buffer.from(data);
      }
    } catch (error) {
      // A deserializer that fetches a schema may throw a RetryLaterException.
      return fail(requestedResultOf(error) ?? { kind: 'rejected', error });
    }

    const match = router.match(delivery.pattern);
    if (!match) return unhandled(delivery);
    const context = new ServiceBusContext(delivery, delivery.pattern ?? '', settings.name, message);
    const route = this.routes.get(match) ?? this.addRoute(match);
    return route({ delivery, data, context, sends: [] });
  }

  private addRoute(match: Match): NextCall {
    const handlers = match.bindings.map((binding) => this.handlers.get(binding) as NextCall);
    const route = compose(
      this.parts.middleware.map((each) => each.aroundPattern?.(match.bindings)),
      (call) => runHandlers(handlers, call),
    );
    this.routes.set(match, route);
    return route;
  }

  private async undecodable(delivery: Delivery, failure: Failure): Promise<HandlerResult> {
    const match = this.parts.router.match(delivery.pattern);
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

/** The handlers run one at a time, so that the concurrency limits count handlers. Each runs even if another has failed. */
async function runHandlers(handlers: NextCall[], call: HandlerCall): Promise<CallResult> {
  let combined: CallResult | undefined;
  for (const handler of handlers) {
    let result: CallResult;
    try {
      result = await handler(call);
    } catch (error) {
      result = failureOf(call, error);
    }
    combined = combined ? combinedResultOf(combined, result) : result;
  }
  return combined as CallResult;
}
