import { ServiceBusAdministrationClient, ServiceBusClient } from '@azure/service-bus';
import { Injectable, Module, type ModuleMetadata } from '@nestjs/common';
import { ConfigModule, ConfigService } from '@nestjs/config';
import { NestFactory } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import {
  EntityNotFoundError,
  InjectAdminClient,
  InjectClient,
  InjectSdkClient,
  InjectSender,
  Sender,
  type ServiceBusClientProxy,
  ServiceBusModule,
  ServiceBusServer,
  UnauthorizedError,
  getAdminClientToken,
  getClientToken,
  getSenderToken,
  getServerToken,
} from 'nestjs-servicebus';
import { firstValueFrom } from 'rxjs';
import { onEvent, onRequest } from '../support/handlers.js';
import {
  Journal,
  cleanUp,
  createApp,
  deadLetters,
  logger,
  logs,
  startApp,
  startBus,
} from '../support/harness.js';

const SETTINGS = { logger, abortOnError: false };
const forRoot = (options?) => ServiceBusModule.forRoot(options);
const toOrders = (more = {}) =>
  ServiceBusModule.forFeature({ senders: { orders: { queue: 'orders', ...more } } });
const paths = (bus) => bus.entities().map(({ path }) => path);

function moduleOf(metadata: ModuleMetadata) {
  @Module(metadata)
  class AppModule {}
  return AppModule;
}

/** An app that is built but not yet initialized. */
async function build(metadata: ModuleMetadata) {
  const app = await NestFactory.create(moduleOf(metadata), SETTINGS);
  cleanUp(() => app.close());
  return app;
}

const boot = async (metadata: ModuleMetadata) => (await build(metadata)).init();
const senderOf = (app, name = 'orders'): Sender => app.get(getSenderToken(name));

describe('async options', () => {
  test('one build takes its connection and entity names from @nestjs/config', async () => {
    const bus = await startBus();
    const handled = new Journal();
    const controllers = [onEvent('placed', (data) => handled.push(data), { endpoint: 'commands' })];
    async function deploy(stage: string) {
      const load = () => ({ bus: bus.connectionString, queue: `${stage}.orders` });
      const fromConfig = { imports: [ConfigModule.forFeature(load)], inject: [ConfigService] };
      const imports = [
        ServiceBusModule.forRootAsync({
          ...fromConfig,
          useFactory: async (config: ConfigService) => ({
            connection: config.getOrThrow<string>('bus'),
            provision: 'create' as const,
            endpoints: { commands: { queue: config.getOrThrow<string>('queue') } },
          }),
        }),
        ServiceBusModule.forFeatureAsync({
          ...fromConfig,
          senders: ['orders'],
          useFactory: async (config: ConfigService) => ({
            senders: { orders: { queue: config.getOrThrow('queue') } },
          }),
        }),
      ];
      const app = await build({ imports, controllers });
      app.connectMicroservice({ strategy: app.get(ServiceBusServer) });
      await (await app.init()).startAllMicroservices();
      await senderOf(app).send({ pattern: 'placed', body: stage });
    }
    await deploy('test');
    await deploy('live');

    expect(new Set(await handled.reach(2))).toEqual(new Set(['live', 'test']));
    expect(paths(bus)).toEqual(['test.orders', 'live.orders']);
  });

  test.each(['useClass', 'useExisting'])('come from a class with %s', async (how) => {
    const bus = await startBus({ queues: { orders: {} } });
    let instances = 0;
    class Options {
      constructor() {
        instances++;
      }
      async createServiceBusOptions() {
        return { connection: bus.connectionString };
      }
    }
    const imports = how === 'useExisting' ? [moduleOf({ providers: [Options], exports: [Options] })] : [];
    const app = await boot({
      imports: [ServiceBusModule.forRootAsync({ imports, [how]: Options }), toOrders()],
    });
    await senderOf(app).send({ body: 1 });
    expect([bus.counts('orders').active, instances]).toEqual([1, 1]);
  });
});

