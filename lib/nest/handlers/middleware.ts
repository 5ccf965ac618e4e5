import type { ReceivedMessage, WireMessage } from '../../message/message.js';
import type { ReturnAddress } from '../../message/reply.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Failure, HandlerResult } from '../../processing/handler-result.js';
import type { Middleware, Next } from '../../processing/middleware.js';
import type { Sender } from '../../sending/sender.js';
import type { Method } from '../internals/metadata.js';
import type { InterceptorStandIn } from '../internals/pipeline.js';
import type { Binding } from './bindings.js';
import type { ServiceBusContext } from './context.js';

/** A message that is about to be decoded. Middleware may pass on another `message`, which the handlers then see. */
export interface Decoding {
  readonly delivery: Delivery;
  readonly message: ReceivedMessage;
  /** Ends an attempt whose body could not be read. The caller of a request is told, unless it will run again. */
  readonly fail: Next<Failure>;
}

/** A message that a handler has given to `context.send`. */
export interface PendingSend {
  sender: Sender;
  message: WireMessage;
}

/** The way back to the caller of a request. */
export interface RequestCall {
  readonly address: ReturnAddress;
  /** Takes each value that the handler gives. */
  readonly reply: (value: unknown) => void;
  /** Tells the caller of an error while the handler's method still runs. */
  readonly replyEarlyError: (error: unknown) => void;
  /** Called when the handler turns out to give a stream, which may have no end. */
  readonly onStream: () => void;
}

/** Takes the place of a handler's interceptors and method, while its guards, pipes and filters run as usual. It needs the module. */
export interface MethodStandIn extends InterceptorStandIn {
  /** `args` are what the pipes have made for the method. */
  callInstead(method: Method, args: unknown[]): unknown;
}

/** A decoded message on its way to a handler. Middleware adds to it by passing a changed copy to `next`. */
export interface HandlerCall {
  readonly delivery: Delivery;
  readonly data: unknown;
  readonly context: ServiceBusContext;
  /** What the handlers have given to `context.send` so far. Middleware may take messages back by shortening it. */
  readonly sends: PendingSend[];
  /** Absent for an event. */
  readonly request?: RequestCall;
  /** The database transaction that the handler works in. It ends with this call. */
  readonly transaction?: { handle: unknown };
  /** Runs the guards, interceptors and pipes, but not the method. The call fails if they stop the message. */
  readonly guardsOnly?: boolean;
  readonly standIn?: MethodStandIn;
}

/** For a request, `failed` means that it runs again. After any other failure its caller gets an error reply. */
export type CallResult = HandlerResult & {
  /** The replies have gone out another way, as part of a broker transaction. */
  isAnswered?: boolean;
  /** What the caller is told. Without it, the caller learns only that there was an internal error. */
  errorReply?: unknown;
  /** Values that a filter or an interceptor gave in place of the error. The caller gets them as ordinary replies. */
  substitutes?: unknown[];
  wasStoppedByGuard?: boolean;
  /** The fields of the payload that a pipe or a contract has refused, for the log. */
  invalidFields?: string[];
  /** Errors of the same attempt that did not decide its result, for the log. */
  otherErrors?: unknown[];
};

export type CallMiddleware = Middleware<HandlerCall, CallResult>;
export type NextCall = Next<HandlerCall, CallResult>;

/**
 * The one way for a feature to take part in the handling of a message. It has four stages, outermost first.
 * The last two are asked once, and return nothing where the feature is not needed, so that it costs a message nothing.
 */
export interface IncomingMiddleware {
  /** Lets a decorator demand this middleware. See `REQUIRED_MIDDLEWARE`. */
  readonly name?: string;
  /** Runs around a whole attempt, before the body is decoded. */
  readonly aroundDelivery?: Middleware<Delivery>;
  /** Runs around the decoding and the handlers, but not for a message that is known to have no handler. */
  readonly aroundDecoding?: Middleware<Decoding>;
  /** Runs around all handlers of a message. It is asked when these handlers get their first message. */
  aroundPattern?(bindings: readonly Binding[]): CallMiddleware | undefined;
  /** For a feature that can be switched on in a running app. It calls the listener to have `aroundPattern` asked again. */
  onSwitchedOn?(listener: () => void): void;
  /**
   * Runs around one handler with its guards, pipes, interceptors and filters. It is asked at start, which it may fail
   * by throwing. `siblings` are all the handlers that can run for the same message, this one included.
   */
  aroundHandler?(binding: Binding, siblings: readonly Binding[]): CallMiddleware | undefined;
}

/** A decorator that does nothing without its middleware puts a `RequiredMiddleware` in the handler's extras under this key. */
export const REQUIRED_MIDDLEWARE = Symbol.for('nestjs-servicebus.required-middleware');

export interface RequiredMiddleware {
  name: string;
  /** The error if it is missing. It continues a sentence that starts with the handler's name. */
  complaint: string;
}

export function requiredMiddlewareOf({ extras }: Binding): RequiredMiddleware | undefined {
  return extras[REQUIRED_MIDDLEWARE] as RequiredMiddleware | undefined;
}
