/** Node loads this before the app's own entry file, in the process that the replay operation starts. */
import { Server } from 'node:net';
import { endsWithin, ignore } from '../../common/timers.js';
import { keyOf } from '../../message/key.js';
import type { ReplayedDeadLetter } from '../../processing/reprocessing/replay.js';
import { replayOffers, type ReplayOffer } from '../../processing/reprocessing/replay-offer.js';

/** The IPC messages between the command and this process. The prefix sets them apart from the app's own. */
export type ToApp =
  { type: 'replay:start'; host: string; path: string; keys: string[] } | { type: 'replay:stop' };

export type FromApp =
  /** A server has started that does not read the entity. */
  | { type: 'replay:other-server'; host: string; paths: string[] }
  | { type: 'replay:started' }
  | { type: 'replay:letter'; letter: ReplayedDeadLetter }
  | { type: 'replay:ended'; error?: string };

type Job = ToApp & { type: 'replay:start' };

/** For the app's shutdown hooks, once no handler runs any more. */
const CLOSE_MS = 30_000;

let accepted: ReplayOffer | undefined;
let closing: Promise<void> | undefined;

/** A replica on this machine may have the app's ports, and no request from outside should reach this process. */
function listenOnFreeLoopbackPorts(): void {
  const listen = Reflect.get(Server.prototype, 'listen');
  Server.prototype.listen = function (this: Server, ...args: unknown[]): Server {
    const callbacks = args.filter((argument) => typeof argument === 'function');
    return Reflect.apply(listen, this, [{ host: '127.0.0.1', port: 0 }, ...callbacks]);
  };
}

function tell(message: FromApp): Promise<unknown> {
  return new Promise((resolve) => process.send?.(message, resolve));
}

function isSameHost(a: string, b: string): boolean {
  const plain = (host: string): string => host.toLowerCase().replace(/^localhost\b/, '127.0.0.1');
  return plain(a) === plain(b);
}

function close(offer: ReplayOffer): Promise<void> {
  return (closing ??= offer
    .close()
    .catch((error) => process.emitWarning(`The app did not shut down cleanly. ${error}`)));
}

/** Closing the app ends the replay, and waits for a running handler no longer than the grace period. */
function stop(): void {
  if (accepted) void close(accepted).then(() => process.exit());
  else process.exit();
}

async function consider(offer: ReplayOffer, job: Job): Promise<void> {
  const { host, paths } = offer;
  if (accepted) return;
  if (!isSameHost(host, job.host) || !paths.includes(job.path.toLowerCase())) {
    return void tell({ type: 'replay:other-server', host, paths });
  }
  accepted = offer;
  void tell({ type: 'replay:started' });
  const keys = new Set(job.keys);
  const error = await offer
    .replay({
      path: job.path,
      filter: (message) => keys.has(keyOf(message)),
      limit: keys.size,
      onReplayed: (letter) => void tell({ type: 'replay:letter', letter }),
    })
    .then(ignore, (cause: Error) => cause.message);
  await tell({ type: 'replay:ended', error: error ?? undefined });
  await endsWithin(CLOSE_MS, close(offer));
  // The app may have timers or servers of its own that would keep it alive.
  process.exit();
}

listenOnFreeLoopbackPorts();
const job = new Promise<Job>((resolve) => {
  process.on('message', (message: ToApp | undefined) => {
    if (message?.type === 'replay:start') resolve(message);
    if (message?.type === 'replay:stop') stop();
  });
});
replayOffers.subscribe((offer) => {
  // The channel keeps the process alive only once a server exists, or an app that failed to start would never exit.
  process.channel?.ref();
  void job.then((given) => consider(offer as ReplayOffer, given));
});
// The command was killed. Nobody reads the output any more, but the locked messages must still be settled.
process.on('disconnect', stop);
for (const stream of [process.stdout, process.stderr]) stream.on('error', ignore);
process.channel?.unref();