describe('sharing', () => {
  test('one connection serves the server, senders and clients of all modules, with one link per entity', async () => {
    const bus = await startBus({ queues: { orders: {}, 'orders.replies': { requiresSession: true } } });
    @Injectable()
    class Shop {
      constructor(
        @InjectSender('orders') readonly sender: Sender,
        @InjectClient('orders') readonly client: ServiceBusClientProxy,
        @InjectSdkClient() readonly sdk: ServiceBusClient,
        @InjectAdminClient() readonly admin: ServiceBusAdministrationClient,
      ) {}
    }
    const clients = ServiceBusModule.forFeature({ clients: { orders: { queue: 'orders' } } });
    const imports = [
      moduleOf({ imports: [toOrders(), clients], providers: [Shop] }),
      moduleOf({ imports: [toOrders()] }),
    ];
    const { app } = await startApp(
      bus,
      { queue: 'orders' },
      { imports, controllers: [onRequest('echo', (data) => data)] },
    );
    const { sender, client, sdk, admin }: Shop = app.get(Shop);
    await sender.send({ pattern: 'echo', body: 1 });
    expect(await firstValueFrom(client.send('echo', 2))).toBe(2);

    expect(bus.connectionCount).toBe(1);
    expect(bus.links().filter(({ path, role }) => path === 'orders' && role === 'sender')).toHaveLength(1);
    expect(admin).toBeInstanceOf(ServiceBusAdministrationClient);
    await admin.createQueue('other');
    await sdk.createSender('other').sendMessages({ body: 1 });

    await app.close();
    await bus.until(() => bus.connectionCount === 0);
  });

  test('named connections keep two namespaces apart, for senders and handlers', async () => {
    const [east, west] = [
      await startBus({ queues: { orders: {} } }),
      await startBus({ queues: { orders: {} } }),
    ];
    const handled = new Journal();
    const app = await build({
      imports: [
        forRoot({ connection: east.connectionString, queue: 'orders' }),
        forRoot({ connectionName: 'west', connection: west.connectionString, queue: 'orders' }),
        toOrders(),
        ServiceBusModule.forFeature({ connectionName: 'west', senders: { west: { queue: 'orders' } } }),
      ],
      controllers: [
        onEvent('placed', (data) => handled.push(`east got ${data}`)),
        onEvent('placed', (data) => handled.push(`west got ${data}`), { connectionName: 'west' }),
      ],
    });
    for (const name of [undefined, 'west'])
      app.connectMicroservice({ strategy: app.get(getServerToken(name)) });
    await (await app.init()).startAllMicroservices();
    await senderOf(app).send({ pattern: 'placed', body: 1 });
    await senderOf(app, 'west').send({ pattern: 'placed', body: 2 });

    expect(new Set(await handled.reach(2))).toEqual(new Set(['east got 1', 'west got 2']));
    await app.get(getAdminClientToken('west')).createQueue('new');
    expect([paths(east), paths(west)]).toEqual([['orders'], ['orders', 'new']]);
  });

  test('two apps made from one module share nothing', async () => {
    const bus = await startBus({ queues: { orders: {} } });
    const shared = moduleOf({ imports: [forRoot({ connection: bus.connectionString }), toOrders()] });
    const [first, second] = [await boot({ imports: [shared] }), await boot({ imports: [shared] })];
    expect(bus.connectionCount).toBe(2);

    await first.close();
    await expect(senderOf(first).send({ body: 1 })).rejects.toThrow(/closed/);
    await senderOf(second).send({ body: 2 });
    expect(bus.counts('orders').active).toBe(1);
  });

  test("senders work in other modules' hooks, and what nobody awaited still goes out at shutdown", async () => {
    const bus = await startBus({ queues: { orders: {} } });
    @Injectable()
    class Announcer {
      constructor(@InjectSender('orders') private readonly sender: Sender) {}
      onModuleInit = () => this.sender.send({ body: 'up' });
      onApplicationShutdown = () => void this.sender.send({ body: 'down' });
    }
    const feature = moduleOf({ imports: [toOrders()], providers: [Announcer] });
    const root = moduleOf({ imports: [feature, forRoot({ connection: bus.connectionString })] });
    await (await NestFactory.createApplicationContext(root, SETTINGS)).close();
    expect(bus.messages('orders').map(({ body }) => String(body))).toEqual(['"up"', '"down"']);
  });

  test('an existing client outlives the app, and only an attempt to manage fails', async () => {
    const bus = await startBus({ queues: { orders: {} } });
    const client = new ServiceBusClient(bus.connectionString);
    cleanUp(() => client.close());
    const app = await boot({ imports: [forRoot({ connection: client }), toOrders()] });
    expect(() => app.get(getAdminClientToken()).getQueue('orders')).toThrow(
      /needs a key or a token credential/,
    );
    await app.close();
    await client.createSender('orders').sendMessages({ body: 1 });
    expect(bus.connectionCount).toBe(1);
  });

  test('a test can put its own sender in place, and nothing connects', async () => {
    const bus = await startBus();
    const override = { send: async () => {} };
    const app = await Test.createTestingModule({
      imports: [forRoot({ connection: bus.connectionString }), toOrders()],
    })
      .overrideProvider(getSenderToken('orders'))
      .useValue(override)
      .setLogger(logger)
      .compile();
    await app.init();
    expect([senderOf(app), bus.connectionCount]).toEqual([override, 0]);
    await app.close();
  });
});

