import type { DynamicModule, INestApplication, INestMicroservice, Type } from '@nestjs/common';
import { ModulesContainer, type AbstractHttpAdapter } from '@nestjs/core';
import { Test, type TestingModuleBuilder } from '@nestjs/testing';
import { ConfigurationError } from '../common/errors.js';
import { ignore } from '../common/timers.js';
import type { EmulatorOptions } from '../emulator/index.js';
import { instancesOf } from '../nest/internals/modules.js';
import { ServiceBusServer } from '../nest/server/server.js';
import type { ServiceBusServerOptions } from '../nest/server/server-options.js';
import { Outbox } from '../outbox/outbox.js';
import type { EmulatorOverride } from './emulator-override.js';

export type TestApp = INestApplication | INestMicroservice;

/** The app's root module, or a `Test.createTestingModule(...)` that is not compiled yet. */
export type TestSubject = Type | DynamicModule | TestingModuleBuilder;

/** The options of `TestBus.start`. `queues` and `topics` add to the entities that the app declares. */
export interface TestBusOptions<App = TestApp> extends Pick<EmulatorOptions, 'queues' | 'topics' | 'tier'> {
  /**
   * Starts a hybrid app, on Express or on this adapter. Without it, only an app with exactly one receiving connection
   * starts as a microservice.
   */
  http?: boolean | AbstractHttpAdapter;
  /** What `main.ts` does before it listens, such as `useGlobalPipes`. */
  configure?: (app: App) => unknown;
  /** For an app without `ServiceBusModule`: what `main.ts` passes to `new ServiceBusServer()`. */
  server?: ServiceBusServerOptions;
  /** How long a wait may take. Default 4 s, so that it fails before the test runner's 5 s. */
  timeoutMs?: number;
}

/** An app that is built and has not started. */
export interface BuiltApp {
  app: TestApp;
  /** The servers that have endpoints. */
  servers: ServiceBusServer[];
  outbox?: Outbox;
  start(): Promise<void>;
}

/** Both this and the `start` of its result must be called inside `override.run`. */
export async function buildApp(
  subject: TestSubject,
  { http, configure, server }: TestBusOptions,
  override: EmulatorOverride,
): Promise<BuiltApp> {
  const moduleRef = await builderOf(subject).compile();
  override.refuseOutsideConnections(moduleRef);
  const instances = [...new Set(instancesOf(moduleRef.get(ModulesContainer)))];
  const servers = [
    ...instances.filter((instance) => instance instanceof ServiceBusServer),
    ...(server ? [new ServiceBusServer(server)] : []),
  ].filter(({ endpointConfigs }) => endpointConfigs.length > 0);
  if (override.namespaces.size === 0) {
    throw new ConfigurationError(
      'The app does not use Service Bus. Import ServiceBusModule.forRoot in it, or pass the option "server".',
    );
  }

  const isHybrid = Boolean(http) || servers.length !== 1;
  const app = isHybrid
    ? moduleRef.createNestApplication(...((typeof http === 'object' ? [http] : []) as [AbstractHttpAdapter]))
    : moduleRef.createNestMicroservice({ strategy: servers[0] });
  if (isHybrid) override.applyToRequests((app as INestApplication).getHttpServer());
  async function start(): Promise<void> {
    try {
      await configure?.(app);
      await (isHybrid ? startHybrid(app as INestApplication, servers) : (app as INestMicroservice).listen());
    } catch (error) {
      // The hooks of a half-started app may fail too, and would hide the cause.
      await app.close().catch(ignore);
      throw error;
    }
  }
  return { app, servers, outbox: instances.find((instance) => instance instanceof Outbox), start };
}

function builderOf(subject: TestSubject): TestingModuleBuilder {
  if ('compile' in subject) return subject;
  if (typeof subject === 'function' || 'module' in subject)
    return Test.createTestingModule({ imports: [subject] });
  throw new ConfigurationError(
    'TestBus.start takes a module, or Test.createTestingModule(...) before compile(). Once compiled, an app has its real connection.',
  );
}

async function startHybrid(app: INestApplication, servers: ServiceBusServer[]): Promise<void> {
  for (const strategy of servers) app.connectMicroservice({ strategy }, { inheritAppConfig: true });
  await app.init();
  await app.startAllMicroservices();
}
