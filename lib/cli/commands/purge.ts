import type { Command } from 'commander';
import type { SourceAddress } from '../../connection/entity.js';
import { findActive, purgeActive } from '../../operations/purge-active.js';
import { SOURCE_HELP, sourceAddress } from '../arguments.js';
import { connected, withNamespace, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

type Options = { dryRun?: boolean; yes?: boolean };

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('<entity>', SOURCE_HELP, sourceAddress)
    .option('--dry-run', 'count them, and change nothing')
    .option('--yes', 'do not ask first')
    .action(connected(terminal, purge));
}

async function purge(context: Context, address: SourceAddress, { dryRun, yes }: Options): Promise<void> {
  const { connection, terminal, signal } = context;
  const found = await findActive(context, address);
  const { count, source } = found;
  if (count > 0 && !dryRun && !yes) {
    await terminal.confirm(
      `Delete ${count} active messages from ${source.path} on ${connection.host} for good?`,
    );
  }
  const { done, error } = dryRun ? { done: count } : await purgeActive(context, found);
  const text = `${done} of ${count} messages ${dryRun ? 'would be ' : ''}purged.`;
  context.report({ selected: count, purged: done, dryRun }, text);
  if (error) throw error;
  if (done === count) return;
  signal.throwIfAborted();
  throw new Error(`${count - done} could not be reached: a consumer holds or took them, or they expired.`);
}
