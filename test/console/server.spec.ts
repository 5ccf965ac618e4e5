import { once } from 'node:events';
import { request, type IncomingMessage } from 'node:http';
import { text } from 'node:stream/consumers';
import { CALLS, startConsole } from '../../lib/console/server.js';
import { bodies, bus, cli, deadLetter, numbered, send, start } from '../cli/namespace.js';

const BILLING = 'events/Subscriptions/billing';
const running: (() => Promise<unknown>)[] = [];
const stopAll = () => Promise.all(running.splice(0).map((stop) => stop()));

function clientOf(link: string) {
  const { port, hash } = new URL(link);
  const own = { authorization: `Bearer ${hash.replace('#token=', '')}`, 'content-type': 'application/json' };
  async function http(path: string, { method = 'POST', headers = {}, body = '{}' } = {}) {
    const sending = request({
      host: '127.0.0.1',
      port,
      path,
      method,
      agent: false,
      headers: { ...own, ...headers },
    });
    const [response]: IncomingMessage[] = await once(
      sending.end(method === 'POST' ? body : undefined),
      'response',
    );
    return { status: response.statusCode, headers: response.headers, text: await text(response) };
  }
  async function call(name: string, input = {}) {
    const answer = await http(`/api/${name}`, { body: JSON.stringify(input) });
    const { result, error } = JSON.parse(answer.text.trim().split('\n').at(-1)!);
    if (error) throw new Error(error);
    return result;
  }
  return { port, http, call };
}

async function open(line: string, options = {}) {
  const command = start(line, options);
  running.push(() => (command.interrupt(), command.ended));
  while (!command.stdout.text.includes('#token=')) await once(command.stdout, 'text');
  return { ...command, ...clientOf(/http:\S+/.exec(command.stdout.text)![0]) };
}

