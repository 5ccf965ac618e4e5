/** Each of these commands finds the dead letters, asks for confirmation, runs its operation and reports. */
import { existsSync } from 'node:fs';
import type { Command } from 'commander';
import type { SourceAddress } from '../../connection/entity.js';
import type { Found } from '../../operations/dead-letters/find.js';
import { purge } from '../../operations/dead-letters/purge.js';
import { replay } from '../../operations/dead-letters/replay.js';
import { readSaved, restore } from '../../operations/dead-letters/restore.js';
import { resubmit, type Resubmitted } from '../../operations/dead-letters/resubmit.js';
import type { Outcome } from '../../operations/operation.js';
import { UnknownRulesError } from '../../operations/routes/routes.js';
import { selectsAll, type Selection } from '../../operations/selection.js';
import { decodeFile } from '../decode-file.js';
import { readInput } from '../input.js';
import type { Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';
import { checkAllWereFound, find } from './reading.js';

type Options = Selection & { yes?: boolean; dryRun?: boolean; json?: boolean };
type ResubmitOptions = Options & { to?: string; fanOut?: boolean; keep?: boolean; newBody?: string };
type ReplayOptions = Options & { app: string; nodeOption?: string[]; startTimeout: number };

// The file is read as one string, which Node limits to 512 MB.
const SAVED_FILE = { megabytes: 500, refusal: 'The file is over 500 MB. Split its list of messages.' };

export function checkDestination(command: Command): void {
  const [{ entity, subscription }] = command.processedArgs as [SourceAddress];
  const { to, fanOut, transfer } = command.opts<ResubmitOptions>();
  if (fanOut && subscription !== undefined) return;
  if (transfer && to === undefined) {
    command.error('error: transfer dead letters were on their way to another entity. Name it with --to.');
  }
  if (subscription !== undefined && (to ?? entity).toLowerCase() === entity.toLowerCase()) {
    command.error(
      'error: a subscription cannot be sent to, and its topic would give every subscriber a copy.\n' +
        'Use "dead-letters replay", or pass --to <queue>, or --fan-out if all may get it.',
    );
  }
}

export async function resubmitSelected(
  context: Context,
  address: SourceAddress,
  options: ResubmitOptions,
): Promise<void> {
  const { terminal } = context;
  const { keep, dryRun, newBody } = options;
  const to = options.to === undefined ? address : { entity: options.to };
  const body = newBody === undefined ? undefined : await readInput(terminal, newBody);
  const found = await find(context, address, options);
  if (selectsAll(options))
    await confirm(context, found, options, (what) => `Send all ${what} to ${to.entity}?`);
  const onNotice = (notice: string): void => terminal.note(notice);
  const outcome = await resubmit(context, found, { to, body, keep, dryRun, onNotice }).catch((cause) => {
    if (!(cause instanceof UnknownRulesError)) throw cause;
    const remedy = 'Nothing was changed. Pass --keep to send copies and leave the dead letters.';
    throw new Error(`${cause.message}\n${remedy}`, { cause });
  });
  if (dryRun && !options.json) noteRecipients(terminal, to.entity, outcome);
  report(context, found, keep ? 'copied' : 'resubmitted', outcome, { dryRun });
  checkAllAreDone(context, found, outcome, { 'could not be sent': outcome.refused });
}

/** A plain queue is its own recipient, which needs no saying. */
function noteRecipients(terminal: Terminal, entity: string, outcome: Resubmitted): void {
  const recipients = outcome.recipients.filter(({ path, forwardTo }) => path !== entity || forwardTo);
  for (const { path, forwardTo, yes, perhaps } of recipients) {
    const more = perhaps > 0 ? `, and perhaps ${perhaps} more` : '';
    terminal.note(`${path} would take ${yes}${more}${forwardTo ? `, and forwards to ${forwardTo}` : ''}.`);
  }
  if (recipients.length > 0 && outcome.mayHaveOtherRecipients) {
    terminal.note('Other subscriptions may take them too. Only the Manage right shows those.');
  }
}

/** A filter's second value, typed without its option, must not go to the app unnoticed. */
export function checkAppArguments(command: Command): void {
  const { rawArgs } = command.parent!.parent as Command & { rawArgs: string[] };
  const forApp = rawArgs.includes('--') ? rawArgs.length - rawArgs.indexOf('--') - 1 : 0;
  if (command.processedArgs[1].length > forApp) {
    command.error('error: too many arguments. Put those for the app after --.');
  }
}

export async function replaySelected(
  context: Context,
  address: SourceAddress,
  args: string[],
  options: ReplayOptions,
): Promise<void> {
  const { terminal } = context;
  const { app: file, nodeOption: nodeOptions = [], startTimeout: startTimeoutMs } = options;
  if (![file, `${file}.js`].some(existsSync)) {
    throw new Error(`${file} does not exist. Build the app, and name its compiled main.ts with --app.`);
  }
  const found = await find(context, address, options);
  if (options.dryRun) return preview(context, found, 'replayed');
  if (selectsAll(options))
    await confirm(context, found, options, (what) => `Run all ${what} through ${file}?`);
  const onOutput = (line: string): void => terminal.relay(`app | ${line}`);
  const app = { file, args, nodeOptions, startTimeoutMs, env: terminal.processContext.env, onOutput };
  const outcome = await replay(context, found, app, (notice) => terminal.note(notice));
  const { done, failed, skipped } = outcome;
  report(context, found, 'replayed', outcome, { failed, skipped: found.keys.size - done - failed });
  checkAllAreDone(context, found, outcome, { 'failed again': failed, 'did not run': skipped });
}

export async function purgeSelected(
  context: Context,
  address: SourceAddress,
  options: Options,
): Promise<void> {
  const found = await find(context, address, options);
  if (options.dryRun) return preview(context, found, 'purged');
  await confirm(context, found, options, (what) => `Delete ${what} for good?`);
  const outcome = await purge(context, found);
  report(context, found, 'purged', outcome);
  checkAllAreDone(context, found, outcome);
}

export async function restoreSaved(
  context: Context,
  entity: string,
  file: string,
  { dryRun }: Options,
): Promise<void> {
  const copies = readSaved(decodeFile(await readInput(context.terminal, file, SAVED_FILE), file));
  const { done, error } = await restore(context, entity, copies, { dryRun });
  const text = `${done} of ${copies.length} messages ${dryRun ? 'would be ' : ''}sent to ${entity}.`;
  context.report({ selected: copies.length, sent: done, dryRun }, text);
  if (error) throw error;
  if (done < copies.length) context.signal.throwIfAborted();
}

async function confirm(
  { connection, terminal }: Context,
  { keys, source }: Found,
  { yes, dryRun }: Options,
  questionAbout: (what: string) => string,
): Promise<void> {
  if (yes || dryRun || keys.size === 0) return;
  await terminal.confirm(questionAbout(`${keys.size} from ${source.path} on ${connection.host}`));
}

function preview(context: Context, found: Found, verb: string): void {
  report(context, found, verb, { done: found.keys.size }, { dryRun: true });
  checkAllWereFound(found);
}

function report(
  context: Context,
  { keys }: Found,
  verb: string,
  { done }: Outcome,
  more: Record<string, unknown> = {},
): void {
  const text = `${done} of ${keys.size} dead letters ${more.dryRun ? 'would be ' : ''}${verb}.`;
  context.report({ selected: keys.size, [verb]: done, ...more }, text);
}

/** `left` counts the dead letters that stay for a known cause. */
function checkAllAreDone(
  { signal }: Context,
  found: Found,
  { done, error }: Outcome,
  left: Record<string, number> = {},
): void {
  if (error) throw error;
  if (done === found.keys.size) return checkAllWereFound(found);
  signal.throwIfAborted();
  const causes = Object.entries(left).filter(([, count]) => count > 0);
  const sentences = causes.map(([cause, count]) => `${count} ${cause}.`);
  const unreached = causes.reduce((rest, [, count]) => rest - count, found.keys.size - done);
  if (unreached > 0) {
    sentences.push(
      `${unreached} could not be reached: another receiver holds or took them, or earlier ones of their session.`,
      "If a run was killed, try again when its locks have expired, which takes the entity's lock duration.",
    );
  }
  throw new Error(sentences.join(' '));
}
