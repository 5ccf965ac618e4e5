import type { LargeBodySettings } from '../../large-bodies/options.js';
import { LargeBodyReader } from '../../large-bodies/reader.js';
import { UnreadableLargeBodyError } from '../../large-bodies/reference.js';
import { hasLargeBody } from '../../message/large-body.js';
import type { HandlerResult } from '../../processing/handler-result.js';
import type { Next } from '../../processing/middleware.js';
import { rejection } from './failure.js';
import { Invocation } from './invocation.js';
import type { Decoding, IncomingMiddleware } from './middleware.js';

/** Gives the deserializer and the handlers a message with its original body. Copies are still made from the one that came. */
export function restoreLargeBodies(settings: LargeBodySettings): IncomingMiddleware {
  const reader = new LargeBodyReader(settings);

  async function restore(decoding: Decoding, next: Next<Decoding>): Promise<HandlerResult> {
    const { delivery, message } = decoding;
    let isRestored = false;
    const run = async (): Promise<HandlerResult> => {
      const restored = await reader.restore(message, delivery.signal);
      isRestored = true;
      return next({ ...decoding, message: restored });
    };
    try {
      // A handler that has asked for this message may hold the very room for which it would wait.
      const isNested = delivery.inRequesterContext?.(() => Invocation.current()) !== undefined;
      return await (isNested ? run() : reader.withRoomFor(message, delivery.signal, run));
    } catch (error) {
      if (isRestored) throw error;
      return decoding.fail(
        error instanceof UnreadableLargeBodyError
          ? rejection(error, error.reason)
          : { kind: 'failed', error },
      );
    }
  }

  return {
    aroundDecoding: (decoding, next) =>
      hasLargeBody(decoding.message) ? restore(decoding, next) : next(decoding),
  };
}
