import { ServiceBusAdministrationClient } from '@azure/service-bus';
import { jest } from '@jest/globals';
import { paceFor } from '../../lib/operations/pace.js';
import { bus, cli, client, deadLetter, json, numbered, send } from './namespace.js';

const BILLING = 'events/Subscriptions/billing';
const asReader = () => ({ env: { SERVICE_BUS_CONNECTION_STRING: bus.connectionStringFor('reader') } });

describe('list with names', () => {
  it('counts by peeking without the Manage right, and says where it stopped', async () => {
    await deadLetter('other', numbered(2));
    await send('other', numbered(101));
    const { code, out, err } = await cli(`list other ${BILLING} nowhere`, asReader());
    expect(out).toMatch(/\nother +queue +100\+ +0\+ +2 .*\nevents\/Subscriptions\/billing +subscription +0 /);
    expect([code, err]).toEqual([1, 'error: nowhere: It does not exist.\n']);
  });

  it('counts exactly with the Manage right, even if the first name is wrong', async () => {
    await send('other', numbered(101));
    expect(await cli('list nowhere other')).toMatchObject({
      code: 1,
      out: expect.stringMatching(/\nother +queue +101 /),
    });
  });

  it('counts by peeking if the Manage right is only for the entity that is named', async () => {
    const key = Buffer.alloc(32, 1).toString('base64');
    const rule = { claimType: 'SharedAccessKey', keyName: 'own', primaryKey: key, secondaryKey: key };
    await new ServiceBusAdministrationClient(bus.connectionString).createQueue('keyed', {
      authorizationRules: [{ ...rule, accessRights: ['Manage', 'Listen', 'Send'] }],
    });
    await send('keyed', numbered(2));
    const connection = bus.connectionString.replace(/KeyName=.*?;(.*?)=.*?;/, `KeyName=own;$1=${key};`);
    expect(await cli('list keyed', { env: { SERVICE_BUS_CONNECTION_STRING: connection } })).toMatchObject({
      code: 0,
      out: expect.stringMatching(/\nkeyed +queue +2 /),
    });
  });

  it("takes a topic's name for its subscriptions too, and shows growth", async () => {
    expect((await json('list events --growth 0s')).map(({ path, growth }) => [path, growth]).sort()).toEqual([
      ['events', undefined],
      ['events/Subscriptions/audit', { active: 0, deadLetters: 0 }],
      [BILLING, { active: 0, deadLetters: 0 }],
    ]);
  });
});

describe('search', () => {
  it('finds ids, properties and text in any case, among messages and dead letters, without locking any', async () => {
    await deadLetter(BILLING, [{ body: { note: 'See Order-7 (a+b)' } }]);
    await send('other', [
      { body: 1, messageId: 'order-7' },
      { body: 2 },
      { body: 3, applicationProperties: { of: 'ORDER-7' } },
    ]);
    const delivered = jest.fn();
    bus.on('message', delivered);
    const { out, err } = await cli('search order-7 --json');
    expect(JSON.parse(out).matches.map(({ path, field }) => [path, field])).toEqual([
      [`${BILLING}/$DeadLetterQueue`, 'body'],
      ['other', 'message id'],
      ['other', 'of'],
      ['events/Subscriptions/audit', 'body'],
    ]);
    expect(err).toBe('Searched 5 messages, and found 4.\n');
    expect((await cli(`search (a+b) ${BILLING}`, asReader())).err).toContain('found 1');
    expect(delivered).not.toHaveBeenCalled();
  });

  it('says what it left unsearched', async () => {
    await send('other', numbered(5));
    expect((await cli('search absent --limit 3')).err).toContain('other: searched only 3 of 5');
    expect((await cli('search absent --limit 5')).err).toBe('Searched 5 messages, and found 0.\n');
  });

  it('spaces out the peeks of all readers, except on a local emulator', async () => {
    expect(paceFor({ host: '127.0.0.1:5672' } as never)).toBeUndefined();
    const pace = paceFor({ host: 'contoso.servicebus.windows.net' } as never)!;
    const stop = new AbortController();
    const ended: string[] = [];
    const pauses = [pace(1, stop.signal), pace(500_000, stop.signal), pace(1, stop.signal)];
    for (const [index, pause] of pauses.entries()) void pause.then(() => ended.push(`pause ${index}`));
    await pauses[0];
    await send('other', numbered(1));
    expect(ended).toEqual(['pause 0']);
    stop.abort();
  });
});

