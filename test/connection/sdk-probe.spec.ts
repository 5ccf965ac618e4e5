import { Socket } from 'node:net';
import { ServiceBusClient } from '@azure/service-bus';
import { jest } from '@jest/globals';
import { firstValueFrom } from 'rxjs';
import { ServiceBusClient as OlderClient } from 'service-bus-7.9';
import { Connection } from '../../lib/connection/connection.js';
import { PROBED } from '../../lib/connection/sdk/internals/probe.js';
import { ConfigurationError } from '../../lib/index.js';
import { startCommand } from '../cli/terminal.js';
import { onEvent } from '../support/handlers.js';
import { cleanUp, sdkClient, startApp, startBus, startClient } from '../support/harness.js';

const UNUSED = 'Endpoint=sb://127.0.0.1:0;SharedAccessKeyName=a;SharedAccessKey=b';
const refusal = (member) => new RegExp(`lack "${member}".*7\\.9\\.5 or 7\\.10\\.0, with rhea 3\\.0\\.5`);

/** Returns a view of the object in which the member at the end of the path is missing. */
const without = (object, [key, ...rest]: string[]) =>
  Object.create(object, { [key]: { value: rest.length > 0 ? without(object[key], rest) : undefined } });

function replaceForThisTest(owner, name, value) {
  const original = owner[name];
  cleanUp(() => void (owner[name] = original));
  owner[name] = value;
}

describe.each([
  ['7.10.0', ServiceBusClient],
  ['7.9.5', OlderClient],
])('the probe of SDK %s', (_, Client) => {
  const connect = () => new Connection({ connection: new Client(UNUSED) as any });

  it('passes, and opens no socket', async () => {
    const opened = jest.spyOn(Socket.prototype, 'connect');
    cleanUp(() => opened.mockRestore());
    connect();
    await new Promise(setImmediate);
    expect(opened).not.toHaveBeenCalled();
  });

  it.each(Object.keys(PROBED))('names each member of the %s that is missing alone', (owner) => {
    const [sample, members] = PROBED[owner];
    cleanUp(() => void (PROBED[owner][0] = sample));
    for (const member of members.split(/\s+/)) {
      PROBED[owner][0] = (client) => without(sample(client), member.split('.'));
      expect(connect).toThrow(refusal(`${owner}.${member}`));
    }
  });

  it('notices a send method that takes other arguments', () => {
    const sender = (new Client(UNUSED).createSender('q') as any)._sender;
    replaceForThisTest(Object.getPrototypeOf(sender), '_trySend', (_bytes, _options) => {});
    expect(connect).toThrow('lack "sender._sender._trySend(');
  });
});

it('names a member that the link for tokens lacks, once that link is open', async () => {
  const bus = await startBus({ queues: { work: {} } });
  const cbs = Object.getPrototypeOf((sdkClient(bus) as any)._connectionContext.cbsSession);
  const { init } = cbs;
  replaceForThisTest(cbs, 'init', async function (this: any, options) {
    await init.call(this, options);
    this._cbsSenderReceiverLink._responsesMap = undefined;
  });
  const emitting = firstValueFrom(startClient(bus, { queue: 'work' }).emit('e', 1));
  await expect(emitting).rejects.toThrow(refusal('cbsSession._cbsSenderReceiverLink._responsesMap'));
});

it("probes the SDK's own class for a user's subclass", () => {
  let created = 0;
  class OwnClient extends ServiceBusClient {
    constructor() {
      super(UNUSED);
      created++;
    }
  }
  expect(new Connection({ connection: new OwnClient() }).host).toContain('127.0.0.1');
  expect(created).toBe(1);
});

it("fails an app's start, a client's first use and the command line when rhea lacks a member", async () => {
  const bus = await startBus({ queues: { work: {} } });
  const rheaConnection = (sdkClient(bus) as any)._connectionContext.connection._connection;
  const session = rheaConnection.create_session();
  replaceForThisTest(Object.getPrototypeOf(session.create_receiver('r')), 'drain_credit', undefined);
  rheaConnection.remove_session(session);

  const start = async () => startApp(bus, { queue: 'work' }, { controllers: [onEvent('e', () => {})] });
  const emit = async () => firstValueFrom(startClient(bus, { queue: 'work' }).emit('e', 1));
  for (const use of [start, emit]) {
    const error = await use().catch((thrown) => thrown);
    expect(error).toBeInstanceOf(ConfigurationError);
    expect(error.message).toMatch(refusal('rheaLink.drain_credit'));
  }
  const { code, err } = await startCommand('peek work', {
    env: { SERVICE_BUS_CONNECTION_STRING: bus.connectionString },
  }).ended;
  expect(code).not.toBe(0);
  expect(err).toMatch(refusal('rheaLink.drain_credit'));
  expect(bus.links()).toEqual([]);
});