describe('at start', () => {
  test('a missing entity or right stops the app, unless the sender is lazy, and no key is shown', async () => {
    const bus = await startBus({ keys: { reader: { key: 'hush', rights: ['Listen'] } } });
    const start = (connection: string, more = {}) =>
      boot({ imports: [forRoot({ connection }), toOrders(more)] });
    await expect(start(bus.connectionString)).rejects.toThrow(EntityNotFoundError);
    await start(bus.connectionString, { lazy: true });
    bus.createQueue('orders');
    await expect(start(bus.connectionStringFor('reader'))).rejects.toThrow(UnauthorizedError);
    expect(logs.join()).not.toMatch(/hush/);
  });

  test('an unreachable broker does not stop an app that only sends', async () => {
    const bus = await startBus({ queues: { orders: {} } });
    const heal = bus.faults.refuseConnections();
    const app = await boot({ imports: [forRoot({ connection: bus.connectionString }), toOrders()] });
    expect(logs).toContainEqual(expect.stringMatching(/^warn: Could not check the senders/));
    heal();
    await senderOf(app).send({ body: 1 });
  });

  test("without provision, one entity's own send-only key is enough for a client that emits", async () => {
    const authorizationRules = [{ keyName: 'writer', primaryKey: 'k', accessRights: ['Send' as const] }];
    const bus = await startBus({ queues: { orders: { authorizationRules } } });
    const connection = bus.connectionString.replace(
      /SharedAccessKeyName=.*?;.*?;/,
      'SharedAccessKeyName=writer;SharedAccessKey=k;EntityPath=orders;',
    );
    const clients = ServiceBusModule.forFeature({ clients: { orders: { queue: 'orders' } } });
    const app = await boot({ imports: [forRoot({ connection }), clients] });
    await firstValueFrom(app.get(getClientToken('orders')).emit('placed', 1));
    expect(bus.counts('orders').active).toBe(1);
  });

  const connection =
    'Endpoint=sb://localhost:1;SharedAccessKeyName=a;SharedAccessKey=b;UseDevelopmentEmulator=true';
  const root = () => forRoot({ connection });
  const feature = (options) => [root(), ServiceBusModule.forFeature(options)];
  @Injectable()
  class Billing {
    constructor(@InjectSender('invoices') readonly sender: Sender) {}
  }

  test.each<[string, () => ModuleMetadata, RegExp]>([
    [
      'an unregistered sender',
      () => ({ imports: [root()], providers: [Billing] }),
      /Billing.*ServiceBusSender\(invoices\)/s,
    ],
    [
      'no forRoot',
      () => ({ imports: [toOrders()] }),
      /ServiceBusSender\(orders\).*ServiceBusModule\.forRoot\(default\)/s,
    ],
    [
      'an unknown connection',
      () => ({ imports: feature({ connectionName: 'wets', senders: { a: { queue: 'a' } } }) }),
      /forRoot\(wets\)/,
    ],
    ['forRoot twice', () => ({ imports: [root(), root()] }), /imported twice/],
    ['a misspelt option', () => ({ imports: [forRoot({ conection: connection })] }), /"conection"/],
    ['a misspelt section', () => ({ imports: feature({ sender: {} }) }), /"sender"/],
    [
      'a sender with no entity',
      () => ({ imports: feature({ senders: { out: {} } }) }),
      /"queue" or "topic".*senders\.out/s,
    ],
    [
      'an illegal entity name',
      () => ({ imports: feature({ clients: { out: { queue: 'a b' } } }) }),
      /clients\.out\.queue/,
    ],
    [
      'one name for two entities',
      () => ({ imports: [root(), toOrders(), toOrders({ queue: 'other' })] }),
      /the sender "orders" twice, for "orders" .* and for "other"/,
    ],
    [
      'async options with no source',
      () => ({ imports: [ServiceBusModule.forRootAsync({})] }),
      /needs one of useFactory/,
    ],
    [
      'an options class without its method',
      () => ({ imports: [ServiceBusModule.forRootAsync({ useClass: class Wrong {} as never })] }),
      /Wrong has no createServiceBusOptions/,
    ],
    [
      'a connection name from the factory',
      () => ({
        imports: [
          ServiceBusModule.forRootAsync({ useFactory: () => ({ connection, connectionName: 'west' }) }),
        ],
      }),
      /set "connectionName" beside the factory/,
    ],
    [
      'a sender that the factory does not give',
      () => ({
        imports: [root(), ServiceBusModule.forFeatureAsync({ senders: ['out'], useFactory: () => ({}) })],
      }),
      /"out" must be both listed in "senders" and returned/,
    ],
    [
      'an async feature with no factory',
      () => ({ imports: [ServiceBusModule.forFeatureAsync({} as never)] }),
      /useFactory/,
    ],
  ])('%s stops the app, and is named', async (_, metadata, message) => {
    await expect((async () => boot(metadata()))()).rejects.toThrow(message);
  });
});