describe('describe', () => {
  it('prints settings and rules, and never the keys of the entity', async () => {
    const admin = new ServiceBusAdministrationClient(bus.connectionString);
    const primaryKey = Buffer.alloc(32, 1).toString('base64');
    const rule = { claimType: 'SharedAccessKey', keyName: 'own', primaryKey, secondaryKey: primaryKey };
    await admin.createQueue('keyed', {
      authorizationRules: [{ ...rule, accessRights: ['Send'] }],
      forwardTo: 'other',
    });
    await admin.createRule(
      'events',
      'billing',
      'big',
      { sqlExpression: 'amount > 100' },
      { sqlExpression: 'SET big = 1' },
    );
    const keyed = await json('describe keyed');
    expect(keyed).toMatchObject({
      kind: 'queue',
      properties: { forwardTo: 'other', autoDeleteOnIdle: 'never' },
    });
    expect(JSON.stringify(keyed)).not.toContain(primaryKey);
    expect((await cli(`describe ${BILLING}`)).out).toMatch(
      /lockDuration[^]*big: amount > 100; then SET big = 1\n/,
    );
    expect((await cli(`describe ${BILLING}`, asReader())).out).toContain('big: amount > 100');
    expect((await cli('describe other', asReader())).err).toContain('needs the Manage right');
    expect((await cli('describe nowhere')).err).toContain('does not exist');
  });
});

describe('sessions', () => {
  it('shows the parked ones and why, with the Listen right', async () => {
    expect(await cli('sessions parked ordered')).toEqual({ code: 0, out: '', err: 'No parked sessions.\n' });
    await send(
      'ordered',
      numbered(3, () => ({ sessionId: 'a', subject: 'p' })),
    );
    const holder = await client.acceptSession('ordered', 'a');
    const [own, failed] = await holder.receiveMessages(2);
    await holder.deferMessage(own);
    await holder.deferMessage(failed, {
      'nest-parked': '2',
      'nest-parked-at': '2030-01-31T09:00:00.000Z',
      'nest-parked-reason': 'Overdrawn',
      'nest-parked-description': 'Too \x1b[1mlow\n  at line 1',
    });
    const env = { SERVICE_BUS_CONNECTION_STRING: bus.connectionStringFor('reader') };
    expect((await cli('sessions parked ordered', { env })).out).toMatch(
      /^SESSION.*\na +2030-01-31T09:00:00.000Z +2 +p +1 +Overdrawn +Too \\u001b\[1mlow\n$/,
    );
    expect(await json('sessions parked ordered')).toMatchObject([{ sessionId: 'a', waiting: 1 }]);
    expect((await cli('sessions list events')).err).toContain('is a topic');
    expect((await cli('sessions parked events')).err).toContain('is a topic');
  });

  it('lists those that are held too, and reads the state only of one that is free', async () => {
    await send(
      'ordered',
      numbered(3, (n) => ({ sessionId: n ? 'b' : 'a', subject: `p${n}` })),
    );
    const holder = await client.acceptSession('ordered', 'b');
    await holder.setSessionState({ total: 2 });
    expect(await json('sessions list ordered')).toMatchObject([
      { sessionId: 'a', messages: 1 },
      { sessionId: 'b', messages: 2, pattern: 'p1' },
    ]);
    expect((await cli('sessions state ordered b')).err).toContain('A consumer holds the session "b"');
    await holder.close();
    expect([await json('sessions state ordered b'), await json('sessions state ordered a')]).toEqual([
      { total: 2 },
      null,
    ]);
    expect(bus.messages('ordered').map(({ deliveryCount }) => deliveryCount)).toEqual([0, 0, 0]);
  });
});
