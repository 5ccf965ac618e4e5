import { Logger, Module, type DynamicModule, type OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { ConfigurationError } from '../common/errors.js';
import { endsWithin } from '../common/timers.js';
import { Lifecycle } from '../nest/module/lifecycle.js';
import { namespaceOverrideScope } from '../nest/module/namespace-override.js';
import { observeOutbox } from '../telemetry/outbox-metrics.js';
import { INBOX_MIDDLEWARE } from './inbox/decorators.js';
import { InboxMiddleware } from './inbox/middleware.js';
import { InboxPruner } from './inbox/pruner.js';
import { readOptions, type OutboxModuleAsyncOptions, type OutboxModuleOptions } from './options.js';
import { Outbox } from './outbox.js';
import { Destinations } from './relay/destinations.js';
import { Relay } from './relay/relay.js';
import { testStoreOf } from './test-store.js';

const OPTIONS = 'OutboxModuleOptions';
const RUNTIME = 'OutboxRuntime';
const TEST_CLEAN_UP_MS = 2_000;

@Module({})
export class OutboxModule {
  /** Provides `Outbox` to the whole app, runs the relay, and makes `@Inbox()` work. */
  static forRoot(options: OutboxModuleOptions): DynamicModule {
    return this.forRootAsync({ useFactory: () => options });
  }

  static forRootAsync({ imports, useFactory, inject }: OutboxModuleAsyncOptions): DynamicModule {
    return {
      module: OutboxModule,
      global: true,
      imports,
      providers: [
        { provide: OPTIONS, useFactory, inject },
        {
          provide: RUNTIME,
          inject: [OPTIONS, ModulesContainer, { token: Lifecycle, optional: true }],
          useFactory: createRuntime,
        },
        { provide: Outbox, inject: [RUNTIME], useFactory: ({ outbox }) => outbox },
      ],
      exports: [Outbox],
    };
  }
}

/** Builds the parts, and ties them to the start and the end of the app. */
function createRuntime(
  options: OutboxModuleOptions,
  modules: ModulesContainer,
  lifecycle: Lifecycle | undefined,
): OnModuleInit & { outbox: Outbox } {
  if (!lifecycle)
    throw new ConfigurationError('OutboxModule needs ServiceBusModule.forRoot among the imports.');
  if (lifecycle.middleware.some(({ name }) => name === INBOX_MIDDLEWARE.name)) {
    throw new ConfigurationError('OutboxModule.forRoot is imported twice. Import it once: it is global.');
  }
  const settings = readOptions(options);
  const override = namespaceOverrideScope.getStore();
  const testStore = override && testStoreOf(settings.store, override.id);
  if (testStore) {
    settings.store = testStore;
    override.onReset(() => testStore.clear());
  }
  const log = new Logger('ServiceBusOutbox');
  const destinations = new Destinations(modules);
  const relay = new Relay(settings.store, destinations, settings.relay, log);
  const pruner = new InboxPruner(settings.store, settings.retentionMs, log);
  const outbox = new Outbox(settings, destinations, relay);

  lifecycle.middleware.push(
    new InboxMiddleware(settings, log, () => lifecycle.whenServing(() => pruner.start())),
  );
  if (settings.relays) lifecycle.whenServing(() => relay.start());
  let stopObserving: (() => void) | undefined;
  lifecycle.whenReady(() => (stopObserving = observeOutbox(() => outbox.stats())));
  lifecycle.afterHandlersEnd(async () => {
    stopObserving?.();
    await Promise.all([relay.stop(), pruner.stop()]);
    if (testStore) await endsWithin(TEST_CLEAN_UP_MS, testStore.clear());
  });
  return { outbox, onModuleInit: () => settings.store.open() };
}
