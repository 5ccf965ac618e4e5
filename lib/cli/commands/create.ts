import type { Command } from 'commander';
import type { SourceAddress } from '../../connection/entity.js';
import { createEntity, type CreateOptions } from '../../operations/create.js';
import { SOURCE_HELP, repeated, sentPattern, sourceAddress } from '../arguments.js';
import { connected, withNamespace, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('<entity>', SOURCE_HELP, sourceAddress)
    .option('--topic', 'create a topic, and not a queue')
    .option('--sessions', 'require sessions')
    .option('--pattern <pattern>', 'a subscription takes only these; repeatable', repeated(sentPattern))
    .hook('preAction', checkOptions)
    .action(connected(terminal, create));
}

function checkOptions(command: Command): void {
  const { topic, sessions, pattern } = command.opts<CreateOptions>();
  const isSubscription = command.processedArgs[0].subscription !== undefined;
  if (topic && (sessions || isSubscription)) {
    command.error('error: --topic takes the name of a topic alone, and no --sessions.');
  }
  if (pattern && !isSubscription) {
    command.error('error: --pattern is for a subscription, written as <topic>/Subscriptions/<name>.');
  }
}

async function create(context: Context, address: SourceAddress, options: CreateOptions): Promise<void> {
  const results = await createEntity(context, address, options);
  const lines = results.map(({ kind, path, created }) =>
    created ? `Created the ${kind} ${path}.` : `The ${kind} ${path} exists, and was left as it is.`,
  );
  context.report(results, lines);
}
