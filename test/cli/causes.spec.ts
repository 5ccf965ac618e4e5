import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import rhea from 'rhea';
import { LARGE_BODY_TYPE } from '../../lib/message/large-body.js';
import { causeOf } from '../../lib/operations/dead-letters/cause.js';
import { bodies, bus, cli, deadLetter, json, keyboard, numbered } from './namespace.js';

const BILLING = 'events/Subscriptions/billing';
const input = (text: string) => ({ stdin: Readable.from([Buffer.from(text)]) });

describe('the cause of a dead letter', () => {
  const summaryOf = (deadLetterErrorDescription: string, more = {}) =>
    causeOf({ deadLetterReason: 'Error', deadLetterErrorDescription, ...more } as never).summary;

  it.each([
    ['Error: Order 17 is unknown\n    at x.js:1', 'Order … is unknown'],
    ['No user 0b9e7c1a-55aa-4f0e-9a41-7d1c2f3e4a5b (ann@example.com)', 'No user … (…)'],
    ['connect ECONNREFUSED 10.0.0.7:5432', 'connect ECONNREFUSED …'],
    ['Request failed with status code 503 after 20 ms', 'Request failed with status code 503 after … ms'],
    [
      "Cannot read properties of undefined (reading 'sku')",
      "Cannot read properties of undefined (reading 'sku')",
    ],
  ])('masks what differs between messages: %j', (description, summary) => {
    expect(summaryOf(description)).toBe(summary);
  });

  it("takes the handler's last error when the broker gave up", () => {
    const gaveUp = {
      deadLetterReason: 'MaxDeliveryCountExceeded',
      applicationProperties: { 'nest-last-error': 'TypeError: No price' },
    };
    expect(summaryOf('Could not be consumed after 10 attempts.', gaveUp)).toBe('TypeError: No price');
  });
});

