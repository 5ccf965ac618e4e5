import { createPrivateKey, X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { unwrapPasted } from '../../connection/connection-string.js';
import { MessageFlow, type Copy, type FlowMessage } from '../../console/flow.js';
import type { RunningConsole } from '../../console/server.js';
import { readConfigFile } from '../../emulator/config/config-file.js';
import { ServiceBusEmulator, type EmulatorOptions, type Tier } from '../../emulator/index.js';
import { wholeNumber } from '../arguments.js';
import { decodeFile } from '../decode-file.js';
import type { Terminal } from '../terminal.js';

const KEY_VARIABLE = 'SERVICE_BUS_EMULATOR_KEY';
const TIERS: Tier[] = ['Basic', 'Standard', 'Premium'];

interface Options {
  port: number;
  host: string;
  config?: string;
  tier: Tier;
  throttle?: true | number;
  tlsCert?: string;
  tlsKey?: string;
  console?: boolean;
  consolePort?: number;
  verbose?: boolean;
}

export function define(command: Command, terminal: Terminal): void {
  command
    .option(
      '--port <port>',
      'for AMQP and the management API; 0 picks a free one',
      wholeNumber(0, 65_535),
      5672,
    )
    .option('--host <host>', `beyond loopback only with a key of your own in ${KEY_VARIABLE}`, '127.0.0.1')
    .option('--config <file>', "entities to create, in the Config.json format of Microsoft's emulator")
    .addOption(
      new Option('--tier <tier>', 'whose limits and features apply')
        .choices(TIERS)
        .argParser(tier)
        .default('Standard'),
    )
    .option(
      '--throttle [credits]',
      'allow this many credits a second (default: 1000, as Standard does)',
      wholeNumber(1),
    )
    .option('--tls-cert <file>', 'speak TLS as well, with this certificate for localhost in PEM format')
    .option('--tls-key <file>', 'the private key of the certificate, in PEM format')
    .option('--console', 'also serve the console, on 127.0.0.1, and print its link')
    .addOption(
      new Option('--console-port <port>', 'the port of the console (default: a free one)')
        .argParser(wholeNumber(0, 65_535))
        .implies({ console: true }),
    )
    .option('--verbose', 'print a line for each step of each message')
    .action((options: Options) => {
      if ((options.tlsCert === undefined) !== (options.tlsKey === undefined)) {
        command.error('error: --tls-cert and --tls-key must be given together.');
      }
      return serve(options, terminal);
    });
}

function tier(text: string): Tier {
  const found = TIERS.find((name) => name.toLowerCase() === text.toLowerCase());
  if (!found) throw new InvalidArgumentError('Expected Basic, Standard or Premium.');
  return found;
}

async function readTls({ tlsCert, tlsKey }: Options): Promise<EmulatorOptions['tls']> {
  if (tlsCert === undefined || tlsKey === undefined) return undefined;
  try {
    const tls = {
      cert: decodeFile(await readFile(tlsCert), tlsCert),
      key: decodeFile(await readFile(tlsKey), tlsKey),
    };
    if (new X509Certificate(tls.cert).checkPrivateKey(createPrivateKey(tls.key))) return tls;
    throw new Error('The key belongs to another certificate.');
  } catch (cause) {
    throw new Error(
      `--tls-cert and --tls-key must name a certificate and its key in PEM format. ${(cause as Error).message}`,
      { cause },
    );
  }
}

async function serve(options: Options, terminal: Terminal): Promise<void> {
  const { port, host, config, tier, throttle } = options;
  const { env, signal } = terminal.processContext;
  const rootKey = unwrapPasted(env[KEY_VARIABLE] ?? '') || undefined;
  if (rootKey && /[;\s]/.test(rootKey)) {
    throw new Error(
      `${KEY_VARIABLE} has a semicolon or white space, which a connection string cannot carry.`,
    );
  }

  const warn = (warning: string): void => terminal.note(`warning: ${warning}`);
  const entities = config === undefined ? {} : await readConfigFile(config, warn);
  const tls = await readTls(options);
  const credits = typeof throttle === 'number' ? { creditsPerSecond: throttle } : throttle;
  const settings = { ...entities, port, host, rootKey, tier, throttle: credits, tls };
  const bus = await ServiceBusEmulator.start(settings).catch((cause: NodeJS.ErrnoException) => {
    const message =
      cause.code === 'EADDRINUSE'
        ? `Port ${port} is in use. Choose another with --port.`
        : cause.message.replace('Set rootKey', `Set the environment variable ${KEY_VARIABLE}`);
    throw new Error(message, { cause });
  });

  const running = await watch(bus, options, terminal).catch(async (error) => {
    await bus.stop();
    throw error;
  });
  terminal.note(
    `Listening on ${host}, port ${bus.port}, with ${bus.entities().length} entities. Connect with:`,
  );
  const connectionString = bus.connectionStringFor('RootManageSharedAccessKey', { tls: tls !== undefined });
  terminal.print(
    rootKey ? connectionString.replace(/(?<=;SharedAccessKey=)[^;]*/, `<${KEY_VARIABLE}>`) : connectionString,
  );
  if (running) {
    terminal.note('Open the console at:');
    terminal.print(running.url);
  }
  if (!signal.aborted) await once(signal, 'abort');
  await running?.close();
  await bus.stop();
}

/** Starts the ways of watching the emulator that were asked for. */
async function watch(
  bus: ServiceBusEmulator,
  options: Options,
  terminal: Terminal,
): Promise<RunningConsole | undefined> {
  if (options.verbose) new MessageFlow(bus, (message, copy) => terminal.note(describeFlow(message, copy)));
  if (!options.console) return undefined;
  // The console loads the SDK, which the emulator itself does not need.
  const { openConsole } = await import('./console.js');
  return openConsole(terminal, '--console-port', { emulator: bus, port: options.consolePort });
}

function describeFlow({ sentTo, pattern, messageId }: FlowMessage, copy: Copy | undefined): string {
  const error = copy?.error && ['retrying', 'dead-lettered'].includes(copy.state) ? `  ${copy.error}` : '';
  const state = copy?.state ?? 'dropped';
  return `${state.padEnd(13)}  ${copy?.path ?? sentTo}  ${pattern ?? '-'}  ${messageId}${error}`;
}
