import { Command, CommanderError } from 'commander';
import { redact } from '../common/error-text.js';
import { EntityNotFoundError } from '../common/errors.js';
import { explainError } from '../operations/operation.js';
import { Terminal, type ProcessContext } from './terminal.js';

/** Each command has a file of its name in `commands/`, which adds its arguments, options and action. */
const COMMANDS = {
  console: 'look into the namespace in a browser, until it is interrupted',
  list: 'list the entities and their message counts',
  describe: "print an entity's settings, and a subscription's rules",
  peek: 'look at messages without locking them or their sessions',
  search: 'find messages and dead letters by an id, a property or text in the body',
  send: 'send one message',
  request: 'call a @MessagePattern handler, and print its reply',
  'dead-letters': 'find, replay, resubmit, purge or restore dead letters',
  scheduled: 'list or cancel scheduled messages',
  sessions: "list an entity's sessions or the parked ones, or read their state",
  purge: 'delete the active messages of a queue or subscription for good',
  'sweep-replies': 'remove the replies to clients that are long gone',
  create: 'create a queue, a topic or a subscription, unless it exists',
  topology: 'print the entities, rules and roles that an app needs, without reaching a namespace',
  doctor: 'check the way to the namespace, the sign-in, and what an app needs there',
  emulator: 'run a Service Bus namespace in memory, until it is interrupted',
};

interface CommandFile {
  define(command: Command, terminal: Terminal): void;
}

const EXIT = { done: 0, failed: 1, misused: 2 };

/** Runs one command line and resolves to its exit code. */
export async function run(args: string[], processContext: ProcessContext): Promise<number> {
  const terminal = new Terminal(processContext);
  const linesOf = (text: string): string[] => text.trimEnd().split('\n');
  const program = new Command('nestjs-servicebus')
    .description('Inspect and repair an Azure Service Bus namespace, or run one locally.')
    .version(processContext.version)
    .exitOverride()
    .configureOutput({
      writeOut: (text) => terminal.print(linesOf(text)),
      // Commander quotes a wrong argument, which may be a connection string in the wrong place.
      writeErr: (text) => terminal.note(linesOf(redact(text))),
    })
    .showHelpAfterError('Add --help to see how the command is used.');

  try {
    for (const [name, description] of Object.entries(COMMANDS)) {
      const command = program.command(name).description(description);
      // Loading the SDK, Nest and the emulator takes a second, so only the command that is named is loaded.
      if (!args.includes(name)) continue;
      const file: CommandFile = await import(`./commands/${name}.js`);
      file.define(command, terminal);
    }
    await program.parseAsync(args, { from: 'user' });
    await terminal.flush();
    return EXIT.done;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.misused;
    terminal.note(linesOf(`error: ${explain(error as Error, processContext.signal)}`));
    return EXIT.failed;
  } finally {
    terminal.clearProgress();
  }
}

function explain(error: Error, signal: AbortSignal): string {
  if (error.name === 'AbortError' && signal.aborted) return 'Interrupted.';
  const text = explainError(error);
  if (!(error instanceof EntityNotFoundError)) return text.replace('pass { namespace }', 'pass --namespace');
  const mayBeSubscription = /^[^/]+\/[^/$]+(\/\$|$)/.test(error.entityPath);
  const hint = mayBeSubscription ? ' Write a subscription as <topic>/Subscriptions/<name>.' : '';
  return `${text} The list command shows what does.${hint}`;
}
