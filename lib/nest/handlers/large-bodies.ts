import type { LargeBodyReader } from '../../large-bodies/reader.js';
import { UnreadableLargeBodyError } from '../../large-bodies/reference.js';
import type { ReceivedMessage } from '../../message/message.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Failure, HandlerResult } from '../../processing/handler-result.js';
import type { Next } from '../../processing/middleware.js';
import { rejection } from './failure.js';
import { Invocation } from './invocation.js';

/** Gives `next` the message with its original body. Copies are still made from the one that came. */
export async function withRestoredBody(
  reader: LargeBodyReader,
  { message, signal, inRequesterContext }: Delivery,
  next: Next<ReceivedMessage>,
  fail: Next<Failure>,
): Promise<HandlerResult> {
  let restored: ReceivedMessage | undefined;
  const run = async (): Promise<HandlerResult> => next((restored = await reader.restore(message, signal)));
  try {
    // A handler that has asked for this message may hold the very room for which it would wait.
    const isNested = inRequesterContext?.(() => Invocation.current()) !== undefined;
    return await (isNested ? run() : reader.withRoomFor(message, signal, run));
  } catch (error) {
    if (restored) throw error;
    const isFinal = error instanceof UnreadableLargeBodyError;
    return fail(isFinal ? rejection(error, error.reason) : { kind: 'failed', error });
  }
}
