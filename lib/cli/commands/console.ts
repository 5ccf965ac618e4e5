import { once } from 'node:events';
import type { Command } from 'commander';
import type { SourceAddress } from '../../connection/entity.js';
import { startConsole, type ConsoleOptions, type RunningConsole } from '../../console/server.js';
import { repeated, sourceAddress, wholeNumber } from '../arguments.js';
import {
  peeksPerSecondOf,
  rateOption,
  sourceOf,
  withNamespace,
  type NamespaceOptions,
} from '../namespace.js';
import type { Terminal } from '../terminal.js';

type Options = NamespaceOptions & { port: number; allowWrites?: boolean };

export function define(command: Command, terminal: Terminal): void {
  withNamespace(command)
    .argument('[entity...]', 'only these, for which the Manage right is not needed', repeated(sourceAddress))
    .option('--port <port>', 'on 127.0.0.1; 0 picks a free one', wholeNumber(0, 65_535), 8672)
    .option('--allow-writes', 'let it resubmit, purge, cancel and send')
    .addOption(rateOption())
    .action(async (entities: SourceAddress[], options: Options) => {
      const { env, signal } = terminal.processContext;
      const { port, allowWrites = false } = options;
      const running = await openConsole(terminal, '--port', {
        port,
        allowWrites,
        entities,
        connection: await sourceOf(options, env),
        operationTimeoutMs: options.timeout * 1000,
        peeksPerSecond: peeksPerSecondOf(options),
      });
      const mode = allowWrites ? 'can change the namespace' : 'is read-only (see --allow-writes)';
      terminal.note(`The console ${mode}, and runs until Ctrl+C. Open this link, and keep it to yourself:`);
      if (options.json) terminal.json({ url: running.url });
      else terminal.print(running.url);
      if (!signal.aborted) await once(signal, 'abort');
      await running.close();
    });
}

/** Starts a console that tells the terminal of each change. */
export function openConsole(
  terminal: Terminal,
  portOption: string,
  options: Omit<ConsoleOptions, 'log'>,
): Promise<RunningConsole> {
  const log = (line: string): void => terminal.note(`${new Date().toISOString()} ${line}`);
  return startConsole({ ...options, log }).catch((cause: NodeJS.ErrnoException) => {
    if (cause.code !== 'EADDRINUSE') throw cause;
    throw new Error(`Port ${options.port} is in use. Choose another with ${portOption}.`, { cause });
  });
}