describe('dead-letters', () => {
  it('counts causes across the namespace, and selects by one', async () => {
    await deadLetter(
      'orders',
      numbered(3, (n) => ({ subject: n ? 'a' : 'b' })),
    );
    await deadLetter(BILLING, numbered(4));
    const causes = await json('dead-letters causes');
    expect(causes).toMatchObject([
      { entity: BILLING, count: 4, summary: 'It broke' },
      { entity: 'orders', count: 2, pattern: 'a', firstSequenceNumber: '2' },
      { entity: 'orders', count: 1, pattern: 'b' },
    ]);
    expect((await cli('dead-letters causes orders --pattern b')).out).toMatch(
      /\norders +\w{10} +1 +b +Error +It broke\n$/,
    );
    await json(`dead-letters purge orders --cause ${causes[1].id} --yes`);
    expect(bodies('orders/$DeadLetterQueue')).toEqual(['0']);
    expect(await cli('dead-letters causes events')).toMatchObject({
      code: 1,
      err: expect.stringContaining(BILLING),
    });
  });

  it('names the subscriptions that a resubmit would reach', async () => {
    await deadLetter(BILLING, numbered(2));
    const { err } = await cli(`dead-letters resubmit ${BILLING} --fan-out --dry-run`);
    expect(err.trim().split('\n').sort()).toEqual([
      'events/Subscriptions/audit would take 2.',
      `${BILLING} would take 2.`,
    ]);
  });

  it('resubmits one with a corrected body, and refuses a malformed body or several messages', async () => {
    const fields = { contentType: 'application/json', subject: 'a', applicationProperties: { tier: 2 } };
    await deadLetter(
      'orders',
      numbered(2, (n) => ({ ...fields, messageId: `m${n}` })),
    );
    const correct = (filter: string, body: string) =>
      cli(`dead-letters resubmit orders ${filter} --new-body -`, input(body));
    expect(await correct('--pattern a', '1')).toMatchObject({
      code: 1,
      err: expect.stringContaining('2 are selected'),
    });
    expect(await correct('--message-id m1', '{')).toMatchObject({
      code: 1,
      err: expect.stringContaining('not JSON'),
    });
    expect((await correct('--message-id m1', '{"n": 9007199254740993}\r\n')).code).toBe(0);
    expect(bodies('orders')).toEqual(['{"n": 9007199254740993}\r\n']);
    expect(bus.messages('orders')).toMatchObject([
      { ...fields, applicationProperties: { tier: 2, 'nest-original-id': 'm1' } },
    ]);
    expect(bus.counts('orders')).toMatchObject({ deadLetter: 1 });
  });

  it('searches a compressed body, and sends its correction as a plain one', async () => {
    const applicationProperties = { 'nest-encoding': 'gzip', 'nest-content-type': 'application/json' };
    await deadLetter('orders', [
      { body: gzipSync('"wrong"'), contentType: LARGE_BODY_TYPE, applicationProperties },
    ]);
    expect((await cli('dead-letters resubmit orders --body wrong --new-body -', input('"right"'))).code).toBe(
      0,
    );
    const [copy] = await json('peek orders');
    expect([copy.body, copy.contentType, Object.keys(copy.properties)]).toEqual([
      '"right"',
      'application/json',
      ['nest-original-id'],
    ]);
  });

  it('sends the correction of a stored body without its claim', async () => {
    const applicationProperties = { 'nest-claim': 'a blob', 'nest-claim-size': 7, 'nest-body-size': 7 };
    await deadLetter('orders', [
      { body: Buffer.from('old'), contentType: LARGE_BODY_TYPE, applicationProperties },
    ]);
    const command = 'dead-letters resubmit orders --body old --new-body -';
    expect(await cli(command, input('right'))).toMatchObject({ code: 0 });
    const [copy] = await json('peek orders');
    expect([copy.body, Object.keys(copy.properties)]).toEqual(['right', ['nest-original-id']]);
  });

  it('restores saved dead letters with their bytes and types, and only once where duplicates are detected', async () => {
    const applicationProperties = {
      at: new Date(5000),
      big: rhea.types.wrap_long(Buffer.from('8000000000000001', 'hex')),
      id: rhea.types.wrap_uuid(Buffer.alloc(16, 7)),
      mask: rhea.types.wrap_ulong(Buffer.alloc(8, 0xff)),
      price: (rhea.types as any).Decimal128(Buffer.from('b03c00000000000000000000000007cf', 'hex')),
      span: rhea.types.wrap_described(
        rhea.types.wrap_long(Buffer.from('7fffffffffffffff', 'hex')),
        'com.microsoft:timespan',
      ),
      due: rhea.types.wrap_described(
        rhea.types.wrap_long(Buffer.from('08de48c8b4f88000', 'hex')),
        'com.microsoft:datetime-offset',
      ),
      uri: rhea.types.wrap_described('https://example.com/', 'com.microsoft:uri'),
      text: '17',
    } as never;
    await deadLetter('orders', [
      { body: Buffer.from([0, 255]), messageId: 'm', subject: 'a', applicationProperties },
    ]);
    const { out: saved } = await cli('dead-letters show orders --json');
    for (const flags of [' --dry-run', '', '']) {
      expect((await cli(`dead-letters restore orders -${flags}`, input(saved))).code).toBe(0);
      expect(bus.counts('orders').active).toBe(flags ? 0 : 1);
    }
    const [{ properties, propertyTypes, body, pattern }] = JSON.parse(saved);
    expect(propertyTypes).toEqual({
      at: 'timestamp',
      big: 'long',
      id: 'uuid',
      mask: 'ulong',
      price: 'decimal',
      span: 'timespan',
      due: 'datetime-offset',
      uri: 'uri',
    });
    expect(await json('peek orders')).toMatchObject([
      { body, pattern, propertyTypes, properties: { ...properties, 'nest-original-id': 'm' } },
    ]);
  });

  const savedWith = (...changes: object[]) => {
    const saved = { sequenceNumber: '1', messageId: 'm', properties: {}, bodyEncoding: 'utf8', body: '1' };
    return input(JSON.stringify(changes.map((change) => ({ ...saved, ...change }))));
  };

  it('restores a message again after its pattern or a property was corrected in the file', async () => {
    for (const change of [{ pattern: 'a' }, { pattern: 'b' }, { pattern: 'b', properties: { tier: 2 } }])
      await cli('dead-letters restore orders -', savedWith(change));
    expect(bus.counts('orders').active).toBe(3);
  });

  const typed = (type: string, value: string) => ({ properties: { p: value }, propertyTypes: { p: type } });

  it.each([
    ['damaged base64', { bodyEncoding: 'base64', body: 'AP8!AP8=' }],
    ['a wrong date', typed('timestamp', 'yesterday')],
    ['a wrong UUID', typed('uuid', '0707')],
    ['wrong bytes', typed('binary', '07xy')],
    ['a wrong long', typed('long', '1.5')],
    ['a long that overflows', typed('long', '9223372036854775808')],
    [
      'too large a header',
      { properties: { a: 'a'.repeat(30_000), b: 'b'.repeat(30_000), c: 'c'.repeat(9000) } },
    ],
  ])('restores nothing from a file with %s, and names the message', async (_, change) => {
    const { code, err } = await cli('dead-letters restore other - --timeout 1', savedWith({}, change));
    expect([code, err, bodies('other')]).toEqual([1, expect.stringMatching(/message 2\b/i), []]);
  });

  it('does not wait for an answer from a keyboard whose input was the new body', async () => {
    await deadLetter('orders', numbered(1));
    const stdin = keyboard().end('2');
    expect((await cli('dead-letters resubmit orders --new-body -', { stdin })).err).toContain('add --yes');
  });

  it('restores nothing from a wrong file, or to a topic that would drop it', async () => {
    await deadLetter('orders', numbered(1));
    bus.createTopic('lonely');
    const { out: saved } = await cli('dead-letters show orders --json');
    expect((await cli('dead-letters restore lonely -', input(saved))).err).toContain('Nothing was sent');
    expect((await cli('dead-letters restore other -', input('[{}]'))).err).toContain(
      'Message 1, sequenceNumber',
    );
    expect((await cli('dead-letters restore other -', input('['))).err).toContain('not JSON');
  });
});
