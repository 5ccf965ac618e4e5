import Long from 'long';
import { z } from 'zod';
import { ConfigurationError, MessageTooLargeError } from '../connection/errors.js';
import { retryWhileUnavailable } from '../connection/retry.js';
import type { SendLink } from '../connection/send-link.js';
import { validate } from '../connection/validate.js';
import { InvalidMessageError } from '../message/errors.js';
import { isValidDate } from '../message/limits.js';
import type { WireMessage } from '../message/message.js';
import { sizeOf } from './batch.js';
import type { SendQueue } from './send-queue.js';

/** Cancels a scheduled message. It is plain data, and survives JSON. */
export interface ScheduleTicket {
  entityPath: string;
  /** In decimal, because it can exceed what a number holds. */
  sequenceNumber: string;
}

const ticketSchema = z.object({ entityPath: z.string(), sequenceNumber: z.string().regex(/^\d{1,19}$/) });

export async function schedule(
  queue: SendQueue,
  message: WireMessage,
  at: Date,
  signal?: AbortSignal,
): Promise<ScheduleTicket> {
  if (!isValidDate(at)) throw new InvalidMessageError('The time of a schedule must be a valid Date.');
  const bytes = sizeOf(message);
  const [sequenceNumber] = await overLink(queue, signal, (link) => {
    const limit = link.maxMessageBytes ?? Infinity;
    if (message.body.length > limit) throw new MessageTooLargeError(link.path, bytes, limit);
    return link.schedule([message], at, bytes);
  });
  return { entityPath: queue.outlet.path, sequenceNumber: sequenceNumber.toString() };
}

export async function cancelScheduled(
  queue: SendQueue,
  ticket: ScheduleTicket,
  signal?: AbortSignal,
): Promise<void> {
  const { entityPath, sequenceNumber } = validate(ticketSchema, ticket, 'cancelScheduled');
  // Every entity counts from 1, so the number alone would cancel a stranger.
  if (entityPath.toLowerCase() !== queue.outlet.path.toLowerCase()) {
    throw new ConfigurationError(
      `This ticket is for ${JSON.stringify(entityPath)}, not for ${JSON.stringify(queue.outlet.path)}.`,
    );
  }
  await overLink(queue, signal, (link) => link.cancelScheduled([Long.fromString(sequenceNumber)]));
}

export function overLink<Result>(
  { outlet, settings }: SendQueue,
  signal: AbortSignal | undefined,
  operation: (link: SendLink) => Promise<Result>,
): Promise<Result> {
  const attempt = async (): Promise<Result> => {
    const link = await outlet.open();
    signal?.throwIfAborted();
    return operation(link);
  };
  return retryWhileUnavailable(attempt, settings.sendTimeoutMs, signal).catch((error) => {
    throw signal?.aborted ? signal.reason : error;
  });
}
