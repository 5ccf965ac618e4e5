import { type Command, Option } from 'commander';
import { Connection } from '../connection/connection.js';
import { unwrapPasted } from '../connection/connection-string.js';
import type { ConnectionSource } from '../connection/options.js';
import type { OperationContext, Progress } from '../operations/operation.js';
import { PEEKS_PER_SECOND, paceFor } from '../operations/pace.js';
import { url, wholeNumber } from './arguments.js';
import type { ProcessContext, Terminal } from './terminal.js';

export interface NamespaceOptions {
  namespace?: string;
  webSockets?: boolean;
  customEndpoint?: string;
  managementEndpoint?: string;
  timeout: number;
  json?: boolean;
  /** Only the commands that have `rateOption()` limit their peeks. */
  rate?: number | 'default';
}

/** What the action of a command works with. */
export interface Context extends OperationContext {
  readonly terminal: Terminal;
  /** Prints the result as JSON if that was asked for. Otherwise it prints these lines, or lets this function print. */
  report(result: unknown, text: string | string[] | (() => void)): void;
}

const CONNECTION_HELP = `
Connects with the environment variable SERVICE_BUS_CONNECTION_STRING, or through
Entra ID (az login, a managed identity) to --namespace or SERVICE_BUS_NAMESPACE.`;

/** Adds the options of a command that talks to a namespace. None takes a secret, since other users can see a command line. */
export function withNamespace(command: Command): Command {
  return command
    .addHelpText('after', CONNECTION_HELP)
    .option('--json', 'print the result as JSON')
    .optionsGroup('Connection:')
    .option('--namespace <host>', 'such as contoso or contoso.servicebus.windows.net')
    .option('--web-sockets', 'reach it on port 443')
    .option('--custom-endpoint <url>', 'reach it through a gateway', url)
    .option('--management-endpoint <host:port>', "where its management API is, as with Microsoft's emulator")
    .option('--timeout <seconds>', 'how long to wait for the broker', wholeNumber(1, 3600), 10)
    .optionsGroup('Options:');
}

export function subcommand(group: Command, name: string, description: string): Command {
  return withNamespace(group.command(name).description(description));
}

export function rateOption(): Option {
  return new Option('--rate <n>', 'peek at most this many messages a second')
    .argParser(wholeNumber(1))
    .default('default', `${PEEKS_PER_SECOND}, and no limit on a local emulator`);
}

export function peeksPerSecondOf({ rate }: NamespaceOptions): number | undefined {
  return rate === 'default' ? undefined : rate;
}

/** Makes an action that runs with a connection. After the context, it gets the command's arguments and options. */
export function connected<Arguments extends unknown[]>(
  terminal: Terminal,
  action: (context: Context, ...args: Arguments) => Promise<void>,
): (this: Command, ...args: Arguments) => Promise<void> {
  return async function (...args) {
    const options = this.opts<NamespaceOptions>();
    const { env, signal } = terminal.processContext;
    const source = await sourceOf(options, env);
    const connection = new Connection({ connection: source, operationTimeoutMs: options.timeout * 1000 });
    const context: Context = {
      connection,
      terminal,
      signal,
      pace: options.rate === undefined ? undefined : paceFor(connection, peeksPerSecondOf(options)),
      onProgress(progress) {
        // The last step would only repeat the result.
        if (progress.done !== progress.total) terminal.progress(describeProgress(progress));
      },
      report(result, text) {
        if (options.json) terminal.json(result);
        else if (typeof text === 'function') text();
        else terminal.print(text);
      },
    };
    await action(context, ...args).finally(() => connection.close());
  };
}

function describeProgress({ step, done, total }: Progress): string {
  if (step === 'listed') return `Listed ${done} entities`;
  if (step === 'read') return `Read ${done} messages`;
  if (step === 'swept') return `Swept ${done} of ${total} sessions`;
  if (step === 'removed' || step === 'sent') return `${done} of ${total} messages ${step}`;
  return `${done} of ${total} dead letters ${step}`;
}

export async function sourceOf(
  options: NamespaceOptions,
  env: ProcessContext['env'],
): Promise<ConnectionSource> {
  const route = {
    webSocketOptions: options.webSockets ? { webSocket: (await import('ws')).WebSocket as never } : undefined,
    customEndpointAddress: options.customEndpoint,
    managementEndpoint: options.managementEndpoint,
  };
  const connectionString = unwrapPasted(env.SERVICE_BUS_CONNECTION_STRING ?? '');
  if (connectionString && options.namespace === undefined) {
    if (!/^Endpoint=[^;]*$/i.test(connectionString)) return { connectionString, ...route };
    throw new Error(
      'SERVICE_BUS_CONNECTION_STRING ends after its Endpoint. In a shell, put it in quotes, or the first ";" cuts it off.',
    );
  }
  const namespace = options.namespace ?? unwrapPasted(env.SERVICE_BUS_NAMESPACE ?? '');
  if (namespace) return { namespace, ...route };
  throw new Error(
    'No namespace is set. Set SERVICE_BUS_CONNECTION_STRING or SERVICE_BUS_NAMESPACE, or pass --namespace.',
  );
}
