import type { Command } from 'commander';
import type { Recipient } from '../../operations/routes/routes.js';
import { NoRecipientError, predictRecipients, sendOne } from '../../operations/send.js';
import { milliseconds } from '../arguments.js';
import { readMessage, withMessage, type MessageOptions } from '../message-options.js';
import { connected, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

type Options = MessageOptions & { delay?: number; dryRun?: boolean; force?: boolean };

export function define(command: Command, terminal: Terminal): void {
  withMessage(command)
    .option('--delay <time>', 'make it appear later, such as 15m', milliseconds)
    .option('--dry-run', 'show which subscriptions would take it, and send nothing')
    .option('--force', 'send it even if no subscription would take it')
    .action(connected(terminal, send));
}

async function send(
  context: Context,
  entity: string,
  body: string | undefined,
  options: Options,
): Promise<void> {
  const { terminal } = context;
  const message = await readMessage(terminal, body, options);
  if (options.delay !== undefined) message.scheduledEnqueueTimeUtc = new Date(Date.now() + options.delay);
  if (options.dryRun) {
    const recipients = await predictRecipients(context, entity, message);
    return context.report(recipients, () => printRecipients(terminal, recipients));
  }

  const sent = await sendOne(context, entity, message, options).catch((cause) => {
    if (!(cause instanceof NoRecipientError)) throw cause;
    const remedy = 'Pass --dry-run to see the subscriptions, or --force to send it.';
    throw new Error(`${cause.message} ${remedy}`, { cause });
  });
  const { messageId, sequenceNumber, unconfirmedCause } = sent;
  if (unconfirmedCause) {
    terminal.note(`Message ${messageId} may have arrived all the same.`);
    throw unconfirmedCause;
  }
  const dueAt = message.scheduledEnqueueTimeUtc?.toISOString();
  const schedule = dueAt ? ` It is due at ${dueAt}, and has the sequence number ${sequenceNumber}.` : '';
  context.report({ entity, messageId, sequenceNumber }, `Sent ${messageId} to ${entity}.${schedule}`);
}

function printRecipients(terminal: Terminal, recipients: Recipient[]): void {
  if (recipients.length === 0) return terminal.note('The topic has no subscriptions.');
  terminal.table(
    ['RECIPIENT', 'TAKES IT', 'BY RULE', 'FORWARDS TO'],
    recipients.map(({ path, takes, isDisabled, rule, forwardTo }) => [
      path,
      isDisabled ? 'no, disabled' : takes,
      rule,
      forwardTo,
    ]),
  );
  terminal.note('This is a prediction: the rules were run here, and not by the broker.');
}
