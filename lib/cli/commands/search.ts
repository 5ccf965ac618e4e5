import type { Command } from 'commander';
import type { SourceAddress } from '../../connection/entity.js';
import { listEntities } from '../../operations/entities.js';
import { viewOf, type MessageView } from '../../operations/message-view.js';
import { placesIn, search } from '../../operations/search.js';
import { SOURCE_HELP, repeated, searchText, sourceAddress, wholeNumber } from '../arguments.js';
import { connected, rateOption, withNamespace, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';
import { checkAllWereRead } from './list.js';

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('<text>', 'in any letter case', searchText)
    .argument('[entity...]', `${SOURCE_HELP} (default: all)`, repeated(sourceAddress))
    .option('--count <n>', 'stop after this many matches', wholeNumber(1), 100)
    .option('--limit <n>', 'read at most this many from each queue', wholeNumber(1), 10_000)
    .addOption(rateOption())
    .action(connected(terminal, searchFor));
}

async function searchFor(
  context: Context,
  text: string,
  named: SourceAddress[],
  options: { count: number; limit: number },
): Promise<void> {
  const { terminal } = context;
  const places = placesIn(await listEntities(context, named));
  const matches: { path: string; field: string; excerpt: string; message: MessageView }[] = [];
  try {
    await search(context, places, text, {
      ...options,
      onMatch: ({ place, message, ...match }) =>
        matches.push({ path: place.path, ...match, message: viewOf(message) }),
    });
  } finally {
    const searched = places.map(({ path, read, next, error }) => ({ path, read, isComplete: !next, error }));
    context.report({ matches, searched }, () => {
      if (matches.length === 0) return;
      terminal.table(
        ['FOUND IN', 'SEQUENCE', 'MESSAGE ID', 'FIELD', 'TEXT'],
        matches.map(({ path, message, field, excerpt }) => [
          path,
          message.sequenceNumber,
          message.messageId,
          field,
          excerpt.replace(/\s+/g, ' '),
        ]),
      );
    });
    const read = places.reduce((sum, place) => sum + place.read, 0);
    terminal.note(`Searched ${read} messages, and found ${matches.length}.`);
    for (const { path, read, total } of places.filter(({ next, error }) => next && !error)) {
      terminal.note(`${path}: searched only ${read}${total ? ` of ${total}` : ''}. See --limit and --count.`);
    }
  }
  checkAllWereRead(places);
}
