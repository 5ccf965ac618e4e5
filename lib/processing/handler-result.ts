/**
 * Why a request did not succeed. With `fault` its caller was told of an unexpected error, with `refusal` of one
 * that the service meant to give, and with `caller-left` the caller had stopped waiting.
 */
export type RequestEnding = 'fault' | 'refusal' | 'caller-left';

/** What came of running a message's handlers. */
export type HandlerResult =
  /** `ranNoHandler` is set when the inbox has seen the message before, or the incoming hook has settled it. */
  | { kind: 'succeeded'; ranNoHandler?: boolean }
  /** Nothing ran, and the message is released so that it comes again. It stays locked for `delayMs` first. */
  | { kind: 'postponed'; delayMs?: number }
  /** Nothing ran, and the user wants such a message removed. */
  | { kind: 'unhandled' }
  /** The message failed and is not worth keeping, such as a request that got an error reply or came too late. */
  | { kind: 'discarded'; error: unknown; ending?: RequestEnding }
  /** No further attempt can help. */
  | { kind: 'rejected'; error: unknown; reason?: string; description?: string }
  | {
      kind: 'failed';
      error: unknown;
      /** This is set when the handler asked for the delay. */
      delayMs?: number;
      /** Other messages of its batch have succeeded, so this failure is no sign of an outage. */
      isBesideSuccess?: boolean;
      /** A request never uses the retry queue. If it has a deadline, that limits its retries instead of `maxAttempts`. */
      request?: { hasDeadline: boolean };
    };

export type Failure = Extract<HandlerResult, { error: unknown }>;

export const SUCCEEDED: HandlerResult = { kind: 'succeeded' };
