/**
 * Lets us watch the inside of Nest's handler pipeline. Nest masks a handler's error, lets a filter swallow it, and
 * ends a stream while its handler runs on, so a transport cannot learn from the result what became of a message.
 * These parts are alike in Nest 11 and 12. They are changed only in a microservice whose strategy is ours.
 */
import { IntrinsicException, type ArgumentsHost } from '@nestjs/common';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { NestMicroservice } from '@nestjs/microservices';
import { EMPTY } from 'rxjs';
import { ConfigurationError } from '../../common/errors.js';
import { ignore } from '../../common/timers.js';

/** On a strategy: the method that is called just before Nest binds its handlers. */
export const ON_BINDING = Symbol.for('nestjs-servicebus.on-binding');
/** On a message's context: the `PipelineObserver` of the handler that is running. */
export const OBSERVER = Symbol.for('nestjs-servicebus.pipeline-observer');
const INSTALLED = Symbol.for('nestjs-servicebus.installed');

/** Runs a handler's pipes and then its method. */
export type CallHandler = () => Promise<unknown>;

/** Runs a handler's interceptors around `callHandler`. They see `args` as the payload and the context. */
export type Intercept = (args: unknown[], callHandler: CallHandler) => unknown;

/** Runs in place of a handler's interceptors, and may use them for another call. */
export interface InterceptorStandIn {
  /** The pipes read the payload and the context from `args`. */
  interceptInstead(args: unknown[], callHandler: CallHandler, intercept: Intercept): Promise<unknown>;
}

/** The observer is found through the arguments of the call. The async context would not do, since an app's shared socket can mix it up. */
export interface PipelineObserver {
  readonly call: { readonly standIn?: InterceptorStandIn };
  /** The guards have let the message through. Returns what the innermost interceptor shall call. */
  onGuardsPassed(callHandler: CallHandler): CallHandler;
  /** An error is about to be given to the exception filters. Returns whether the transport will log it. */
  onError(error: unknown): boolean;
}

interface ExceptionsHandler {
  handle(error: unknown, host: ArgumentsHost, ...rest: unknown[]): unknown;
  handleUnknownError(error: unknown, status: string): unknown;
  setCustomFilters(filters: object[]): void;
}

interface ContextCreator {
  rpcProxy: {
    create(target: () => unknown, handler: ExceptionsHandler): (...args: unknown[]) => Promise<unknown>;
  };
  exceptionFiltersContext: {
    create(instance: object, method: () => void, ...rest: unknown[]): ExceptionsHandler;
  };
  interceptorsConsumer: {
    intercept(
      interceptors: unknown,
      args: unknown[],
      instance: unknown,
      method: unknown,
      next: CallHandler,
      type: unknown,
    ): unknown;
  };
}

export interface Microservice {
  serverInstance?: { [ON_BINDING]?(microservice: Microservice): void };
  applicationConfig: ApplicationConfig;
  container: { getModules(): ModulesContainer };
  /** Runs the shutdown hooks of the whole app, also of a hybrid one. */
  close(): Promise<void>;
  microservicesModule: { listenersController: { contextCreator: ContextCreator } };
}

/** Makes each microservice of this process tell its strategy that it is about to bind the handlers. */
export function announceBinding(): void {
  const { prototype } = NestMicroservice;
  if (INSTALLED in prototype) return;
  const registerListeners: () => void = Reflect.get(prototype, 'registerListeners');
  Object.assign(prototype, {
    [INSTALLED]: true,
    registerListeners(this: Microservice): void {
      this.serverInstance?.[ON_BINDING]?.(this);
      registerListeners.call(this);
    },
  });
}

/** Has Nest's pipeline report to the observer on each context. Rejects if this Nest works otherwise. */
export async function observePipeline(microservice: Microservice): Promise<void> {
  try {
    const { contextCreator } = microservice.microservicesModule.listenersController;
    instrument(contextCreator);
    await probe(contextCreator);
  } catch (cause) {
    throw unsupportedNest(cause);
  }
}

export function unsupportedNest(cause?: unknown): Error {
  return new ConfigurationError(
    'The errors of handlers cannot be seen, so a failed message could be completed. Install one copy of @nestjs/microservices, in version 11 or 12.',
    { cause },
  );
}

function instrument({
  exceptionFiltersContext: filters,
  interceptorsConsumer: interceptors,
}: ContextCreator): void {
  if (Object.hasOwn(filters, 'create')) return;
  const createHandler = filters.create.bind(filters);
  // Errors are read from the exceptions handler, because RpcProxy does not see those of request-scoped constructors.
  filters.create = (...args) => {
    const handler = createHandler(...args);
    const handle: ExceptionsHandler['handle'] = Reflect.get(handler, 'handle');
    // Nest logs an error that no filter has taken, unless it is an IntrinsicException. The reply is the same for both.
    const withoutLog: ExceptionsHandler = Object.create(handler);
    withoutLog.handleUnknownError = (_, status) =>
      handler.handleUnknownError(new IntrinsicException(), status);
    handler.handle = (error, host, ...rest) => {
      const isLoggedByUs = observerIn(host.getArgs())?.onError(error);
      return handle.call(isLoggedByUs ? withoutLog : handler, error, host, ...rest);
    };
    return handler;
  };
  const intercept = interceptors.intercept.bind(interceptors);
  interceptors.intercept = (all, args, instance, method, next, type) => {
    const observer = observerIn(args);
    const callHandler = observer?.onGuardsPassed(next) ?? next;
    const standIn = observer?.call.standIn;
    if (!standIn) return intercept(all, args, instance, method, callHandler, type);
    return standIn.interceptInstead(args, callHandler, (otherArgs, otherHandler) =>
      interceptors.intercept(all, otherArgs, instance, method, otherHandler, type),
    );
  };
}

function observerIn(args: unknown[]): PipelineObserver | undefined {
  return (args.at(-1) as { [OBSERVER]?: PipelineObserver } | undefined)?.[OBSERVER];
}

/** Sends an error through Nest's own classes to a filter that swallows it. None of the app's filters or interceptors runs. */
async function probe({
  rpcProxy,
  exceptionFiltersContext,
  interceptorsConsumer,
}: ContextCreator): Promise<void> {
  const thrown = new Error('A probe.');
  let seen: unknown;
  const observer: PipelineObserver = {
    call: {},
    onGuardsPassed: () => () => Promise.reject(thrown),
    onError: (error) => (seen = error) === thrown,
  };
  const args = [null, { [OBSERVER]: observer }];
  const handler = exceptionFiltersContext.create({}, ignore, '');
  handler.setCustomFilters([{ exceptionMetatypes: [], func: () => EMPTY }]);
  const pipeline = (): unknown => interceptorsConsumer.intercept([], args, {}, ignore, async () => {}, 'rpc');
  await rpcProxy.create(pipeline, handler)(...args);
  if (seen !== thrown) throw new Error('The error of a probe was not seen.');
}
