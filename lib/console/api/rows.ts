import type { ReceivedMessage } from '../../message/message.js';
import { errorLineOf } from '../../operations/dead-letters/cause.js';
import { previewOf, viewOf, type MessageView } from '../../operations/message-view.js';

/** A message as one row of a table. */
export type MessageRow = Omit<MessageView, 'body' | 'properties' | 'deadLetterDescription'> & {
  preview: string;
  error: string;
};

/** Whatever may be long is left out, or cut short. */
export function rowOf(message: ReceivedMessage): MessageRow {
  const view = viewOf(message);
  const { body: _body, properties: _properties, deadLetterDescription: _description, ...fields } = view;
  return { ...fields, preview: previewOf(view), error: errorLineOf(message) };
}
