import { type Command, Option } from 'commander';
import type { Probe } from '../../doctor/behaviour/context.js';
import { MAX_ENTITIES } from '../../doctor/behaviour/entities.js';
import { PROBES } from '../../doctor/behaviour/probes.js';
import { probeBehaviour, selectProbes, type BehaviourOutcome } from '../../doctor/behaviour/run.js';
import type { App } from '../../doctor/checks/entities.js';
import { checkNamespace } from '../../doctor/checks/run.js';
import { describeResults, reportOf } from '../../doctor/report.js';
import { Target } from '../../doctor/target.js';
import { describeTopology } from '../../topology/export/describe.js';
import { repeated, searchText } from '../arguments.js';
import { sourceOf, withNamespace, type NamespaceOptions } from '../namespace.js';
import type { Terminal } from '../terminal.js';
import { loadRequirements, withApp, type AppOptions } from '../topology/load.js';

type Options = NamespaceOptions & AppOptions & { behaviour?: boolean; only?: string[]; yes?: boolean };

export function define(command: Command, terminal: Terminal): void {
  withApp(withNamespace(command))
    .argument('[module...]', "the compiled file of the app's root module, to check its entities and rights")
    .option('--behaviour', 'also test what the broker does, in temporary entities')
    .addOption(
      new Option('--only <id>', 'run only this probe, or this group of probes, such as sessions')
        .argParser(repeated(searchText))
        .implies({ behaviour: true }),
    )
    .option('--yes', 'create the temporary entities without asking')
    .action((files: string[], options: Options) => doctor(files, options, terminal));
}

async function doctor(files: string[], options: Options, terminal: Terminal): Promise<void> {
  const { env, signal, version } = terminal.processContext;
  const probes = options.only ? selectProbes(options.only) : PROBES;
  const target = new Target(await sourceOf(options, env), options.timeout * 1000);

  const app = files.length > 0 ? await loadApp(files, options, terminal) : undefined;
  const { results, isSignedIn } = await checkNamespace(target, { app, signal });
  if (!options.json) terminal.print(describeResults(results));
  let leftBehind: string[] = [];
  if (options.behaviour && isSignedIn) {
    const outcome = await probe(target, probes, options, terminal);
    if (!options.json) terminal.print(['', ...describeResults(outcome.results)]);
    results.push(...outcome.results);
    leftBehind = outcome.leftBehind;
  } else if (options.behaviour) {
    terminal.note('The probes were not run, because they need the sign-in to succeed.');
  }

  const report = reportOf(results, version);
  const counts = Object.entries(report.counts).filter(([, count]) => count > 0);
  if (options.json) terminal.json(report);
  else terminal.print(['', counts.map(([status, count]) => `${status}: ${count}`).join(', ')]);
  if (leftBehind.length > 0)
    throw new Error(`Could not delete ${leftBehind.join(', ')}. Delete them yourself.`);
  signal.throwIfAborted();
  if (!report.passed) throw new Error('Not every check has passed.');
}

async function loadApp(files: string[], options: Options, terminal: Terminal): Promise<App> {
  const app = await loadRequirements(terminal, files, options);
  const topology = describeTopology(app, { replyQueues: options.replyQueue, streams: options.streams });
  return { requirements: app.requirements, topology };
}

function probe(
  target: Target,
  probes: Probe[],
  { yes }: Options,
  terminal: Terminal,
): Promise<BehaviourOutcome> {
  const { signal } = terminal.processContext;
  const announceCleanUp = (): void => terminal.note('Stopping, and deleting the temporary entities.');
  return probeBehaviour(target, {
    probes,
    signal,
    async confirm(prefix) {
      terminal.note([
        `The probes create up to ${MAX_ENTITIES} entities named ${prefix}-*, and delete them afterwards.`,
        'They take up to three minutes and about 13,000 operations.',
        ...(probes.some(({ runsAlone }) => runsAlone)
          ? ['At the end they may throttle a Basic or Standard namespace for a few seconds.']
          : []),
      ]);
      if (!yes) await terminal.confirm('Run the probes?');
      signal.addEventListener('abort', announceCleanUp);
    },
    onProgress: (done, total) => terminal.progress(`${done} of ${total} probes done`),
  }).finally(() => signal.removeEventListener('abort', announceCleanUp));
}
