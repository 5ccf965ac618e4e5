import type { Command } from 'commander';
import { findStaleSessions, repliesIn, sweepReplies } from '../../operations/sweep-replies.js';
import { milliseconds, queueOrTopic, timeOption } from '../arguments.js';
import { connected, withNamespace, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

type Options = { olderThan: number; dryRun?: boolean };

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('<queue>', 'a reply queue', queueOrTopic)
    .addOption(
      timeOption('--older-than <time>', 'leave a session that has a newer reply', '1h', milliseconds),
    )
    .option('--dry-run', 'count what is old enough, and remove nothing')
    .action(connected(terminal, sweep));
}

async function sweep(context: Context, queue: string, { olderThan, dryRun }: Options): Promise<void> {
  const stale = await findStaleSessions(context, queue, olderThan);
  if (dryRun) {
    const [sessions, replies] = [stale.size, repliesIn(stale)];
    const text = `${replies} replies in ${sessions} sessions are old enough to remove.`;
    return context.report({ sessions, replies }, text);
  }
  const { done: replies, sessions, sessionsInUse, error } = await sweepReplies(context, queue, stale);
  const text = `Removed ${replies} replies from ${sessions} sessions. Left ${sessionsInUse} sessions that are in use.`;
  context.report({ sessions, replies, sessionsInUse }, text);
  if (error) throw error;
}
