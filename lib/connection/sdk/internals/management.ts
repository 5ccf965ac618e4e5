/** These calls go to an entity's management node, and need more than the SDK's public methods give. */
import type { ServiceBusClient, ServiceBusReceiver, ServiceBusSessionReceiver } from '@azure/service-bus';
import type Long from 'long';
import rhea from 'rhea';
import { restoreExactValues } from '../../../message/amqp/exact-message.js';
import { madeReadable, setRawFrames, withPlaceholderBody } from '../../../message/amqp/raw-message.js';
import type { ReceivedMessage } from '../../../message/message.js';
import type { PeekOptions, ReceiveMode } from '../../links.js';
import { inside, replace, type RequestExtras, type SdkMessage } from './shapes.js';

/**
 * The SDK opens this link by itself, but for a settlement or a renewal it takes no signal. If the socket died
 * meanwhile, their timers would keep the process alive for a minute.
 */
export async function openManagementLink(
  client: ServiceBusClient,
  path: string,
  abortSignal: AbortSignal,
): Promise<void> {
  await inside(client)._connectionContext.getManagementClient(path).initWithUniqueReplyTo({ abortSignal });
  abortSignal.throwIfAborted();
}

/**
 * Returns options for a peek or a fetch. They add `fields` to the SDK's request, and let `visitBytes` replace each
 * message's bytes before the SDK decodes them.
 */
function requestExtras(
  receiver: ServiceBusReceiver,
  fields: object,
  visitBytes: (bytes: Buffer) => Buffer,
): RequestExtras {
  const management = inside(receiver)._context.getManagementClient(receiver.entityPath);
  replace(management, '_makeManagementRequest', (request) => async (message, logger, options) => {
    if (options?.fields) Object.assign(message.body, options.fields);
    const reply = await request(message, logger, options);
    if (!options?.visitBytes) return reply;
    for (const entry of reply.body?.messages ?? []) entry.message = options.visitBytes(entry.message);
    return reply;
  });
  return { fields, visitBytes };
}

export async function peek(
  receiver: ServiceBusReceiver,
  fromSequenceNumber: Long,
  count: number,
  abortSignal: AbortSignal,
  { sessionId, omitBodies }: PeekOptions = {},
): Promise<ReceivedMessage[]> {
  const fields = {
    ...(sessionId !== undefined && { 'session-id': sessionId }),
    ...(omitBodies && { 'omit-message-body': true }),
  };
  const arrived: Buffer[] = [];
  const extras = requestExtras(receiver, fields, (bytes) => {
    arrived.push(bytes);
    return madeReadable(bytes);
  });
  const options = { fromSequenceNumber, abortSignal, ...extras };
  const messages = await receiver.peekMessages(count, options).catch((error) => {
    // SDK 7.9.5 throws where 7.10.0 gives an empty list.
    if (error.code === 'MessageNotFound') return [];
    throw error;
  });
  messages.forEach((message, index) => restoreExactValues(message, [arrived[index]]));
  return messages;
}

export async function receiveDeferred(
  receiver: ServiceBusReceiver,
  sequenceNumber: Long,
  abortSignal: AbortSignal,
  mode?: ReceiveMode,
): Promise<ReceivedMessage | undefined> {
  // Each request names its own mode, for which the SDK always takes that of the receiver.
  const fields = mode === 'receiveAndDelete' ? { 'receiver-settle-mode': rhea.types.wrap_uint(0) } : {};
  let bytes: Buffer | undefined;
  const extras = requestExtras(receiver, fields, (arrived) => madeReadable((bytes = arrived)));
  const [message] = await receiver.receiveDeferredMessages(sequenceNumber, { abortSignal, ...extras });
  if (!message || !bytes) return message;
  // In this call the SDK ignores skipConvertingDate, and turns a date into a number and a UUID into an object.
  const properties = rhea.message.decode(withPlaceholderBody(bytes)).application_properties;
  message.applicationProperties = message._rawAmqpMessage.applicationProperties = properties;
  setRawFrames(message, [bytes]);
  restoreExactValues(message, [bytes]);
  return message;
}

/**
 * Returns a view of the message that the SDK settles by its lock token. The SDK otherwise refuses to do that for a
 * message that has a session id, or whose first settlement the broker refused. Pass `sessionId` if we hold the session.
 */
export function withoutLink(message: SdkMessage, sessionId?: string): ReceivedMessage {
  if (!message.delivery) return message;
  return Object.assign(Object.create(message), { delivery: {}, sessionId });
}

/** The SDK's own method would parse whatever looks like JSON, and round its large integers. */
export async function readSessionState(
  receiver: ServiceBusSessionReceiver,
  abortSignal: AbortSignal,
): Promise<Buffer | undefined> {
  const answer = await callOnSession(receiver, 'get-session-state', {}, abortSignal);
  const state = answer?.['session-state'];
  return state === null || state === undefined ? undefined : Buffer.from(state);
}

/** The SDK's own method would store the text `null`, which keeps the session in the entity for good. */
export async function clearSessionState(
  receiver: ServiceBusSessionReceiver,
  abortSignal: AbortSignal,
): Promise<void> {
  await callOnSession(receiver, 'set-session-state', { 'session-state': null }, abortSignal);
}

async function callOnSession(
  receiver: ServiceBusSessionReceiver,
  operation: string,
  fields: object,
  abortSignal: AbortSignal,
): Promise<{ 'session-state'?: Buffer | null } | undefined> {
  const { _context, _messageSession } = inside(receiver);
  const management = _context.getManagementClient(receiver.entityPath);
  const options = await management.initWithUniqueReplyTo({ abortSignal });
  const request = {
    body: { 'session-id': receiver.sessionId, ...fields },
    reply_to: management.replyTo,
    application_properties: {
      operation: `com.microsoft:${operation}`,
      'associated-link-name': _messageSession.name,
    },
  };
  const silentLogger = { verbose() {}, warning() {}, logError() {} };
  return (await management._makeManagementRequest(request, silentLogger, options)).body;
}
