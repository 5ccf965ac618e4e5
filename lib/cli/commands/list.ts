import type { Command } from 'commander';
import { sleep } from '../../common/timers.js';
import type { SourceAddress } from '../../connection/entity.js';
import { listEntities, withGrowth } from '../../operations/entities.js';
import type { Entity } from '../../operations/list-all.js';
import { repeated, sourceAddress, waitingTime } from '../arguments.js';
import { connected, withNamespace, type Context } from '../namespace.js';
import type { Cell, Terminal } from '../terminal.js';

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('[entity...]', 'only these, for which the Manage right is not needed', repeated(sourceAddress))
    .option('--growth <time>', 'count twice, this far apart, and show the change', waitingTime)
    .action(connected(terminal, list));
}

async function list(
  context: Context,
  named: SourceAddress[],
  { growth }: { growth?: number },
): Promise<void> {
  const { terminal } = context;
  const earlier = growth === undefined ? undefined : await listEntities(context, named);
  if (growth) await sleep(growth, context.signal);
  const latest = await listEntities(context, named);
  if (latest.wasThrottled || earlier?.wasThrottled) {
    terminal.note('The namespace is being throttled, so a count may read 0 although there are messages.');
  }
  const entities = withGrowth(latest.entities, earlier?.entities);
  context.report(entities, () =>
    terminal.table(
      ['ENTITY', 'KIND', 'ACTIVE', 'SCHEDULED', 'DEAD LETTERS', 'TRANSFER DEAD LETTERS'],
      entities.map((each) => [each.path, each.kind, ...countsOf(each), each.transferDeadLetters]),
    ),
  );
  checkAllWereRead(entities);
}

function countsOf({ growth, atLeast, ...entity }: Entity): Cell[] {
  return (['active', 'scheduled', 'deadLetters'] as const).map((name) => {
    const change = name === 'scheduled' ? 0 : growth?.[name];
    if (atLeast?.includes(name)) return `${entity[name]}+`;
    return change ? `${entity[name]} (${change > 0 ? '+' : ''}${change})` : entity[name];
  });
}

export function checkAllWereRead(entities: { path: string; error?: string }[]): void {
  const failures = entities.flatMap(({ path, error }) => (error ? [`${path}: ${error}`] : []));
  if (failures.length > 0) throw new Error(failures.join('\n'));
}
