import { once } from 'node:events';
import { readFile } from 'node:fs/promises';
import { PassThrough } from 'node:stream';
import { setTimeout as delay } from 'node:timers/promises';
import { MAX_ENTITIES } from '../../lib/doctor/behaviour/entities.js';
import { PROBES } from '../../lib/doctor/behaviour/probes.js';
import { eventually } from '../support/eventually.js';
import { doctor, notOk, startDoctor, testsSideBySide, withBus } from './support.js';

const concurrent = testsSideBySide();
const queues = { orders: {}, 'doctor-0123456789abcdef-plain': {} };
const paths = (bus) => bus.entities().map(({ path }) => path);
const probesIn = (out: string) =>
  JSON.parse(out).results.filter(({ id }) => !/^(network|namespace)\./.test(id));
const answering = (answer: string) => ({
  stdin: Object.assign(new PassThrough().end(`${answer}\n`), { isTTY: true }),
});

concurrent('every probe passes on a Standard namespace, within its credits and the stated cost', () =>
  withBus({ queues, throttle: true, rootKey: 'root-secret' }, async (bus) => {
    const created = new Set<string>();
    bus.on('message', () => paths(bus).forEach((path) => created.add(path.split('/')[0])));
    const { code, out, err } = await doctor(bus.connectionString, '--behaviour --yes --json');

    // A busy machine may not reach the rate that the probes of credits need.
    const tooSlow = ({ seen }) => seen.includes('too few to tell');
    expect(probesIn(out).filter((result) => result.status !== 'ok' && !tooSlow(result))).toEqual([]);
    expect(probesIn(out).map(({ id }) => id)).toEqual(PROBES.map(({ id }) => id));
    expect(code).toBe(0);
    expect(err).toMatch(/\d+ of \d+ probes done/);
    expect(out).not.toMatch(new RegExp(`127\\.0\\.0\\.1|doctor-|root-secret|RootManage|:${bus.port}`));
    expect(paths(bus)).toEqual(Object.keys(queues));
    expect(created.size).toBe(MAX_ENTITIES + Object.keys(queues).length);
    expect(bus.operations().billable).toBeLessThan(14_000);
  }),
);

const quick = (...groups: string[]) => `--yes --json ${groups.map((group) => `--only ${group}`).join(' ')}`;

concurrent('the Basic tier skips what it lacks', () =>
  withBus({ tier: 'Basic' }, async (bus) => {
    const groups = ['messages', 'deferral', 'provision', 'transactions.commit', 'sending.duplicates'];
    const { code, out } = await doctor(bus.connectionString, quick(...groups));
    const passed = probesIn(out).filter(({ status }) => status !== 'skipped');
    expect([code, notOk(passed), passed.map(({ id }) => id)]).toEqual([
      0,
      {},
      [
        'deferral.by-sequence-number',
        'messages.encoding',
        'messages.size-limit',
        'messages.peek-without-bodies',
        'messages.copy',
      ],
    ]);
  }),
);

concurrent('a partitioned Premium namespace whose clock is off passes, and has no credits', () =>
  withBus({ tier: 'Premium', partitions: 4, clockOffsetMs: 600_000 }, async (bus) => {
    const groups = ['messages', 'sending', 'transactions', 'provision', 'requests', 'partitions', 'credits'];
    const { code, out } = await doctor(bus.connectionString, quick(...groups, 'settlement.mixed'));
    expect([code, notOk(probesIn(out))]).toEqual([
      0,
      { 'credits.renewals': 'skipped', 'credits.settlements': 'skipped' },
    ]);
  }),
);

concurrent('a failure exits with 1 and names its guarantee, and a harmless difference does not', () =>
  withBus({ assume: { managementRights: 'listen-and-send', batchEnvelope: 'applied' } }, async (bus) => {
    expect(await doctor(bus.connectionString, '--yes --only rights.listen-only')).toMatchObject({
      code: 1,
      out: expect.stringMatching(
        /fails +rights.listen-only \(guarantee 4\)\n +Expected: .*\n +Seen: .*\n +At stake: /,
      ),
    });
    expect(await doctor(bus.connectionString, '--yes --only sending.batch-envelope')).toMatchObject({
      code: 0,
      out: expect.stringMatching(/differs +sending.batch-envelope/),
    });
  }),
);

