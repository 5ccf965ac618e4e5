import { validate } from '../../common/validate.js';
import type { MessageDeserializer } from '../message.js';
import { readStructured } from './cloud-events.js';
import { envelopeIn, envelopeOptions, everyMessage, notA, type EnvelopeOptions } from './format.js';

const WHAT = 'an Event Grid event';

/** What Event Grid delivers, in its own schema or as CloudEvents. The pattern is the event's type. */
export function eventGrid(options: EnvelopeOptions = {}): MessageDeserializer {
  const { envelope } = validate(envelopeOptions, options, 'eventGrid()');
  return {
    deserialize(_message, body) {
      const event = envelopeIn(body, WHAT);
      if ('specversion' in event) return readStructured(event, envelope);
      if (typeof event.eventType !== 'string' || event.eventType === '')
        throw notA(WHAT, 'it has no eventType');
      return { pattern: event.eventType, data: envelope ? event : (event.data ?? null) };
    },
    // The property aeg-event-type does not help, as it says "Notification" on every event.
    filterFor: everyMessage,
  };
}
