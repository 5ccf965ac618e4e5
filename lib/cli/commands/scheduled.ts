import type { Command } from 'commander';
import type Long from 'long';
import { browse } from '../../operations/browse.js';
import { viewOf, type MessageView } from '../../operations/message-view.js';
import { cancelScheduled } from '../../operations/scheduled.js';
import { queueOrTopic, repeated, sequenceNumber } from '../arguments.js';
import { printTable } from '../messages.js';
import { connected, rateOption, subcommand, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

export function define(group: Command, terminal: Terminal): void {
  subcommand(group, 'list', 'print the scheduled messages, the next to come due first')
    .argument('<entity>', 'a queue or a topic', queueOrTopic)
    .addOption(rateOption())
    .action(connected(terminal, list));

  subcommand(group, 'cancel', 'delete scheduled messages before they come due')
    .argument('<entity>', 'a queue or a topic', queueOrTopic)
    .argument('<sequence-number...>', 'as "scheduled list" or "send" prints it', repeated(sequenceNumber))
    .action(connected(terminal, cancel));
}

async function list(context: Context, entity: string): Promise<void> {
  const { terminal } = context;
  const views: MessageView[] = [];
  for await (const message of browse(context, { entity })) {
    if (message.state === 'scheduled') views.push(viewOf(message));
  }
  views.sort((a, b) => Date.parse(a.scheduledTime!) - Date.parse(b.scheduledTime!));
  context.report(views, () =>
    views.length > 0 ? printTable(terminal, views) : terminal.note('No scheduled messages.'),
  );
}

async function cancel(context: Context, entity: string, numbers: Long[]): Promise<void> {
  const cancelled: string[] = [];
  try {
    for (const number of numbers) {
      context.signal.throwIfAborted();
      await cancelScheduled(context, entity, number);
      cancelled.push(number.toString());
    }
  } finally {
    context.report({ cancelled }, `${cancelled.length} of ${numbers.length} scheduled messages cancelled.`);
  }
}
