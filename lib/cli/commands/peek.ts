import type { Command } from 'commander';
import type Long from 'long';
import type { SourceAddress } from '../../connection/entity.js';
import { browse } from '../../operations/browse.js';
import { ruleOutTopic } from '../../operations/management.js';
import { viewOf, type MessageView } from '../../operations/message-view.js';
import { SOURCE_HELP, sequenceNumber, sourceAddress, wholeNumber } from '../arguments.js';
import {
  SHOWN_BY_DEFAULT,
  SHOWN_HELP,
  noteDefaultLimit,
  noteMayBeTopic,
  printInFull,
  printTable,
} from '../messages.js';
import { connected, withNamespace, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

interface Options {
  count?: number;
  from?: Long;
  sessionId?: string;
  full?: boolean;
}

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('<entity>', SOURCE_HELP, sourceAddress)
    .option('--count <n>', SHOWN_HELP, wholeNumber(1))
    .option('--from <sequence-number>', 'start at this message', sequenceNumber)
    .option('--session-id <id>', 'only those of this session')
    .option('--full', 'print the ids, the properties and the whole body, not a table')
    .action(connected(terminal, peek));
}

/** It reads all sessions and filters here, since peeking inside one would lock it and take it from its consumer. */
async function peek(context: Context, address: SourceAddress, options: Options): Promise<void> {
  const { terminal } = context;
  const { count = SHOWN_BY_DEFAULT, from, sessionId, full } = options;
  const coverage = { read: 0 };
  const views: MessageView[] = [];
  for await (const message of browse(context, address, { from }, coverage)) {
    if (sessionId !== undefined && message.sessionId !== sessionId) continue;
    if (views.push(viewOf(message)) === count) break;
  }
  if (coverage.read === 0 && !(await ruleOutTopic(context, address, 'messages'))) {
    noteMayBeTopic(terminal, address.entity, 'messages');
  }
  noteDefaultLimit(terminal, views, options.count);
  const print = full ? printInFull : printTable;
  context.report(views, () => (views.length > 0 ? print(terminal, views) : terminal.note('No messages.')));
}
