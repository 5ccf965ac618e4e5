import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createInterface } from 'node:readline';
import { ConfigurationError } from '../../common/errors.js';
import { endsWithin, ignore } from '../../common/timers.js';
import { pathOf } from '../../connection/entity.js';
import { REPLAY_VARIABLE } from '../../processing/reprocessing/replay-offer.js';
import type { OperationContext, Outcome } from '../operation.js';
import type { Found } from './find.js';
import type { FromApp, ToApp } from './replay-preload.js';

/** How long to wait for output after the app exits. One of its child processes may keep the pipes open. */
const LAST_OUTPUT_MS = 1_000;

export interface App {
  /** The app's compiled `main.ts`. */
  file: string;
  args: string[];
  nodeOptions: string[];
  env: Readonly<Record<string, string | undefined>>;
  startTimeoutMs: number;
  onOutput: (line: string) => void;
}

export interface Replayed extends Outcome {
  failed: number;
  skipped: number;
}

/**
 * Runs dead letters through the app's handlers, in a process started from the app's own entry file. Only that file sets
 * the global pipes and guards, and without them a replay would run messages that they had refused.
 */
export async function replay(
  context: OperationContext,
  { address, keys }: Found,
  app: App,
  onNotice: (notice: string) => void,
): Promise<Replayed> {
  const { connection, signal } = context;
  const counts = { done: 0, failed: 0, skipped: 0 };
  if (keys.size === 0) return counts;
  signal.throwIfAborted();

  const path = pathOf({ ...address, subQueue: undefined });
  const child = fork(app.file, app.args, {
    execArgv: ['--import', new URL('replay-preload.js', import.meta.url).href, ...app.nodeOptions],
    env: { ...app.env, [REPLAY_VARIABLE]: '1', NO_COLOR: '1' },
    stdio: ['ignore', 'pipe', 'pipe', 'ipc'],
    // Ctrl+C must not reach the app: without shutdown hooks, it would exit in the middle of a handler.
    detached: process.platform !== 'win32',
  });
  for (const input of [child.stdout!, child.stderr!]) createInterface({ input }).on('line', app.onOutput);
  const tell = (message: ToApp): void => void child.send(message, ignore);
  const stop = (): void => tell({ type: 'replay:stop' });

  let ending: { error?: Error } | undefined;
  const others: string[] = [];
  const giveUp = (): void => {
    ending = { error: noEndpointError(`${path} on ${connection.host}`, others, app) };
    child.kill('SIGKILL');
  };
  let startTimer: NodeJS.Timeout | undefined = setTimeout(giveUp, app.startTimeoutMs);
  child.on('message', (message: FromApp | undefined) => {
    if (message?.type === 'replay:other-server') {
      others.push(...message.paths.map((other) => `${other} on ${message.host}`));
      // The app is up, so another server would start as soon as it has reached its broker.
      clearTimeout(startTimer);
      startTimer &&= setTimeout(giveUp, connection.operationTimeoutMs);
    } else if (message?.type === 'replay:started') {
      clearTimeout(startTimer);
      startTimer = undefined;
    } else if (message?.type === 'replay:letter') {
      const { result, sequenceNumber, cause } = message.letter;
      counts[result === 'succeeded' ? 'done' : result]++;
      if (cause !== undefined) onNotice(`Message ${sequenceNumber} stays: ${cause}`);
      const tried = counts.done + counts.failed + counts.skipped;
      context.onProgress?.({ step: 'tried', done: tried, total: keys.size });
    } else if (message?.type === 'replay:ended') {
      ending = { error: message.error === undefined ? undefined : new Error(message.error) };
    }
  });

  signal.addEventListener('abort', stop);
  tell({ type: 'replay:start', host: connection.host, path, keys: [...keys] });
  try {
    const closed = once(child, 'close').catch(ignore);
    const [code, signalName] = await once(child, 'exit');
    await endsWithin(LAST_OUTPUT_MS, closed);
    if (ending || signal.aborted) return { ...counts, ...ending };
    const when = startTimer ? 'before its endpoint had started' : 'during the replay';
    return {
      ...counts,
      error: new Error(`The app ended ${when}, with ${signalName ?? `exit code ${code}`}.`),
    };
  } finally {
    clearTimeout(startTimer);
    signal.removeEventListener('abort', stop);
    for (const stream of [child.stdout, child.stderr]) stream?.destroy();
  }
}

function noEndpointError(sought: string, others: string[], { file, startTimeoutMs }: App): Error {
  return new ConfigurationError(
    others.length > 0
      ? `No endpoint of ${file} reads ${sought}. Its endpoints read: ${others.join(', ')}.`
      : `${file} started no endpoint within ${startTimeoutMs / 1000} s. It must start its ServiceBusServer in its own process, not in a cluster worker.`,
  );
}
