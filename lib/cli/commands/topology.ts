import { readFile } from 'node:fs/promises';
import { type Command, Option } from 'commander';
import { describeTopology } from '../../topology/export/describe.js';
import { formatTopology, type TopologyFormat } from '../../topology/export/format.js';
import type { Tier } from '../../topology/export/topology.js';
import { queueOrTopic, repeated, searchText } from '../arguments.js';
import { decodeFile } from '../decode-file.js';
import type { Terminal } from '../terminal.js';
import { differenceOf } from '../topology/difference.js';
import { loadRequirements, withApp, type AppOptions } from '../topology/load.js';

interface Options extends AppOptions {
  format: TopologyFormat;
  check?: string;
  tier: Tier;
  own?: string[];
  refer?: string[];
  omit?: string[];
  roles: boolean;
}

const FORMATS = ['json', 'bicep', 'terraform', 'emulator'];
const TIERS = ['basic', 'standard', 'premium'];

export function define(command: Command, terminal: Terminal): void {
  withApp(command)
    .argument('<module...>', "the compiled file of the app's root module, such as dist/app.module.js")
    .addOption(new Option('--format <format>', 'what to print').choices(FORMATS).default('json'))
    .option('--check <file>', 'fail if this file differs from the output, and show how')
    .addOption(new Option('--tier <tier>', 'the tier of the namespace').choices(TIERS).default('standard'))
    .option('--own <entity>', 'declare this entity too, such as a topic', repeated(searchText))
    .option('--refer <entity>', 'only refer to this entity, declared elsewhere', repeated(searchText))
    .option('--omit <queue>', 'leave out a reply queue that no request uses', repeated(queueOrTopic))
    .option('--no-roles', 'leave the role assignments out of a template')
    .action((files: string[], options: Options) => printTopology(terminal, files, options));
}

async function printTopology(terminal: Terminal, files: string[], options: Options): Promise<void> {
  const { format, check, tier, own, refer, omit, replyQueue: replyQueues, streams, roles } = options;
  // The file is read first, so that a wrong path fails before the slow step.
  const saved = check === undefined ? undefined : decodeFile(await readFile(check), check);

  const app = await loadRequirements(terminal, files, options);
  const topology = describeTopology(app, { tier, own, refer, omit, replyQueues, streams });
  const text = formatTopology(topology, format, { roles, onNote: (note) => terminal.note(`note: ${note}`) });
  if (saved === undefined) return terminal.print(text.trimEnd().split('\n'));

  const difference = differenceOf(saved, text);
  if (difference.length === 0) return terminal.note(`${check} is up to date.`);
  terminal.print(difference);
  throw new Error(
    `${check} is not what the app needs. Run the command without --check, and save its output there.`,
  );
}
