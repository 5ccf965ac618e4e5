import Long from 'long';
import { z } from 'zod';
import { entityName, subscriptionName } from '../../connection/entity.js';
import { addressOf } from '../../operations/notation.js';

export const address = z
  .string()
  .transform(addressOf)
  .pipe(z.object({ entity: entityName, subscription: subscriptionName.or(z.undefined()) }));

export const sequenceNumber = z
  .string()
  .refine((text) => /^\d{1,19}$/.test(text) && BigInt(text) < 2n ** 63n, 'Expected a sequence number')
  .transform((text) => Long.fromString(text));

export const subQueue = z.enum(['deadLetter', 'transferDeadLetter']);

/** Some dead letters of one entity. With neither a cause nor a number, it is all of them. */
export const deadLetters = z.strictObject({
  entity: address,
  transfer: z.boolean().optional(),
  cause: z.array(z.string()).optional(),
  sequenceNumber: z.array(sequenceNumber).optional(),
});
