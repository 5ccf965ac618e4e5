import { NoHandlerError } from '../../common/errors.js';
import type { Connection } from '../../connection/connection.js';
import type { ReceivedMessage } from '../../message/message.js';
import { returnAddressOf } from '../../message/reply.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Next } from '../../processing/middleware.js';
import { NamedPatterns } from '../../topology/rules/named-patterns.js';
import type { EndpointConfig, UnhandledAction } from '../server/server-options.js';
import { rejection } from './failure.js';
import type { Responder } from './responder.js';

// This is Nest's own wording, which callers of other transports already know.
const NO_HANDLER = 'There is no matching message handler defined in the remote service.';

/** Returns the function that deals with a message for which the endpoint has no handler. */
export function unhandledMessages(
  settings: EndpointConfig,
  connection: Connection,
  responder: Responder,
): Next<Delivery> {
  const chooseAction = actionChooserOf(settings, connection);
  return async (delivery) => {
    const { message, pattern } = delivery;
    const what =
      pattern === undefined ? 'a message without a pattern' : `the pattern ${JSON.stringify(pattern)}`;
    const error = new NoHandlerError(`The endpoint "${settings.name}" has no handler for ${what}.`);

    // On a subscription another subscriber may answer, and a message without a reply session may be an event.
    const address = settings.address.subscription === undefined ? returnAddressOf(message) : undefined;
    if (address?.sessionId !== undefined)
      return responder.decline(delivery, address, NO_HANDLER, { kind: 'discarded', error, ending: 'fault' });

    const action = await chooseAction(message, pattern);
    if (action === 'complete') return { kind: 'unhandled' };
    return action === 'dead-letter' ? rejection(error) : { kind: 'failed', error };
  };
}

/**
 * By default an event is retried wherever a newer replica may know its pattern. A subscription may also let in
 * events that are meant for others, and retrying those would hold up the app's own.
 */
function actionChooserOf(
  { unhandled, address }: EndpointConfig,
  connection: Connection,
): (message: ReceivedMessage, pattern: string | undefined) => UnhandledAction | Promise<UnhandledAction> {
  if (typeof unhandled === 'function') return unhandled;
  if (unhandled !== undefined || address.subscription === undefined) return () => unhandled ?? 'retry';
  const named = new NamedPatterns(connection, address.entity, address.subscription);
  return async (_, pattern) => ((await named.has(pattern)) ? 'retry' : 'dead-letter');
}