describe('provision', () => {
  const endpoints = {
    commands: { queue: 'orders', sessions: true, entity: { lockDuration: 'PT30S' } },
    events: { topic: 'events', subscription: 'shop', retry: { queue: 'shop.retries' } },
  };
  const imports = () => [
    ServiceBusModule.forFeature({
      senders: {
        events: { topic: 'events', entity: { requiresDuplicateDetection: true } },
        orders: { queue: 'orders' },
      },
      clients: { stock: { queue: 'stock' } },
    }),
  ];

  test.each(['standalone', 'handlers first', 'init first'])(
    'creates all that an app needs: %s',
    async (order) => {
      const bus = await startBus();
      const handled = new Journal();
      const controllers = [
        onEvent('place', (data) => handled.push(data), { endpoint: 'commands' }),
        onEvent({ event: 'paid' }, (data) => handled.push(data), { endpoint: 'events' }),
      ];
      const options = { provision: 'create', endpoints };
      let app;
      if (order === 'init first') {
        app = await boot({
          imports: [forRoot({ connection: bus.connectionString, ...options }), ...imports()],
          controllers,
        });
        app.connectMicroservice({ strategy: app.get(ServiceBusServer) });
        await app.startAllMicroservices();
      } else {
        const kind = order === 'standalone' ? order : 'hybrid';
        ({ app } = await startApp(bus, options, { kind, controllers, imports: imports() }));
      }
      await senderOf(app).send({ pattern: 'place', body: 1, sessionId: 'a' });
      await senderOf(app, 'events').send([
        { pattern: 'unwanted', body: 0 },
        { pattern: { event: 'paid' }, body: 2 },
      ]);

      expect((await handled.reach(2)).sort((a, b) => a - b)).toEqual([1, 2]);
      expect(deadLetters(bus, 'events/Subscriptions/shop')).toEqual([]);
      expect(new Set(paths(bus))).toEqual(
        new Set(['orders', 'events', 'events/Subscriptions/shop', 'shop.retries', 'stock', 'stock.replies']),
      );
      expect(logs.filter((line) => /^(warn|error)/.test(line))).toEqual([]);
    },
  );

  test("'verify' stops an app whose pattern would never arrive", async () => {
    const bus = await startBus({ topics: { events: { subscriptions: { shop: { rules: {} } } } } });
    const options = { provision: 'verify', topic: 'events', subscription: 'shop' };
    const { start } = await createApp(bus, options, { controllers: [onEvent('paid', () => {})] });
    await expect(start()).rejects.toThrow(/has no rule for "paid"/);
  });

  test.each(['verify', 'create'])("'%s' asks for no reply queue on the Basic tier", async (provision) => {
    const bus = await startBus({ tier: 'Basic', queues: { stock: {} } });
    const clients = ServiceBusModule.forFeature({ clients: { stock: { queue: 'stock' } } });
    await boot({ imports: [forRoot({ connection: bus.connectionString, provision }), clients] });
    expect(paths(bus)).toEqual(['stock']);
  });
});

test("Nest's start-up log names no module of ours that a user could not place", async () => {
  const bus = await startBus({ queues: { stock: {} } });
  const imports = [ServiceBusModule.forFeature({ senders: { stock: { queue: 'stock' } } })];
  await createApp(bus, {}, { imports });
  const modules = logs.flatMap((line) => /(\w+) dependencies initialized/.exec(line)?.[1] ?? []);
  expect(new Set(modules)).toEqual(new Set(['AppModule', 'ServiceBusModule', 'ServiceBusCoreModule']));
});
