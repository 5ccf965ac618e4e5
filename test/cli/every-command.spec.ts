import { EventEmitter } from 'node:events';
import { jest } from '@jest/globals';
import { ServiceBusEmulator } from 'nestjs-servicebus/emulator';
import { interruptionOf } from '../../lib/cli/interruption.js';
import { Terminal } from '../../lib/cli/terminal.js';
import { bus, cli, deadLetter, json, keyboard, send } from './namespace.js';
import { Output } from './terminal.js';

describe('every command', () => {
  it('explains itself, and exits with 2 when it is misused', async () => {
    expect(await cli('--help')).toMatchObject({
      code: 0,
      out: expect.stringMatching(/list[^]*peek[^]*send[^]*dead-letters[^]*sweep-replies[^]*emulator/),
    });
    expect((await cli('dead-letters resubmit --help')).out).toMatch(
      /--fan-out[^]*SERVICE_BUS_CONNECTION_STRING/,
    );
    for (const line of [
      'pek',
      'peek',
      'peek orders --count 0',
      'peek or:ders',
      'send orders',
      'emulator --port 70000',
      'sweep-replies r --older-than 5',
      'request orders 1 --pattern a --wait 30d',
      'list --growth 30d',
      'dead-letters replay orders --start-timeout 30d',
      'peek orders --custom-endpoint gateway:5671',
      'send orders 1 --pattern {cmd:sum}',
      'send orders 1 --property amount:=123456789012345.678',
    ]) {
      expect(await cli(line)).toMatchObject({ code: 2, out: '', err: expect.stringMatching(/^error: /) });
    }
  });

  it('names what is wrong with the connection or entity, and never the key', async () => {
    const failure = async (line: string, connection = bus.connectionString) => {
      const { code, out, err } = await cli(line, { env: { SERVICE_BUS_CONNECTION_STRING: connection } });
      expect([code > 0, out, /secret|SAS_KEY_VALUE/.test(err)]).toEqual([true, '', false]);
      return err;
    };
    const wrongKey = bus.connectionString.replace('SAS_KEY_VALUE', 'wrong-secret');
    expect(await failure('list', '')).toContain('Set SERVICE_BUS_CONNECTION_STRING');
    expect(await failure('list', 'SharedAccessKey=secret')).toContain('has no Endpoint');
    expect(await failure('list', bus.connectionStringFor('reader'))).toContain('Manage right');
    expect(await failure('peek orders', wrongKey)).toContain('Check the key');
    expect(await failure('send orders 1', bus.connectionStringFor('reader'))).toContain('Send right');
    expect(await failure('peek nowhere')).toBe(
      'error: "nowhere" does not exist. The list command shows what does.\n',
    );
    expect(await failure('list', '""')).toContain('Set SERVICE_BUS_CONNECTION_STRING');
    expect(await failure('list', bus.connectionString.split(';')[0])).toContain('put it in quotes');
    expect(await failure('list', '127.0.0.1')).toContain('pass --namespace');
    expect(await failure('dead-letters list events/billing')).toMatch(
      /"events\/billing" .*<topic>\/Subscriptions/,
    );
    expect(await failure('peek orders/$DeadLetterQueue')).toContain('The dead-letters command');
    expect(await failure(`peek ${bus.connectionString}`)).toContain('SharedAccessKey=[hidden]');
  });

  it('reaches the namespace through a custom endpoint', async () => {
    const gateway = await ServiceBusEmulator.start({ queues: { behind: {} } });
    const { code } = await cli(`send behind 1 --custom-endpoint sb://127.0.0.1:${gateway.port}`);
    const { active } = gateway.counts('behind');
    await gateway.stop();
    expect([code, active]).toEqual([0, 1]);
  });

  it('reaches a management API that has a port of its own', async () => {
    const management = await ServiceBusEmulator.start({ queues: { elsewhere: {} } });
    const listing = json(`list --management-endpoint 127.0.0.1:${management.port}`);
    expect(await listing.finally(() => management.stop())).toMatchObject([{ path: 'elsewhere' }]);
  });

  it.each([
    ['ENOSPC', { code: 1, err: 'error: The output is incomplete: ENOSPC\n' }],
    ['EPIPE', { code: 0, err: '' }],
  ])('fails if its output is lost, but not if its reader has left: %s', async (code, outcome) => {
    const stdout = new Output().on('error', () => {});
    stdout._write = (_chunk, _encoding, done: (error?: Error) => void) =>
      done(Object.assign(new Error(code), { code }));
    expect(await cli('list --json', { stdout })).toMatchObject(outcome);
  });

  it.each(['SIGINT', 'SIGTERM', 'SIGHUP'])('takes %s and its echo from npx as one', (name) => {
    const process = Object.assign(new EventEmitter(), { stdout: new Output(), stderr: new Output() });
    jest.useFakeTimers();
    const signal = interruptionOf(process);
    // A signal that nobody listens to ends the process.
    const heard = [0, 50, 1000].map((ms) => {
      jest.advanceTimersByTime(ms);
      return process.emit(name);
    });
    jest.useRealTimers();
    expect([signal.aborted, heard]).toEqual([true, [true, true, false]]);
  });

  it('gives up on a broker that does not answer', async () => {
    bus.faults.goSilent();
    const results = await Promise.all(
      ['list', 'peek orders', 'send orders 1'].map((line) => cli(`${line} --timeout 1`)),
    );
    for (const result of results)
      expect(result).toMatchObject({ code: 1, err: expect.stringMatching(/did not answer|No answer came/) });
  });

  it('lets no control character of a message reach the terminal, and loses none in JSON', async () => {
    const nasty = 'a\x1b[2J\x07\x9b\r\u202eb';
    const message = {
      body: Buffer.from(nasty),
      subject: nasty,
      to: nasty,
      applicationProperties: { [nasty]: nasty },
    };
    await deadLetter('other', [message]);
    await send('other', [message]);
    for (const line of [
      'peek other',
      'peek other --full',
      'dead-letters list other',
      'dead-letters show other',
      'peek other --json',
    ]) {
      const { out } = await cli(line);
      expect(out).toContain('a\\u001b[2J');
      expect(out.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\u202e]/u);
    }
    expect(await json('peek other')).toMatchObject([{ pattern: nasty, body: nasty }]);
  });

  it('does not show its result as progress too', async () => {
    await send('other', [{ body: 1 }, { body: 2 }]);
    const progress = jest.spyOn(Terminal.prototype, 'progress');
    const { out } = await cli('purge other --yes');
    const shown = progress.mock.calls.flat();
    progress.mockRestore();
    expect([shown.at(-1), out]).toEqual(['1 of 2 messages removed', '2 of 2 messages purged.\n']);
  });

  it('hides a key in what the app of a replay or a topology prints', () => {
    const stderr = new Output();
    new Terminal({ stderr } as never).relay(`Connecting to ${bus.connectionString}`);
    expect(stderr.text).toContain('SharedAccessKey=[hidden]');
  });

  it('shows progress only once the work has taken a while, and clears it before a result', () => {
    let now = 0;
    const clock = jest.spyOn(performance, 'now').mockImplementation(() => now);
    const stderr = Object.assign(new Output(), { isTTY: true });
    const terminal = new Terminal({
      stdin: keyboard(),
      stdout: stderr,
      stderr,
      version: '1.2.3',
      env: {},
      signal: AbortSignal.abort(),
    });
    for (now of [100, 300, 400]) terminal.progress(`at ${now}`);
    terminal.print('done');
    clock.mockRestore();
    expect(stderr.text).toBe('\r\x1b[Kat 300\r\x1b[Kdone\n');
  });
});
