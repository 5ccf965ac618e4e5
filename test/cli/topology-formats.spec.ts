import { parseConfigFile } from '../../lib/emulator/config/config-file.js';
import { ServiceBusModule, formatTopology, topologyOf } from '../../lib/index.js';
import { describeTopology } from '../../lib/topology/export/describe.js';
import { onEvent, onRequest, range } from '../support/handlers.js';
import { createApp, startBus } from '../support/harness.js';
import { provisioner, subscription } from '../topology/needs.js';

const describeOf = (requirements, options = {}) =>
  describeTopology({ connectionName: 'default', requirements }, options);
const queue = (name: string, more = {}) =>
  subscription(name, ['e'], { entity: name, subscription: undefined, ...more });
const withRule = (rule) => describeOf([subscription('billing', [], { rules: { odd: rule } })]);
const summaryOf = ({ entities }) =>
  entities.map(({ path, owned, rights }) => `${owned ? 'owns' : 'uses'} ${path} ${rights.join('+')}`.trim());

describe('the topology of a built app', () => {
  const options = {
    wildcards: true,
    endpoints: {
      commands: { queue: 'orders', retry: { queue: 'orders.retries' } },
      events: { topic: 'events', subscription: 'orders', sessions: true },
      cache: { topic: 'prices', broadcast: true },
    },
  };
  const setup = () => ({
    imports: [
      ServiceBusModule.forFeature({
        senders: { mail: { queue: 'mail' } },
        clients: { stock: { queue: 'stock' }, tax: { queue: 'tax', replyQueue: 'my.replies' } },
      }),
    ],
    controllers: [
      onRequest('get', () => 1, { endpoint: 'commands' }),
      onEvent(['paid', 'refunded', 'order.*'], () => {}, { endpoint: 'events' }),
      onEvent('changed', () => {}, { endpoint: 'cache' }),
    ],
  });

  test('has what it owns, what it uses and the least rights, and the app starts on it unchanged', async () => {
    const bus = await startBus();
    const { app, start } = await createApp(bus, { ...options, provision: 'verify' }, setup());
    const topology = topologyOf(app);
    expect(summaryOf(topology)).toEqual([
      'uses events',
      'owns events/Subscriptions/orders Listen',
      'uses mail Send',
      'owns my.replies Listen',
      'owns orders Listen',
      'owns orders.replies Send',
      'owns orders.retries Listen+Send',
      'uses prices Manage',
      'uses stock Send',
      'uses stock.replies Listen',
      'uses tax Send',
    ]);
    expect(bus.connectionCount).toBe(0);
    const notes: string[] = [];
    expect(formatTopology(topology, 'bicep', { onNote: (note) => notes.push(note) })).not.toContain(
      '090c5cfd',
    );
    expect(notes).toContainEqual(expect.stringMatching(/"prices".*Data Owner/));

    const { queues, topics } = parseConfigFile(formatTopology(topology, 'emulator'), 'Config.json');
    for (const [name, each] of Object.entries(queues!)) bus.createQueue(name, each);
    for (const [name, each] of Object.entries(topics!)) bus.createTopic(name, each);
    await start();
    expect(topologyOf(app)).toEqual(topology);
  });

  test('is found without the module too, and a handler that would fail the start fails it', async () => {
    const bus = await startBus();
    const build = async (pattern) =>
      (await createApp(bus, { queue: 'work' }, { kind: 'bare', controllers: [onEvent(pattern, () => {})] }))
        .app;
    expect(summaryOf(topologyOf(await build('e')))).toEqual(['owns work Listen']);
    const wrong = await build('e.*');
    expect(() => topologyOf(wrong)).toThrow('Set "wildcards"');
  });

  test('needs the name of one connection among several', async () => {
    const imports = [
      ServiceBusModule.forRoot({ connectionName: 'other', connection: (await startBus()).connectionString }),
      ServiceBusModule.forFeature({ connectionName: 'other', senders: { far: { topic: 'far' } } }),
    ];
    const { app } = await createApp(await startBus(), {}, { imports, kind: 'hybrid' });
    expect(() => topologyOf(app)).toThrow('Name one of its connections: default, other.');
    expect(summaryOf(topologyOf(app, { connectionName: 'other' }))).toEqual(['uses far Send']);
  });
});

test("an owned entity gets the properties and rules that 'create' gives it", async () => {
  const requirements = [
    subscription('billing', ['a', 'b'], {
      wildcards: ['c.#'],
      maxAttempts: 3,
      properties: { lockDuration: 'PT120S' },
    }),
    { use: 'retries', owner: 'billing', queue: 'retries', maxAttempts: 3 },
  ];
  const { run, admin, ruleNames } = provisioner(await startBus());
  await run('create', ...requirements);
  const [, billing, retries] = describeOf(requirements).entities;
  expect(billing.properties).toMatchObject({ lockDuration: 'PT2M', maxDeliveryCount: 8 });
  expect(await admin.getSubscription('events', 'billing')).toMatchObject(billing.properties as any);
  expect(await admin.getQueue('retries')).toMatchObject({
    ...retries.properties,
    requiresDuplicateDetection: true,
  });
  expect(billing.rules!.map(({ name }) => name)).toEqual((await ruleNames()).sort());
});

test('the output does not depend on the order of the declarations', () => {
  const rules = [
    ['x', { filter: { to: 't', replyTo: 'r' } }],
    ['y', { filter: { replyTo: 'r', to: 'u' } }],
  ];
  const app = (order) =>
    describeOf(
      order([
        queue('a'),
        subscription('s', order(['p', 'q']), {
          wildcards: order(['v.*', 'w.*']),
          rules: Object.fromEntries(order(rules)),
        }),
      ]),
    );
  for (const format of ['json', 'bicep', 'terraform', 'emulator'] as const)
    expect(
      formatTopology(
        app((list) => list.toReversed()),
        format,
      ),
    ).toBe(
      formatTopology(
        app((list) => list),
        format,
      ),
    );
});