concurrent("an inconclusive probe exits with 1, and only the text for people has the broker's words", () =>
  withBus({}, async (bus) => {
    bus.faults.slowAnswers({ operations: ['attach'] });
    const run = (flag: string) =>
      doctor(bus.connectionString, `--yes --timeout 5 --only messages.copy${flag}`);
    const [text, json] = await Promise.all([run(''), run(' --json')]);
    expect(text).toMatchObject({
      code: 1,
      out: expect.stringMatching(/inconclusive[^]*127\.0\.0\.1.* did not answer/),
    });
    expect([json.code, notOk(probesIn(json.out))]).toEqual([1, { 'messages.copy': 'inconclusive' }]);
    expect(json.out).not.toMatch(/127\.0\.0\.1|doctor-/);
  }),
);

concurrent('nothing is created without consent, the Manage right and known probes', () =>
  withBus({ queues, keys: { app: { key: 'k', rights: ['Send', 'Listen'] } } }, async (bus) => {
    const refusal = async (connection: string, args: string, options?) => {
      const { code, err } = await doctor(connection, args, options);
      expect(code).toBe(1);
      return err;
    };
    const root = bus.connectionString;
    expect(await refusal(root, '--behaviour')).toContain('add --yes');
    expect(await refusal(root, '--behaviour', answering('n'))).toMatch(
      /up to \d+ entities[^]*throttle[^]*Cancelled/,
    );
    expect(await refusal(bus.connectionStringFor('app'), '--behaviour --yes')).toContain('Data Owner');
    expect(await refusal(`${root};EntityPath=orders`, '--behaviour --yes')).toContain(
      'without an EntityPath',
    );
    expect(await refusal(root.replace('SAS_KEY_VALUE', 'wrong'), '--behaviour --yes')).toContain(
      'were not run',
    );
    expect(await refusal(root, '--yes --only session')).toContain('There is no probe "session"');
    expect(bus.operations().send).toBe(0);
    expect(paths(bus)).toEqual(Object.keys(queues));
    expect(await doctor(root, '--only messages.copy', answering('y'))).toMatchObject({ code: 0 });
  }),
);

describe('Ctrl+C deletes what the run has created, and nothing else,', () => {
  const moments = {
    'after the first entity': (bus) => paths(bus).length > 2,
    'among the probes': (bus) => bus.operations().settle > 20,
  };
  for (const [moment, isTime] of Object.entries(moments))
    concurrent(moment, () =>
      withBus({ queues }, async (bus) => {
        const command = startDoctor(bus.connectionString, '--behaviour --yes --json');
        await bus.until(() => isTime(bus), { timeoutMs: 40_000 });
        command.interrupt();
        const { code, out, err } = await command.ended;
        expect([code, err]).toEqual([1, expect.stringMatching(/deleting the temporary[^]*Interrupted/)]);
        expect(new Set(Object.values(notOk(probesIn(out))))).toEqual(new Set(['inconclusive']));
        expect(paths(bus)).toEqual(Object.keys(queues));
        await bus.until(() => bus.connectionCount === 0);
      }),
    );

  concurrent('while the broker is still creating an entity', () =>
    withBus({ queues }, async (bus) => {
      const stdin = Object.assign(new PassThrough(), { isTTY: true });
      const command = startDoctor(bus.connectionString, '--only messages.copy', { stdin });
      while (!command.stderr.text.includes('[y/N]')) await once(command.stderr, 'text');
      const callsBefore = bus.operations().management;
      const answer = bus.faults.slowAnswers({ operations: ['management'], times: 1 });
      stdin.write('y\n');
      await eventually(() => bus.operations().management > callsBefore);
      command.interrupt();
      // A clean-up that does not wait for the creation would end within this time, having found nothing to delete.
      await Promise.race([command.ended, delay(1_000)]);
      answer();
      await command.ended;
      expect(paths(bus)).toEqual(Object.keys(queues));
    }),
  );
});

concurrent('an entity that cannot be deleted is named, and then deletes itself', () =>
  withBus({}, async (bus) => {
    bus.once('message', () => bus.faults.notAllowed({ operations: ['management'] }));
    const { code, err } = await doctor(bus.connectionString, '--yes --only messages.copy');
    expect([code, err]).toEqual([1, expect.stringContaining(`Could not delete ${paths(bus)[0]}.`)]);
    bus.advanceClock(5 * 60_000);
    expect(paths(bus)).toEqual([]);
  }),
);

test('the manual lists every probe, which keeps their ids from changing unnoticed', async () => {
  const page = await readFile(new URL('../../docs/doctor.md', import.meta.url), 'utf8');
  const rows = page.split('\n## The probes')[1].matchAll(/^\| `([a-z]+\.[a-z-]+)` .*\| (\d) +\|$/gm);
  expect(Array.from(rows, ([, id, guarantee]) => [id, Number(guarantee)])).toEqual(
    PROBES.map(({ id, guarantee }) => [id, guarantee]),
  );
});
