import { fork } from 'node:child_process';
import { createInterface } from 'node:readline';
import type { Command } from 'commander';
import { ConfigurationError } from '../../common/errors.js';
import { TOPOLOGY_VARIABLE } from '../../nest/topology/declarer.js';
import type { AppRequirements } from '../../topology/export/topology.js';
import { queueOrTopic, repeated, searchText } from '../arguments.js';
import type { Terminal } from '../terminal.js';
import type { BuildRequest, FromBuilder } from './build-app.js';

const BUILD_TIMEOUT_MS = 60_000;
const LAST_OUTPUT_MS = 1_000;

export interface AppOptions {
  export?: string[];
  connectionName?: string;
  replyQueue?: string[];
  streams?: boolean;
}

/** Adds the options of a command that builds the user's app. */
export function withApp(command: Command): Command {
  return command
    .option('--export <name>', 'the export to build (default: default or AppModule)', repeated(searchText))
    .option('--connection-name <name>', 'the namespace to describe, in an app that uses several')
    .option('--reply-queue <queue>', 'another queue that the app sends replies to', repeated(queueOrTopic))
    .option('--streams', 'include the rights that end a stream when its caller has left');
}

/**
 * Builds the apps of these files, and returns what they require. That happens in a child process, so that what the
 * app prints stays out of the result, and the connections that it opens cannot keep the command alive.
 */
export async function loadRequirements(
  terminal: Terminal,
  files: string[],
  { export: exports = [], connectionName }: AppOptions,
): Promise<AppRequirements> {
  const { env, signal } = terminal.processContext;
  signal.throwIfAborted();
  const request: BuildRequest = { files, exports, connectionName };
  const child = fork(new URL('build-app.js', import.meta.url), [JSON.stringify(request)], {
    env: { ...env, [TOPOLOGY_VARIABLE]: '1', NO_COLOR: '1' },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    // A rule may hold a Date, which JSON would turn into text.
    serialization: 'advanced',
    signal,
    timeout: BUILD_TIMEOUT_MS,
    killSignal: 'SIGKILL',
  });
  const outputs = [child.stdout!, child.stderr!];
  for (const input of outputs) createInterface({ input }).on('line', (line) => terminal.relay(line));
  const closeOutputs = (): void => outputs.forEach((output) => output.destroy());

  try {
    return await new Promise((resolve, reject) => {
      const fail = (reason: string): void =>
        reject(new ConfigurationError(`Could not build the app. ${reason}`));
      child.on('error', reject);
      child.on('message', (message: FromBuilder | undefined) => {
        if (message?.type === 'topology:built') resolve(message.requirements);
        else if (message?.type === 'topology:failed') fail(message.error);
      });
      child.on('exit', () => {
        // A process that the app has started may keep the pipes open, and 'close' waits for them.
        setTimeout(closeOutputs, LAST_OUTPUT_MS).unref();
        if (child.killed)
          fail(`It took over ${BUILD_TIMEOUT_MS / 1000} s. Does a provider wait for a database?`);
      });
      child.on('close', (code, name) => fail(`Its process ended with ${name ?? `exit code ${code}`}.`));
    });
  } finally {
    child.kill('SIGKILL');
    closeOutputs();
  }
}
