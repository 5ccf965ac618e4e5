import { z } from 'zod';
import { entityName } from '../../connection/entity.js';
import type { OutgoingMessage } from '../../message/message.js';
import { checkBody } from '../../operations/body.js';
import { explainError } from '../../operations/operation.js';
import { request } from '../../operations/request.js';
import { normalizeSubject } from '../../operations/selection.js';
import { predictRecipients, sendOne } from '../../operations/send.js';
import { defineCall } from '../call.js';

const REPLY_TIMEOUT_MS = 30_000;

/** A field that the user has left empty is not set. */
const field = z
  .string()
  .optional()
  .transform((text) => text || undefined);

const draft = z.object({
  entity: entityName,
  pattern: field,
  sessionId: field,
  messageId: field,
  correlationId: field,
  contentType: z.string().min(1),
  body: z.string(),
  properties: z.record(z.string(), z.union([z.string(), z.number(), z.boolean()])).optional(),
});

function messageOf(input: z.output<typeof draft>): OutgoingMessage {
  const { pattern, sessionId, messageId, correlationId, contentType, body, properties } = input;
  const subject = pattern && normalizeSubject(pattern);
  const fields = { sessionId, messageId, correlationId, contentType, applicationProperties: properties };
  return { ...fields, pattern: subject, body: checkBody(Buffer.from(body), contentType) };
}

export const sending = {
  predict: defineCall({
    input: draft,
    run: (input, context) => predictRecipients(context, input.entity, messageOf(input)),
  }),

  send: defineCall({
    input: draft.extend({ delayMs: z.number().positive().optional() }),
    writes: true,
    async run(input, context) {
      const { entity, delayMs } = input;
      const message = messageOf(input);
      if (delayMs)
        message.scheduledEnqueueTimeUtc = new Date((context.emulator?.bus.now() ?? Date.now()) + delayMs);
      const { unconfirmedCause: cause, ...sent } = await sendOne(context, entity, message);
      context.overview.forget();
      context.log(`${cause ? 'May have sent' : 'Sent'} ${sent.messageId} to ${entity}.`);
      if (!cause) return sent;
      throw new Error(`${explainError(cause)} The message ${sent.messageId} may have arrived all the same.`, {
        cause,
      });
    },
  }),

  /** Sends each value of the reply as an item. */
  request: defineCall({
    input: draft.extend({ replyQueue: field.pipe(entityName.or(z.undefined())) }),
    writes: true,
    run(input, context) {
      const { entity, pattern = '', replyQueue } = input;
      const message = messageOf(input);
      context.log(`Sending the request ${JSON.stringify(pattern)} to ${entity}.`);
      return request(context, entity, message, {
        replyQueue,
        timeoutMs: REPLY_TIMEOUT_MS,
        onValue: (json) => context.sendItem(json),
      });
    },
  }),
};
