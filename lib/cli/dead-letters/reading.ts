import { pathOf, type SourceAddress } from '../../connection/entity.js';
import type { ReceivedMessage } from '../../message/message.js';
import { findDeadLetters, type Found } from '../../operations/dead-letters/find.js';
import { DeadLetterGroups, mostFirst, type CauseGroup } from '../../operations/dead-letters/groups.js';
import { listEntities } from '../../operations/entities.js';
import { viewOf, type MessageView } from '../../operations/message-view.js';
import { addressOf } from '../../operations/notation.js';
import type { Selection } from '../../operations/selection.js';
import { SHOWN_BY_DEFAULT, noteDefaultLimit, noteMayBeTopic, printInFull } from '../messages.js';
import type { Context } from '../namespace.js';

/** Says why nothing was found, so that a wrong name or filter is not mistaken for an empty dead-letter queue. */
export async function find(
  context: Context,
  address: SourceAddress,
  selection: Selection,
  onMatch?: (message: ReceivedMessage) => void,
): Promise<Found> {
  const found = await findDeadLetters(context, address, selection, onMatch);
  const { keys, read, mayBeTopic } = found;
  if (mayBeTopic) noteMayBeTopic(context.terminal, address.entity, 'dead letters');
  if (read > 0 && keys.size === 0) context.terminal.note(`None of the ${read} dead letters match.`);
  return found;
}

export function checkAllWereFound({ notFound }: Found): void {
  if (notFound.length === 0) return;
  throw new Error(`No matching dead letter has the sequence number ${notFound.join(' or ')}.`);
}

export async function listReasons(
  context: Context,
  address: SourceAddress,
  selection: Selection,
): Promise<void> {
  const groups = new DeadLetterGroups();
  const found = await find(context, address, selection, groups.add);
  const { byReason } = groups;
  reportFound(context, found, byReason, () =>
    context.terminal.table(
      ['REASON', 'COUNT', 'OLDEST', 'NEWEST', 'PATTERNS'],
      byReason.map((each) => [each.reason, each.count, each.oldest, each.newest, each.patterns.join(', ')]),
    ),
  );
}

export async function show(context: Context, address: SourceAddress, selection: Selection): Promise<void> {
  const views: MessageView[] = [];
  const first = { count: SHOWN_BY_DEFAULT, ...selection };
  const found = await find(context, address, first, (message) => views.push(viewOf(message)));
  noteDefaultLimit(context.terminal, views, selection.count);
  reportFound(context, found, views, () => printInFull(context.terminal, views));
}

function reportFound(context: Context, found: Found, items: unknown[], print: () => void): void {
  context.report(items, () => {
    if (items.length > 0) print();
    else if (found.read === 0) context.terminal.note('No dead letters.');
  });
  checkAllWereFound(found);
}

export async function listCauses(
  context: Context,
  named: SourceAddress[],
  selection: Selection,
): Promise<void> {
  const { terminal } = context;
  const rows: (CauseGroup & { entity: string })[] = [];
  let read = 0;
  for (const address of named.length > 0 ? named : await holdersOfDeadLetters(context, selection)) {
    const groups = new DeadLetterGroups();
    const found = await findDeadLetters(context, address, selection, groups.add);
    if (found.mayBeTopic) noteMayBeTopic(terminal, address.entity, 'dead letters');
    for (const group of groups.byCause) rows.push({ entity: pathOf(address), ...group });
    read += found.read;
  }
  context.report(rows.sort(mostFirst), () => {
    if (rows.length === 0)
      return terminal.note(read > 0 ? `None of the ${read} dead letters match.` : 'No dead letters.');
    terminal.table(
      ['ENTITY', 'CAUSE', 'COUNT', 'PATTERN', 'REASON', 'ERROR'],
      rows.map((row) => [row.entity, row.id, row.count, row.pattern, row.reason, row.summary]),
    );
  });
}

/** A throttled namespace may report counts of 0, in which case every entity is read. */
async function holdersOfDeadLetters(context: Context, { transfer }: Selection): Promise<SourceAddress[]> {
  const { entities, wasThrottled } = await listEntities(context);
  const count = transfer ? 'transferDeadLetters' : 'deadLetters';
  return entities
    .filter((entity) => entity.kind !== 'topic' && (wasThrottled || entity[count]))
    .map(({ path }) => addressOf(path));
}