test('options change what is owned, and which reply queues count', () => {
  const requirements = [
    queue('work', { replyQueues: ['work.replies'] }),
    subscription('s', ['e']),
    { use: 'replies', owner: 'a client', queue: 'stock.replies', optional: true },
  ];
  const options = {
    own: ['EVENTS'],
    refer: ['work.replies'],
    omit: ['stock.replies'],
    replyQueues: ['more'],
    streams: true,
  };
  expect(summaryOf(describeOf(requirements, options))).toEqual([
    'owns events',
    'owns events/Subscriptions/s Listen',
    'uses more Listen+Send',
    'owns work Listen',
    'uses work.replies Listen+Send',
  ]);
  expect(summaryOf(describeOf([requirements[0]], { tier: 'basic' }))).toEqual(['owns work Listen']);
  expect(() => describeOf(requirements, { own: ['evnets'] })).toThrow('"evnets", which the app does not use');
  expect(() => describeOf(requirements, { omit: ['work'] })).toThrow('cannot be omitted');
  expect(formatTopology(describeOf(requirements), 'terraform', { roles: false })).not.toMatch(
    /principal|role/,
  );
});

test('Bicep closes $Default after the other rules, and only refers to the topic', () => {
  const text = formatTopology(describeOf([subscription('billing', ['a', 'b'])]), 'bicep');
  expect(text).toMatch(
    /name: '\$Default'[^]*sqlExpression: '1=0'[^]*dependsOn: \[\s+rule_events___billing___patterns_/,
  );
  expect(text).toMatch(/resource topic_events '[^']+' existing/);
});

test('Terraform guards entities, and replaces a list of patterns at its address when it grows', () => {
  const [before, after] = [['a'], ['a', 'b']].map((patterns) =>
    formatTopology(describeOf([subscription('billing', patterns)]), 'terraform'),
  );
  expect(after.match(/^resource .*/gm)).toEqual(before.match(/^resource .*/gm));
  expect(after).toMatch(
    /"azurerm_servicebus_subscription" .*\n(.+\n)+\n  lifecycle {\s+prevent_destroy = true/,
  );
  expect(after).toMatch(/IN \('a','b'\)[^}]*create_before_destroy = true/);
});

test("Config.json keeps to the limits of Microsoft's emulator, and says so", () => {
  const notes: string[] = [];
  const topology = describeOf([
    queue('work', { properties: { defaultMessageTimeToLive: 'P1D', autoDeleteOnIdle: 'P1D' } }),
  ]);
  const { queues } = parseConfigFile(
    formatTopology(topology, 'emulator', { onNote: (note) => notes.push(note) }),
    'Config.json',
  );
  expect(queues!.work).toMatchObject({ maxDeliveryCount: 10, defaultMessageTimeToLive: 'PT1H' });
  expect(notes.map((note) => note.split(' ')[0])).toEqual([
    'maxDeliveryCount',
    'defaultMessageTimeToLive',
    'autoDeleteOnIdle',
  ]);
});

test.each([
  [
    'a date',
    withRule({ filter: { applicationProperties: { at: new Date(0) } } }),
    'json bicep terraform emulator',
    /"odd".*"at" with a date/,
  ],
  [
    'a number',
    withRule({ filter: { applicationProperties: { n: 1 } } }),
    'bicep terraform',
    /"odd".*"n" with a number/,
  ],
  [
    'parameters',
    withRule({ filter: { sqlExpression: 'a = @a', sqlParameters: { '@a': 1 } } }),
    'bicep terraform emulator',
    /"odd".*sqlParameters/,
  ],
  ['text that is not NFC', withRule({ filter: { to: 'e\u0301' } }), 'terraform', /"odd".*NFC/],
  [
    'unknown rules',
    describeOf([subscription('s', ['e'], { hasDeserializer: true })]),
    'bicep terraform emulator',
    /Subscriptions\/s.*Declare "rules"/,
  ],
  [
    'a long lock',
    describeOf([queue('q', { properties: { lockDuration: 'PT9H' } })]),
    'bicep terraform emulator',
    /"q" has lockDuration PT9H/,
  ],
  [
    'sessions on Basic',
    describeOf([queue('q', { sessions: true })], { tier: 'basic' }),
    'bicep terraform',
    /"q" has requiresSession/,
  ],
  [
    'a long time to live on Basic',
    describeOf([queue('q', { properties: { defaultMessageTimeToLive: 'P15D' } })], { tier: 'basic' }),
    'bicep terraform',
    /"q" has defaultMessageTimeToLive P15D.*P14D/,
  ],
  [
    "another app's topic on Basic",
    describeOf([{ use: 'send', owner: 'a sender', kind: 'topic', name: 't' }], { tier: 'basic' }),
    'bicep terraform',
    /"t" needs the Standard/,
  ],
  [
    'an unknown target',
    describeOf([queue('q', { properties: { forwardDeadLetteredMessagesTo: 'far' } })]),
    'emulator',
    /"q" forwards to "far"/,
  ],
  ['too many resources', describeOf(range(401).map((n) => queue(`q${n}`))), 'bicep', /802 resources/],
])('%s is refused by name, in the formats that cannot have it', (_, topology, refusing, error) => {
  for (const format of ['json', 'bicep', 'terraform', 'emulator'] as const) {
    if (refusing.includes(format)) expect(() => formatTopology(topology, format)).toThrow(error);
    else expect(formatTopology(topology, format)).toMatch(/\n$/);
  }
});
