import type { Command } from 'commander';
import { connected, namespaceCommand, type NamespaceOptions } from '../namespace.js';
import type { Terminal } from '../terminal.js';

export function addListCommand(program: Command, terminal: Terminal): void {
  namespaceCommand(
    program,
    'list',
    'list the entities and their message counts (needs the Manage right)',
  ).action(async (options: NamespaceOptions) => {
    const { list } = await import('../tasks/list.js');
    await connected(options, terminal, list);
  });
}
