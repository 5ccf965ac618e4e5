import { randomUUID } from 'node:crypto';
import { InvalidMessageError } from '../../common/errors.js';
import { validate } from '../../common/validate.js';
import type { OutgoingMessage, ReceivedMessage } from '../message.js';
import {
  envelopeIn,
  envelopeOptions,
  everyMessage,
  isUuid,
  notA,
  textProperty,
  typeOf,
  uuidFor,
} from './format.js';
import type { Envelope, EnvelopeOptions, MessageFormat } from './format.js';

const WHAT = 'a MassTransit message';
const URN = 'urn:message:';
const ENVELOPE_TYPE = 'application/vnd.masstransit+json';

/** MassTransit's JSON. The pattern is a contract's namespace and name, such as `Shop.Contracts:OrderPlaced`. */
export function massTransit(options: EnvelopeOptions = {}): MessageFormat {
  const { envelope: wantsEnvelope } = validate(envelopeOptions, options, 'massTransit()');
  return {
    deserialize(message, body) {
      const envelope = read(message, body);
      const types: unknown[] = Array.isArray(envelope.messageType) ? envelope.messageType : [];
      const [pattern, ...fallbackPatterns] = types
        .filter((type) => typeof type === 'string')
        .map((type) => (type.startsWith(URN) ? type.slice(URN.length) : type));
      if (!pattern) throw notA(WHAT, 'it has no messageType');
      if (envelope.message === undefined) throw notA(WHAT, 'its envelope has no message');
      return { pattern, fallbackPatterns, data: wantsEnvelope ? envelope : envelope.message };
    },
    // MassTransit gives each type a topic of its own, so a subscription takes all that its topic gets.
    filterFor: everyMessage,
    serialize,
  };
}

/** MassTransit's raw JSON has no envelope, and lists the types in a property. */
function read(message: ReceivedMessage, body: unknown): Envelope {
  const json = envelopeIn(body, WHAT);
  const rawTypes = textProperty(message, 'MT-MessageType');
  const hasEnvelope = rawTypes === undefined || message.contentType?.toLowerCase().startsWith(ENVELOPE_TYPE);
  return hasEnvelope ? json : { messageType: rawTypes.split(';'), message: json };
}

function serialize(message: OutgoingMessage): OutgoingMessage {
  const { body, correlationId, messageId = randomUUID() } = message;
  if (typeof body !== 'object' || body === null || Array.isArray(body) || ArrayBuffer.isView(body)) {
    throw new InvalidMessageError('The body of a MassTransit message must be an object.');
  }
  return {
    ...message,
    messageId,
    contentType: ENVELOPE_TYPE,
    body: {
      // MassTransit reads both ids as a Guid, and fails on any other text.
      messageId: uuidFor(messageId),
      correlationId: isUuid(correlationId) ? correlationId : undefined,
      messageType: [URN + typeOf(message, 'A MassTransit message')],
      message: body,
      sentTime: new Date(),
    },
  };
}
