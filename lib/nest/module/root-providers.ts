import { ServiceBusAdministrationClient } from '@azure/service-bus';
import type { OnApplicationShutdown, OnModuleInit, Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { ConfigurationError } from '../../common/errors.js';
import type { EntityRequirement } from '../../topology/declarations.js';
import { startModule } from '../internals/modules.js';
import { requirementsOf } from '../server/requirements.js';
import { ServiceBusServer } from '../server/server.js';
import { readServerOptions } from '../server/server-options.js';
import { Lifecycle } from './lifecycle.js';
import type {
  ServiceBusModuleAsyncOptions,
  ServiceBusModuleOptions,
  ServiceBusOptionsFactory,
} from './module-options.js';
import { Namespace } from './namespace.js';
import {
  DEFAULT_NAME,
  getAdminClientToken,
  getNamespaceToken,
  getOptionsToken,
  getSdkClientToken,
  getServerToken,
} from './tokens.js';

export function optionsProviders(options: ServiceBusModuleAsyncOptions): Provider[] {
  const { connectionName, useFactory, inject, useClass, useExisting } = options;
  const provide = getOptionsToken(connectionName);
  if ([useFactory, useClass, useExisting].filter(Boolean).length !== 1) {
    throw new ConfigurationError(
      'ServiceBusModule.forRootAsync needs one of useFactory, useClass and useExisting.',
    );
  }
  if (useFactory) return [{ provide, useFactory, inject }];
  const create = (factory: ServiceBusOptionsFactory): unknown => {
    if (typeof factory?.createServiceBusOptions === 'function') return factory.createServiceBusOptions();
    throw new ConfigurationError(
      `ServiceBusModule.forRootAsync: ${(useClass ?? useExisting)?.name} has no createServiceBusOptions() method.`,
    );
  };
  const provider = { provide, useFactory: create, inject: [useClass ?? useExisting] } as Provider;
  return useClass ? [useClass, provider] : [provider];
}

/** What one `forRoot` provides, given its options. All of it is exported. */
export function rootProviders(connectionName = DEFAULT_NAME): Provider[] {
  const [options, namespace, server] = [getOptionsToken, getNamespaceToken, getServerToken].map((token) =>
    token(connectionName),
  );
  return [
    {
      provide: namespace,
      inject: [options, ModulesContainer],
      useFactory(given: ServiceBusModuleOptions, modules: ModulesContainer): Namespace {
        startModule('first', modules, namespace);
        // The options are checked first, so that a misspelt "connection" is reported as misspelt and not as missing.
        readServerOptions(given);
        if ((given.connectionName ?? connectionName) !== connectionName) {
          throw new ConfigurationError(
            'ServiceBusModule.forRootAsync: set "connectionName" beside the factory. Nest needs it before the factory runs.',
          );
        }
        return new Namespace({ ...given, connectionName });
      },
    },
    {
      provide: server,
      inject: [options, namespace, Lifecycle],
      useFactory(given: ServiceBusModuleOptions, shared: Namespace, lifecycle: Lifecycle): ServiceBusServer {
        const created = new ServiceBusServer(given, shared, lifecycle);
        lifecycle.addServer(connectionName, created);
        return created;
      },
    },
    { provide: `${namespace} hooks`, inject: [namespace, server], useFactory: namespaceHooks },
    {
      provide: getSdkClientToken(connectionName),
      inject: [namespace],
      useFactory: ({ connection }: Namespace) => connection.client,
    },
    { provide: getAdminClientToken(connectionName), inject: [namespace], useFactory: adminClientOf },
    ...(connectionName === DEFAULT_NAME ? [{ provide: ServiceBusServer, useExisting: server }] : []),
  ];
}

/** The module starts first and shuts down last, so senders work in every other module's hooks. */
function namespaceHooks(
  namespace: Namespace,
  server: ServiceBusServer,
): OnModuleInit & OnApplicationShutdown {
  let isDeclared = false;
  return {
    onModuleInit() {
      if (server.getHandlers().size > 0) server.declareRequirements();
      else if (!isDeclared) namespace.require(...queueRequirementsOf(server));
      isDeclared = true;
      return namespace.prepare();
    },
    onApplicationShutdown: () => namespace.close(),
  };
}

/**
 * A hybrid app may bind its handlers only after init. Its subscriptions wait for their patterns,
 * but its queues cannot: a sender would create them without the sessions that an endpoint needs.
 */
function queueRequirementsOf(server: ServiceBusServer): EntityRequirement[] {
  return server.endpointConfigs
    .filter(({ address }) => address.subscription === undefined)
    .flatMap((endpoint) => requirementsOf(endpoint, []))
    .filter(({ use }) => use === 'receive');
}

/** Nest builds this provider in every app. So if the connection cannot manage entities, only a call to the client fails, and not the start. */
function adminClientOf({ connection }: Namespace): ServiceBusAdministrationClient {
  try {
    return connection.adminClient;
  } catch (error) {
    const refuse = (): never => {
      throw error;
    };
    return new Proxy(Object.create(ServiceBusAdministrationClient.prototype), {
      get: (blank, key) =>
        typeof blank[key] === 'function' && !(key in Object.prototype) ? refuse : blank[key],
    });
  }
}
