import { Command, CommanderError } from 'commander';
import { redact } from '../connection/translate-error.js';
import { addEmulatorCommand } from './commands/emulator.js';
import { type Surroundings, Terminal } from './terminal.js';

/** A command's file declares it, and imports what does the work only when it runs. */
const COMMANDS = [addEmulatorCommand];

const EXIT = { done: 0, failed: 1, misused: 2 };

/** Runs one command line and resolves to its exit code. */
export async function run(args: string[], surroundings: Surroundings): Promise<number> {
  const terminal = new Terminal(surroundings);
  const linesOf = (text: string): string[] => text.trimEnd().split('\n');
  const program = new Command('nestjs-servicebus')
    .description('Inspect and repair an Azure Service Bus namespace, or run one locally.')
    .exitOverride()
    .configureOutput({
      writeOut: (text) => terminal.print(...linesOf(text)),
      // Commander quotes a wrong argument, which may be a connection string in the wrong place.
      writeErr: (text) => terminal.note(...linesOf(redact(text))),
    })
    .showHelpAfterError('Add --help to see how the command is used.');
  for (const add of COMMANDS) add(program, terminal);

  try {
    await program.parseAsync(args, { from: 'user' });
    return EXIT.done;
  } catch (error) {
    if (error instanceof CommanderError) return error.exitCode === 0 ? EXIT.done : EXIT.misused;
    terminal.note(...linesOf(`error: ${redact((error as Error).message)}`));
    return EXIT.failed;
  } finally {
    terminal.clearProgress();
  }
}
