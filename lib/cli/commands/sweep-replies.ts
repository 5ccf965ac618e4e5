import { type Command, Option } from 'commander';
import { milliseconds, queueOrTopic } from '../arguments.js';
import { connected, namespaceCommand, type NamespaceOptions } from '../namespace.js';
import type { SweepOptions } from '../tasks/sweep-replies.js';
import type { Terminal } from '../terminal.js';

export function addSweepRepliesCommand(program: Command, terminal: Terminal): void {
  namespaceCommand(program, 'sweep-replies', 'remove the replies to clients that are long gone')
    .argument('<queue>', 'a reply queue', queueOrTopic)
    .addOption(
      new Option('--older-than <time>', 'leave a session that has a newer reply')
        .argParser(milliseconds)
        .default(milliseconds('1h'), '1h'),
    )
    .option('--dry-run', 'count what is old enough, and remove nothing')
    .action(async (queue: string, options: NamespaceOptions & SweepOptions) => {
      const { sweepReplies } = await import('../tasks/sweep-replies.js');
      await connected(options, terminal, (context) => sweepReplies(context, queue, options));
    });
}
