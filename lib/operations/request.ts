import type { OutgoingMessage } from '../message/message.js';
import type { Reply } from '../message/reply.js';
import { Request } from '../sending/request-reply/request.js';
import { Requester } from '../sending/request-reply/requester.js';
import { jsonOf } from './message-view.js';
import type { OperationContext } from './operation.js';
import { withSender } from './send.js';

export interface RequestOptions {
  /** The default is `<entity>.replies`, as for a client. */
  replyQueue?: string;
  /** How long to wait for the first value, and between the values of a stream. */
  timeoutMs: number;
  /** Gets each value as one line of JSON. */
  onValue(json: string): void;
}

/** Calls a `@MessagePattern` handler as a client does. Resolves when it has ended, with the JSON of any error. */
export function request(
  context: OperationContext,
  entity: string,
  message: OutgoingMessage,
  options: RequestOptions,
): Promise<{ handlerError?: string }> {
  const { connection, signal } = context;
  const { replyQueue: name = `${entity}.replies`, timeoutMs } = options;
  return withSender(context, entity, async (sender) => {
    const requester = new Requester(connection, sender, {
      name,
      provider: () => connection.providerFor(name),
    });
    const ended = new AbortController();
    try {
      signal.throwIfAborted();
      return await new Promise((resolve, reject) => {
        const onReply = (reply: Reply): void => {
          if (reply.kind === 'value') options.onValue(jsonOf(reply.value));
          if (reply.kind !== 'error') return reply.kind === 'value' && reply.more ? undefined : resolve({});
          // What a handler threw arrives as JSON, so an instance of Error is a failure on this side.
          if (reply.error instanceof Error) reject(reply.error);
          else resolve({ handlerError: jsonOf(reply.error) });
        };
        const withdraw = requester.request(new Request(sender, message, timeoutMs), onReply);
        const onAbort = (): void => {
          withdraw();
          reject(signal.reason);
        };
        signal.addEventListener('abort', onAbort, { signal: ended.signal });
      });
    } finally {
      ended.abort();
      await requester.close();
    }
  });
}
