import { Inject, Injectable, Logger } from '@nestjs/common';
import type { OnApplicationBootstrap, OnModuleDestroy, OnModuleInit } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { ConfigurationError } from '../../common/errors.js';
import { Isolation } from '../../processing/isolation.js';
import { isReplayProcess } from '../../processing/reprocessing/replay-offer.js';
import { refuseRequestScopedBatches } from '../batches/batch-handlers.js';
import { Invocation } from '../handlers/invocation.js';
import type { IncomingMiddleware } from '../handlers/middleware.js';
import { handlersOf, wrapHandler } from '../internals/metadata.js';
import { classesOf, startModule } from '../internals/modules.js';
import type { ServiceBusServer } from '../server/server.js';
import { SenderRegistry } from './sender-registry.js';
import { DEFAULT_NAME } from './tokens.js';

const LISTEN_REMINDER_MS = 5_000;

/**
 * Decides when the servers of an app start and stop. Its module is the last to start and the first to
 * stop, so no handler meets a provider that is not ready or no longer there.
 */
@Injectable()
export class Lifecycle implements OnModuleInit, OnApplicationBootstrap, OnModuleDestroy {
  /** @internal Middleware for every server of the app. Add to it before `listen`, from a constructor or a factory. */
  readonly middleware: IncomingMiddleware[] = [];
  /** By connection name. */
  readonly servers = new Map<string, ServiceBusServer>();
  /** @internal */
  readonly isolation = new Isolation();
  /** @internal */
  readonly senders: SenderRegistry;
  private starters: (() => void)[] | undefined = [];
  private readonly stoppers: (() => Promise<void>)[] = [];
  private reminder?: NodeJS.Timeout;
  private stopping?: Promise<void>;

  // The handlers are wrapped in the constructor, because a hybrid app binds its handlers before any init hook.
  constructor(@Inject(ModulesContainer) private readonly modules: ModulesContainer) {
    this.senders = new SenderRegistry(modules);
    startModule('last', modules, Lifecycle);
    for (const controller of classesOf(this.modules, 'controllers')) {
      for (const handler of handlersOf(controller)) wrapHandler(controller, handler, Invocation.observe);
    }
  }

  addServer(connectionName: string, server: ServiceBusServer): void {
    if (this.servers.has(connectionName)) {
      throw new ConfigurationError(
        `ServiceBusModule.forRoot is imported twice for the connection "${connectionName}". Import it once, or give each a connectionName.`,
      );
    }
    this.servers.set(connectionName, server);
  }

  /** Calls back once every init and bootstrap hook has ended, which may be at once. It never calls back in an app that is closing. */
  whenReady(start: () => void): void {
    if (this.stopping) return;
    if (this.starters) this.starters.push(start);
    else start();
  }

  /** Like `whenReady`, for the background work of a replica. A process that only replays dead letters does none. */
  whenServing(start: () => void): void {
    if (!isReplayProcess()) this.whenReady(start);
  }

  /** Runs after the handlers have ended, and before any provider is destroyed. */
  afterHandlersEnd(stop: () => Promise<void>): void {
    this.stoppers.push(stop);
  }

  onModuleInit(): void {
    refuseRequestScopedBatches(this.modules);
    const controllers = classesOf(this.modules, 'controllers');
    for (const provider of classesOf(this.modules, 'providers')) {
      const [misplaced] = controllers.has(provider) ? [] : handlersOf(provider);
      if (!misplaced) continue;
      throw new ConfigurationError(
        `${provider.name}.${misplaced.name} has a pattern, but Nest finds handlers only on controllers. Move ${provider.name} from "providers" to "controllers".`,
      );
    }
    for (const controller of controllers) {
      for (const { name, extras } of handlersOf(controller)) {
        if (extras.connectionName === undefined && extras.endpoint === undefined) continue;
        const connectionName = extras.connectionName ?? DEFAULT_NAME;
        if (this.servers.has(connectionName)) continue;
        throw new ConfigurationError(
          `${controller.name}.${name} belongs to the connection "${connectionName}", but no ServiceBusModule.forRoot has that connectionName.`,
        );
      }
    }
  }

  onApplicationBootstrap(): void {
    if (this.stopping) return;
    const starters = this.starters ?? [];
    this.starters = undefined;
    for (const start of starters) start();
    // A hybrid app may still connect its server, so a missing one cannot fail the start.
    this.reminder ??= setTimeout(() => this.warnOfIdleServers(), LISTEN_REMINDER_MS).unref();
  }

  onModuleDestroy(): Promise<void> {
    clearTimeout(this.reminder);
    this.stopping ??= (async () => {
      await Promise.all(Array.from(this.servers.values(), (server) => server.close()));
      await Promise.all(this.stoppers.map((stop) => stop()));
    })();
    return this.stopping;
  }

  private warnOfIdleServers(): void {
    for (const [name, server] of this.servers) {
      if (!server.awaitsListen) continue;
      new Logger('ServiceBusServer').warn(
        `The endpoints of the connection "${name}" have not started. Pass its ServiceBusServer as the strategy to createMicroservice(), or to connectMicroservice() before startAllMicroservices().`,
      );
    }
  }
}