describe('the console', () => {
  afterEach(stopAll);

  it('prints one link with a new token, and says when its port is taken', async () => {
    const [first, second] = [await open('console --port 0'), await open('console --port 0')];
    expect(first.stdout.text).toMatch(/^http:\/\/127\.0\.0\.1:\d+\/#token=[\w-]{32}\n$/);
    expect(first.stdout.text.split('#')[1]).not.toBe(second.stdout.text.split('#')[1]);
    expect(await cli(`console --port ${first.port}`)).toMatchObject({
      code: 1,
      err: expect.stringContaining('--port'),
    });
    first.interrupt();
    expect((await first.ended).code).toBe(0);
  });

  it('answers only a JSON POST from its own page, with its token', async () => {
    const { http, port } = await open('console --port 0');
    const statusWith = async (options: object, path = '/api/about') => (await http(path, options)).status;
    expect(await statusWith({ headers: { host: 'localhost:1', origin: 'http://localhost:1' } })).toBe(200);
    for (const authorization of ['', 'Bearer ', 'Bearer wrong'])
      expect(await statusWith({ headers: { authorization } })).toBe(401);
    for (const host of ['shop.test', `localhost.shop.test:${port}`, '127.0.0.1.shop.test']) {
      expect(await statusWith({ headers: { host } })).toBe(403);
      expect(await statusWith({ method: 'GET', headers: { host } }, '/')).toBe(403);
    }
    for (const origin of ['http://shop.test', 'null', 'http://127.0.0.1:1'])
      expect(await statusWith({ headers: { origin } })).toBe(403);
    expect(await statusWith({ method: 'GET' })).toBe(405);
    expect(await statusWith({ headers: { 'content-type': 'text/plain' } })).toBe(415);
    expect(await statusWith({ body: '{' })).toBe(400);
    expect(await statusWith({ body: '{"entity":"a?b"}' }, '/api/describe')).toBe(400);
    expect(await statusWith({}, '/api/constructor')).toBe(404);
    expect(await statusWith({ method: 'GET' }, '/../server.ts')).toBe(404);
  });

  it('sets its policy on pages, answers and refusals, and allows no other origin', async () => {
    const { http } = await open('console --port 0');
    const answers = [
      await http('/search?text=a', { method: 'GET' }),
      await http('/api/about'),
      await http('/api/none'),
    ];
    expect(answers[0].text).toContain('<script type="module"');
    for (const { headers } of answers) {
      expect(headers['content-security-policy']).toMatch(
        /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/,
      );
      expect(headers).toMatchObject({ 'cache-control': 'no-store', 'x-content-type-options': 'nosniff' });
      expect(Object.keys(headers).join()).not.toMatch(/access-control|cookie/);
    }
  });

  it('locks nothing and shows no key without --allow-writes, and refuses every call that is not known to read', async () => {
    await deadLetter('orders', numbered(2));
    await send('orders', numbered(1));
    const { http, call } = await open('console --port 0');
    const events: string[] = [];
    bus.on('message', ({ type }) => events.push(type));
    const entity = 'orders';
    const reads = {
      ...{ about: {}, overview: {}, describe: { entity }, causes: { entity }, download: { entity } },
      ...{ messages: { entity }, message: { entity, sequenceNumber: '3' }, search: { text: '0', limit: 9 } },
      ...{ sessions: { entity, limit: 9 }, sessionState: { entity: 'ordered', sessionId: 'a' } },
      predict: { entity: 'events', contentType: 'text/plain', body: '' },
    };
    for (const [name, input] of Object.entries(reads)) {
      const answer = await http(`/api/${name}`, { body: JSON.stringify(input) });
      expect([name, answer.text]).toEqual([name, expect.stringContaining('{"result":')]);
      expect(answer.text).not.toMatch(/SAS_KEY_VALUE|SharedAccess/);
    }
    for (const name of Object.keys(CALLS).filter((name) => !(name in reads) && name !== 'flow')) {
      expect([name, (await http(`/api/${name}`)).status]).toEqual([name, 403]);
    }
    expect(events).toEqual([]);
    expect((await call('overview')).entities).toContainEqual(
      expect.objectContaining({ path: entity, deadLetters: 2 }),
    );
  });

  it('works on the named entities without the Manage right', async () => {
    await deadLetter(BILLING, numbered(2));
    const env = { SERVICE_BUS_CONNECTION_STRING: bus.connectionStringFor('reader') };
    await expect((await open('console --port 0', { env })).call('overview')).rejects.toThrow(
      'name the entities',
    );
    const { call } = await open(`console ${BILLING} --port 0`, { env });
    expect(await call('overview')).toMatchObject({
      wasPeeked: true,
      entities: [{ path: BILLING, deadLetters: 2 }],
    });
    expect((await call('search', { text: '1', limit: 9 })).matches).toContainEqual(
      expect.objectContaining({ preview: '1' }),
    );
  });

  it('changes only what its preview found, once, and tells the terminal', async () => {
    await deadLetter('other', numbered(2));
    const { call, stderr } = await open('console --port 0 --allow-writes');
    const { plan, total } = await call('previewPurge', { entity: 'other' });
    await deadLetter('other', [{ body: 'later' }]);
    expect([total, await call('apply', { plan })]).toMatchObject([2, { done: 2, wasStopped: false }]);
    await expect(call('apply', { plan })).rejects.toThrow('out of date');
    expect(bodies('other/$DeadLetterQueue')).toEqual(['"later"']);
    expect(stderr.text).toMatch(/Z Purge from other\/\$DeadLetterQueue: 2 of 2 done\.\n/);
    // A misspelt filter must not select everything.
    await expect(call('previewPurge', { entity: 'other', causes: ['a'] })).rejects.toThrow('causes');
  });

  it.each(['the user', 'Ctrl+C'])('loses and locks nothing when %s stops a resubmit', async (who) => {
    await deadLetter('other', numbered(150));
    const { call, interrupt, ended } = await open('console --port 0 --allow-writes');
    const { plan } = await call('previewResubmit', { entity: 'other', to: 'other' });
    const heal = bus.faults.slowAnswers({ operations: ['send'] });
    const applying = call('apply', { plan }).catch(() => {});
    await once(bus, 'accepted');
    if (who === 'the user') await call('stop', { plan });
    else {
      interrupt();
      await applying;
    }
    heal();
    await applying;
    interrupt();
    expect((await ended).err).toMatch(/: \d+ of 150 done\. Stopped\.\n/);
    const { active, deadLetter: left } = bus.counts('other');
    expect([active + left, left > 0, bus.counts('other/$DeadLetterQueue').locked]).toEqual([150, true, 0]);
  });
});

describe('on the emulator', () => {
  afterEach(stopAll);

  it('follows each message to its subscriptions, and shows one that nobody received', async () => {
    bus.createTopic('lonely');
    const { url, close } = await startConsole({ emulator: bus, log: () => {} });
    running.push(close);
    const { call } = clientOf(url);
    await deadLetter(BILLING, [{ body: 1, to: 'Invalid' }]);
    await send('lonely', [{ body: 2 }]);
    await call('send', { entity: 'other', contentType: 'text/plain', body: '3', delayMs: 3_600_000 });
    const { changed, version } = await call('flow', { since: 0 });
    expect(changed).toMatchObject([
      { copies: [{ path: BILLING, state: 'dead-lettered', error: 'Invalid' }, { state: 'waiting' }] },
      { sentTo: 'lonely', copies: [] },
      { copies: [{ state: 'scheduled' }] },
    ]);
    await call('advanceClock', { ms: 3_600_000 });
    expect((await call('flow', { since: version })).changed).toMatchObject([
      { body: '3', copies: [{ state: 'waiting' }] },
    ]);
  });

  it('is started by --console, and --verbose prints each step', async () => {
    const { call, stdout, stderr } = await open('emulator --port 0 --console --verbose');
    const env = { SERVICE_BUS_CONNECTION_STRING: stdout.text.split('\n')[0] };
    for (const line of ['create t --topic', 'send t 1 --force --message-id m --pattern p'])
      await cli(line, { env });
    expect(await call('about')).toMatchObject({ isEmulator: true, allowWrites: true });
    expect(stderr.text).toMatch(/\ndropped +t +p +m\n/);
  });
});
