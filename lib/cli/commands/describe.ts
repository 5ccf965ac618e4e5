import type { Command } from 'commander';
import type { SourceAddress } from '../../connection/entity.js';
import { describeEntity, type Description } from '../../operations/describe.js';
import { sourceAddress } from '../arguments.js';
import { connected, withNamespace, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('<entity>', 'a queue, a topic, or <topic>/Subscriptions/<name>', sourceAddress)
    .action(connected(terminal, describe));
}

async function describe(context: Context, address: SourceAddress): Promise<void> {
  const { terminal } = context;
  const description = await describeEntity(context, address);
  if (!description.properties)
    terminal.note('The settings are left out, because they need the Manage right.');
  context.report(description, () => print(terminal, description));
}

function print(terminal: Terminal, { path, kind, properties = {}, rules }: Description): void {
  terminal.table(
    [kind.toUpperCase(), path],
    Object.entries(properties).map(([name, value]) => [name, String(value)]),
  );
  if (!rules) return;
  terminal.print(['', rules.length > 0 ? 'RULES' : 'It has no rules, so it takes no message.']);
  for (const { name, filter, action } of rules) {
    terminal.print(`${name}: ${filter}${action ? `; then ${action}` : ''}`);
  }
}
