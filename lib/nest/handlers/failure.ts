/** Turns an error of a handler into the result that decides what becomes of its message. */
import { HttpException } from '@nestjs/common';
import { RpcException } from '@nestjs/microservices';
import { describeError } from '../../common/error-text.js';
import { stringifyJson } from '../../message/exact-json.js';
import type { Failure } from '../../processing/handler-result.js';
import { settlementRequestIn } from './exceptions.js';
import { invalidFieldsIn } from './invalid-fields.js';
import type { CallResult, HandlerCall } from './middleware.js';

export const INTERNAL_ERROR = { status: 'error', message: 'Internal server error' };

const REFUSING_STATUSES = [400, 401, 403, 422];
const VALIDATION_ERRORS = /^(Zod|Vali|Validation)Error$/;

/** An error in a box, because `undefined` can be thrown too. */
export interface Thrown {
  error: unknown;
}

/** What was seen of one call on its way through Nest's pipeline. The errors are listed from the inside out. */
export interface PipelineTrace {
  passedGuards: boolean;
  /** Whether the method may have begun. Without the module, that is assumed once the guards have passed. */
  reachedMethod: boolean;
  /** What the method threw in its latest call. */
  thrown?: Thrown;
  /** What reached the exception filters. */
  filtered?: Thrown;
  /** What the filters passed on. */
  emitted?: Thrown;
  /** What a filter itself threw, or why the stream was cut short. */
  escaped?: Thrown;
  /** Values that a filter or an interceptor gave in place of the error. */
  substitutes: unknown[];
}

/** The result of a call that Nest's pipeline failed. Its `error` is the original one, as far as that could be seen. */
export function failureIn(trace: PipelineTrace, call: HandlerCall): CallResult {
  const { thrown, filtered, emitted, escaped, passedGuards, reachedMethod } = trace;
  const errors = [thrown, filtered, emitted, escaped].flatMap((seen) => (seen ? [seen.error] : []));
  const [error] = errors;
  // Without the module we only assume that the method was reached, but a contract is always checked before it.
  const isBeforeMethod = !reachedMethod || describeError(error).name === 'InvalidPayloadException';
  const isRefused = filtered && isBeforeMethod && isRefusal(error) && !call.request;
  // The outermost request counts, because an interceptor or a filter may turn any error into one of our exceptions.
  const result: CallResult =
    requestedResultOf(errors.findLast(settlementRequestIn), error) ??
    (isRefused
      ? { kind: 'rejected', error, description: detailsOf(error) }
      : plainFailure(call, error, isBeforeMethod));
  // A guard that takes a message for an HTTP request either refuses it, or throws a TypeError over its missing headers.
  const isAboutMessage = isRefusal(error) || describeError(error).name === 'TypeError';
  return {
    ...result,
    errorReply: toErrorReply(emitted?.error),
    substitutes: emitted || escaped ? [] : trace.substitutes,
    wasStoppedByGuard: filtered && !passedGuards && isAboutMessage,
    invalidFields: isRefusal(error) ? invalidFieldsIn(error, call.data) : undefined,
  };
}

/** The result of a call that the app's incoming hook stopped. Its error counts as it would if a guard had thrown it. */
export function failureBeforeGuards(call: HandlerCall, error: unknown): CallResult {
  const emitted = { error: error instanceof RpcException ? error : INTERNAL_ERROR };
  const trace = { passedGuards: false, reachedMethod: false, filtered: { error }, emitted, substitutes: [] };
  return { ...failureIn(trace, call), wasStoppedByGuard: false };
}

/** The result of a call whose middleware threw. Like a handler, middleware may throw one of our exceptions. */
export function failureOf(call: HandlerCall, error: unknown): CallResult {
  const requested = requestedResultOf(error);
  return requested ? { ...requested, errorReply: toErrorReply(error) } : plainFailure(call, error);
}

/** What a `RetryLaterException` or a `DeadLetterException` asks for. `error` is reported as the cause. */
export function requestedResultOf(exception: unknown, error = exception): Failure | undefined {
  const request = settlementRequestIn(exception);
  if (request?.kind === 'retry') return { kind: 'failed', error, delayMs: request.delayMs };
  return request && { kind: 'rejected', error, reason: request.reason, description: request.description };
}

/** Dead-letters a message for one of our own errors, whose stack would tell the reader nothing. */
export function rejection(error: Error, reason?: string): Failure {
  return { kind: 'rejected', error, reason, description: error.message };
}

/** The result of two handlers of one event. */
export function combinedResultOf(earlier: CallResult, later: CallResult): CallResult {
  const isLaterKept = earlier.kind !== 'failed' && weightOf(later) >= weightOf(earlier);
  const [kept, other] = isLaterKept ? [later, earlier] : [earlier, later];
  if (!('error' in other)) return kept;
  return { ...kept, otherErrors: [...(earlier.otherErrors ?? []), other.error] };
}

/** A result that brings the message back outweighs a dead letter, which would deny the other handler its next attempt. */
function weightOf(result: CallResult): number {
  if (result.kind === 'succeeded') return result.ranNoHandler ? 0 : 1;
  if (result.kind === 'postponed') return 3;
  return result.kind === 'failed' ? 4 : 2;
}

/** An event is retried. A request is not, because its caller gets the error. */
function plainFailure({ request }: HandlerCall, error: unknown, isBeforeMethod = false): CallResult {
  if (!request) return { kind: 'failed', error };
  // A validation that fails inside the method may be about other data than the request's, and is then a fault.
  const isRefused = isBeforeMethod ? isRefusal(error) : error instanceof RpcException;
  const isMeantForCaller = error instanceof HttpException ? error.getStatus() < 500 : isRefused;
  return { kind: 'discarded', error, ending: isMeantForCaller ? 'refusal' : 'fault' };
}

/** Whether an error says that the message is at fault. The error of a guard whose database is down does not. */
function isRefusal(error: unknown): boolean {
  if (error instanceof HttpException) return REFUSING_STATUSES.includes(error.getStatus());
  const { name } = describeError(error);
  // A ValidationPipe gives its exceptionFactory an array, and many factories throw that array as it is.
  return error instanceof RpcException || Array.isArray(error) || VALIDATION_ERRORS.test(name);
}

/** Nest's exceptions keep the validation errors in an object of their own, and not in their message. */
function detailsOf(error: unknown): string | undefined {
  let details: unknown;
  if (error instanceof HttpException) details = error.getResponse();
  if (error instanceof RpcException) details = error.getError();
  try {
    return typeof details === 'object' ? stringifyJson(details) : undefined;
  } catch {
    return undefined;
  }
}

/** Makes an error fit for the wire. A falsy one would read as success, and an `Error` would become `{}` in JSON. */
export function toErrorReply(error: unknown): unknown {
  if (error instanceof RpcException && error.getError() !== error) {
    const inner = error.getError();
    return typeof inner === 'object' ? toErrorReply(inner) : { status: 'error', message: inner };
  }
  const { stack, message } = describeError(error);
  return stack === undefined ? error || INTERNAL_ERROR : { status: 'error', message };
}
