import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Connection } from '../connection/connection.js';
import type { SourceAddress } from '../connection/entity.js';
import type { ConnectionOptions } from '../connection/options.js';
import type { ServiceBusEmulator } from '../emulator/index.js';
import { explainError } from '../operations/operation.js';
import { paceFor } from '../operations/pace.js';
import { answer } from './answer.js';
import { changing } from './api/changing.js';
import { emulating } from './api/emulating.js';
import { reading } from './api/reading.js';
import { sending } from './api/sending.js';
import { serveAsset } from './assets.js';
import type { Call, Services } from './call.js';
import { MessageFlow } from './flow.js';
import { Overview } from './overview.js';
import { Plans } from './plans.js';
import { Refusal, SECURITY_HEADERS, checkOrigin, checkToken } from './security.js';

/** All that the page can ask for. It takes the types of their inputs and results from here. */
export const CALLS = { ...reading, ...changing, ...sending, ...emulating };

export interface ConsoleOptions extends Pick<ConnectionOptions, 'connection' | 'operationTimeoutMs'> {
  /** An emulator in this process, in place of `connection`. The console may write to it, and shows its messages live. */
  emulator?: ServiceBusEmulator;
  /** The default, 0, picks a free port. */
  port?: number;
  allowWrites?: boolean;
  /** Shows only these entities, for which the Manage right is not needed. */
  entities?: SourceAddress[];
  peeksPerSecond?: number;
  /** Gets a line for each change that is made through the console. */
  log: (line: string) => void;
}

export interface RunningConsole {
  /** The link holds the token, in its fragment, which a browser sends to no server. */
  url: string;
  /** Work that is under way first finishes the messages that it has begun, and releases the rest. */
  close: () => Promise<void>;
}

export async function startConsole(options: ConsoleOptions): Promise<RunningConsole> {
  const { emulator: bus, entities: named = [], operationTimeoutMs, log } = options;
  const source = bus ? { connectionString: bus.connectionString } : options.connection;
  const connection = new Connection({ connection: source, operationTimeoutMs });
  const closing = new AbortController();
  const pace = bus ? undefined : paceFor(connection, options.peeksPerSecond);
  const services: Services = {
    connection,
    pace,
    named,
    log,
    allowWrites: options.allowWrites ?? bus !== undefined,
    overview: new Overview({ connection, pace, signal: closing.signal }, named),
    plans: new Plans(),
    emulator: bus && { bus, flow: new MessageFlow(bus) },
  };
  const token = randomBytes(24).toString('base64url');

  async function route(request: IncomingMessage, response: ServerResponse): Promise<void> {
    response.setHeaders(SECURITY_HEADERS);
    checkOrigin(request);
    const [path] = request.url!.slice(1).split('?');
    if (!path.startsWith('api/')) return serveAsset(request, path, response);
    checkToken(request, token);
    const name = path.slice('api/'.length);
    if (!Object.hasOwn(CALLS, name)) throw new Refusal(404, 'There is no such call.');
    const answering = answer((CALLS as Record<string, Call>)[name], services, request, response);
    underWay.add(answering);
    await answering.finally(() => underWay.delete(answering));
  }

  const underWay = new Set<Promise<void>>();
  const server = createServer((request, response) => {
    route(request, response).catch((error: Error) => refuse(response, error));
  });
  const close = async (): Promise<void> => {
    closing.abort();
    services.emulator?.flow.close();
    server.close();
    server.closeAllConnections();
    await Promise.allSettled(underWay);
    await connection.close();
  };
  try {
    await once(server.listen(options.port ?? 0, '127.0.0.1'), 'listening');
  } catch (error) {
    await close();
    throw error;
  }
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/#token=${token}`, close };
}

function refuse(response: ServerResponse, error: Error): void {
  const status = error instanceof Refusal ? error.status : 500;
  if (!response.headersSent) response.writeHead(status, { 'Content-Type': 'application/json' });
  response.end(`${JSON.stringify({ error: explainError(error) })}\n`);
}
