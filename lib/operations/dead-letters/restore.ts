import { createHash } from 'node:crypto';
import { z } from 'zod';
import { ConfigurationError, PartialSendError } from '../../common/errors.js';
import { PROPERTY_TYPES, typedPropertyOf, type PropertyType } from '../../message/amqp/property-types.js';
import { STALE_PROPERTIES, fitsHeader } from '../../message/copy.js';
import { Property, type WireMessage } from '../../message/message.js';
import type { OperationContext, Outcome } from '../operation.js';
import { isKept, readRoutes } from '../routes/routes.js';
import { withSender } from '../send.js';

const PAGE = 100;

const text = z.string().optional();

const savedSchema = z.array(
  z.object({
    sequenceNumber: z.string(),
    enqueuedTime: text,
    messageId: z.string(),
    pattern: text,
    sessionId: text,
    correlationId: text,
    partitionKey: text,
    to: text,
    replyTo: text,
    replyToSessionId: text,
    contentType: text,
    properties: z.record(z.string(), z.union([z.string(), z.number(), z.boolean(), z.null()])),
    propertyTypes: z.record(z.string(), z.enum(PROPERTY_TYPES)).optional(),
    bodyEncoding: z.enum(['utf8', 'base64'], 'Only a body of bytes can be restored, and not an AMQP value'),
    body: z.string(),
  }),
);

/** The file may have been edited, and a text that does not fit its type would be sent as some other value. */
const TEXT_OF_TYPE: Partial<Record<PropertyType, z.ZodType>> = {
  timestamp: z.coerce.date(),
  long: z.coerce.bigint().pipe(z.int64()),
  ulong: z.coerce.bigint().pipe(z.uint64()),
  uuid: z.guid(),
  binary: z.string().regex(/^([\da-f]{2})*$/i),
};

/** Reads what `dead-letters show --json` printed or the console downloaded, as copies that can be sent. */
export function readSaved(json: string): WireMessage[] {
  let parsed: unknown;
  try {
    parsed = JSON.parse(json);
  } catch (cause) {
    throw new ConfigurationError(`The file is not JSON: ${(cause as Error).message}`, { cause });
  }
  const { data, error } = savedSchema.safeParse(parsed);
  if (data) return data.map(copyOfSaved);
  const [{ path, message }] = error.issues;
  const place = path.length > 0 ? `Message ${Number(path[0]) + 1}, ${path.slice(1).join('.')}: ` : '';
  throw new ConfigurationError(`The file is not a list of saved messages. ${place}${message}.`);
}

/**
 * The copy's id is new, and follows from all that was saved. So duplicate detection drops a repeat, but not a message
 * that has been corrected in the file.
 */
function copyOfSaved(saved: z.infer<typeof savedSchema>[number], index: number): WireMessage {
  const { sequenceNumber: _, enqueuedTime: __, messageId, pattern, body, bodyEncoding, ...rest } = saved;
  const { properties, propertyTypes = {}, ...fields } = rest;
  const refusal = (what: string): Error =>
    new ConfigurationError(`Message ${index + 1} of the file has ${what}. Nothing was sent.`);
  const typed = (name: string, type: PropertyType): unknown => {
    const text = String(properties[name]);
    try {
      TEXT_OF_TYPE[type]?.parse(text);
      return typedPropertyOf(type, text);
    } catch {
      throw refusal(`a property ${JSON.stringify(name)} that is not a ${type}`);
    }
  };
  const kept = Object.entries(properties)
    .filter(([name]) => !STALE_PROPERTIES.includes(name))
    .map(([name, value]) => [
      name,
      Object.hasOwn(propertyTypes, name) ? typed(name, propertyTypes[name]) : value,
    ]);
  const copy = {
    ...fields,
    messageId: createHash('sha256').update(JSON.stringify(saved)).digest('hex'),
    subject: pattern,
    body: Buffer.from(body, bodyEncoding),
    applicationProperties: { [Property.originalId]: messageId, ...Object.fromEntries(kept) },
  };
  if (copy.body.toString(bodyEncoding) !== body) throw refusal(`a body that is not ${bodyEncoding}`);
  if (!fitsHeader(copy)) throw refusal('properties that are too large to be sent');
  return copy;
}

/** Sends the copies in order. It sends none unless all fit the entity, and all are sure to be kept. */
export async function restore(
  context: OperationContext,
  entity: string,
  copies: WireMessage[],
  { dryRun = false } = {},
): Promise<Outcome> {
  return withSender(context, entity, async (sender) => {
    await sender.open({ abortSignal: context.signal });
    const routes = await readRoutes(context, { entity });
    for (const [index, copy] of copies.entries()) {
      sender.checkSize(copy);
      if (isKept(routes.predict(copy), { entity })) continue;
      throw new ConfigurationError(
        `No rule of "${entity}" is sure to let in message ${index + 1} of the file. Nothing was sent.`,
      );
    }
    let done = dryRun ? copies.length : 0;
    try {
      while (done < copies.length && !context.signal.aborted) {
        const page = copies.slice(done, done + PAGE);
        await sender.sendEncoded(page);
        done += page.length;
        context.onProgress?.({ step: 'sent', done, total: copies.length });
      }
      return { done };
    } catch (error) {
      if (error instanceof PartialSendError) done += error.sent.length;
      return { done, error: error as Error };
    }
  });
}
