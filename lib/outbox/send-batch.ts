import { BrokerRefusedError, MessageTooLargeError } from '../connection/errors.js';
import { printable } from '../connection/log.js';
import { redact } from '../connection/translate-error.js';
import { InvalidMessageError } from '../message/errors.js';
import type { WireMessage } from '../message/message.js';
import { describeError } from '../processing/verdict.js';
import { PartialSendError } from '../sending/errors.js';
import type { SendFailure } from '../sending/errors.js';
import type { Sender } from '../sending/sender.js';
import type { BatchResult, OutboxRow } from './store.js';
import { fromStored } from './stored-format.js';

export interface BatchOutcome extends BatchResult {
  /** Why some rows have to wait for another turn. */
  outage?: Error;
}

/** Sends all order keys at once, each in order and up to its first failure. Never rejects. */
export async function sendBatch(
  sender: Sender,
  rows: OutboxRow[],
  abortSignal: AbortSignal,
): Promise<BatchOutcome> {
  const outcome: BatchOutcome = { sent: [], parked: [] };
  await Promise.all(
    runsOf(rows).map(async (run) => {
      const failure = await sendRun(sender, run, abortSignal);
      for (const { id } of run.slice(0, failure?.index)) outcome.sent.push(id);
      if (!failure) return;
      if (isAboutMessage(failure.error))
        outcome.parked.push({ id: run[failure.index].id, error: errorText(failure.error) });
      else outcome.outage ??= failure.error as Error;
    }),
  );
  return outcome;
}

/** A row without a key is a run of its own. The sender still puts such rows into one transfer. */
function runsOf(rows: OutboxRow[]): OutboxRow[][] {
  const runs = new Map<string | OutboxRow, OutboxRow[]>();
  for (const row of rows) {
    const run = runs.get(row.orderKey ?? row);
    if (run) run.push(row);
    else runs.set(row.orderKey ?? row, [row]);
  }
  return [...runs.values()];
}

async function sendRun(
  sender: Sender,
  run: OutboxRow[],
  abortSignal: AbortSignal,
): Promise<SendFailure | undefined> {
  const messages: WireMessage[] = [];
  let unreadable: SendFailure | undefined;
  try {
    for (const row of run) messages.push(fromStored(row));
  } catch (cause) {
    const error = new InvalidMessageError(`The row cannot be read: ${(cause as Error).message}`);
    unreadable = { index: messages.length, error };
  }
  try {
    await sender.sendEncoded(messages.length === 1 ? messages[0] : messages, { abortSignal });
    return unreadable;
  } catch (error) {
    return error instanceof PartialSendError ? error.failed[0] : { index: 0, error };
  }
}

/** A missing, full or forbidden entity is no fault of the message, and passes when someone mends it. */
function isAboutMessage(error: unknown): boolean {
  return (
    error instanceof MessageTooLargeError ||
    error instanceof InvalidMessageError ||
    (error instanceof BrokerRefusedError && error.scope === 'request')
  );
}

export function errorText(error: unknown): string {
  const { name, message } = describeError(error);
  // Through bytes, which replaces half a surrogate pair.
  return Buffer.from(printable(redact(`${name}: ${message}`), 2_000)).toString();
}
