import Long from 'long';
import { z } from 'zod';
import { BrokerRefusedError, ConfigurationError, InvalidMessageError } from '../common/errors.js';
import { validate } from '../common/validate.js';
import type { SendLink } from '../connection/links.js';
import { retryWhileUnavailable } from '../connection/retry.js';
import { isAboutSize, isBusy, isTransient } from '../connection/translate-error.js';
import { isValidDate, sizeOf } from '../message/limits.js';
import type { WireMessage } from '../message/message.js';
import type { OutgoingPipeline } from './middleware.js';
import { exceeds } from './queue/batch.js';
import type { SendQueue } from './queue/send-queue.js';

/** Cancels a scheduled message. It is plain data, and survives JSON. */
export interface ScheduleTicket {
  entityPath: string;
  /** It is decimal text, because it can exceed what a number holds. It is `'0'` if the broker's answer was lost. */
  sequenceNumber: string;
}

const NO_NUMBER = '0';

const ticketSchema = z.object({ entityPath: z.string(), sequenceNumber: z.string().regex(/^\d{1,19}$/) });

export async function schedule(
  queue: SendQueue,
  pipeline: OutgoingPipeline,
  message: WireMessage,
  time: Date,
  signal?: AbortSignal,
): Promise<ScheduleTicket> {
  if (!isValidDate(time)) throw new InvalidMessageError('The time of a schedule must be a valid Date.');
  // The caller may go on to change its Date.
  const at = new Date(time);
  let mayHaveArrived = false;
  const [sequenceNumber] = await queue.include(sizeOf(message), async () => {
    if (pipeline.hasTransforms) {
      // The link is opened first, so that the transforms know the entity's size limit.
      await retryOverLink(queue, signal, async () => {});
      const scheduled = { ...message, scheduledEnqueueTimeUtc: at };
      message = await pipeline.transform(scheduled, queue.link, signal, queue.closed.signal);
    }
    const bytes = sizeOf(message);
    return retryOverLink(queue, signal, (link) => {
      if (exceeds(message, bytes, link.maxMessageBytes)) throw link.tooLarge(bytes);
      return queue.observed('schedule', 1, link.schedule([message], at, bytes)).catch((error) => {
        mayHaveArrived ||= isTransient(error) && !isBusy(error);
        throw isAboutSize(error) ? link.tooLarge(bytes, error) : error;
      });
    });
  });
  const { entityPath } = queue.link;
  // The broker numbers its messages from 1, and has no number for a duplicate that it drops.
  if (sequenceNumber.greaterThan(0)) return { entityPath, sequenceNumber: sequenceNumber.toString() };
  if (mayHaveArrived) return { entityPath, sequenceNumber: NO_NUMBER };
  throw new BrokerRefusedError(
    `Nothing was scheduled: duplicate detection on ${JSON.stringify(entityPath)} has seen the messageId ${JSON.stringify(message.messageId)} before. Use a new id, also after a cancellation.`,
    'request',
  );
}

export async function cancelScheduled(
  queue: SendQueue,
  ticket: ScheduleTicket,
  signal?: AbortSignal,
): Promise<void> {
  const { entityPath, sequenceNumber } = validate(ticketSchema, ticket, 'cancelScheduled');
  // Every entity numbers its messages from 1, so another entity's ticket would cancel an unrelated message.
  if (entityPath.toLowerCase() !== queue.link.entityPath.toLowerCase()) {
    throw new ConfigurationError(
      `This ticket is for ${JSON.stringify(entityPath)}, not for ${JSON.stringify(queue.link.entityPath)}.`,
    );
  }
  if (sequenceNumber === NO_NUMBER) {
    throw new BrokerRefusedError(
      `This message cannot be cancelled. It was scheduled on ${JSON.stringify(entityPath)}, but the answer with its sequence number was lost.`,
      'request',
    );
  }
  const numbers = [Long.fromString(sequenceNumber)];
  await queue.include(0, () => retryOverLink(queue, signal, (link) => link.cancelScheduled(numbers)));
}

/** Runs an operation on the queue's link, and repeats it while the broker is unavailable, for up to `sendTimeoutMs`. */
export function retryOverLink<Result>(
  queue: SendQueue,
  signal: AbortSignal | undefined,
  operation: (link: SendLink) => Promise<Result>,
): Promise<Result> {
  const attempt = (): Promise<Result> =>
    queue.link.withRequestPermit((link) => {
      signal?.throwIfAborted();
      return operation(link);
    });
  return retryWhileUnavailable(attempt, queue.settings.sendTimeoutMs, signal);
}
