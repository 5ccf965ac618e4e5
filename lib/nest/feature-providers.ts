import type { Provider } from '@nestjs/common';
import { z } from 'zod';
import { ConfigurationError } from '../connection/errors.js';
import { validate } from '../connection/validate.js';
import { oneDestination } from '../sending/options.js';
import { ServiceBusClientProxy, clientShape } from './client-proxy.js';
import type { Feature, ServiceBusFeatureAsyncOptions } from './module-options.js';
import type { Namespace } from './namespace.js';
import { registerSender, senderShape } from './register-sender.js';
import { getClientToken, getNamespaceToken, getSenderToken } from './tokens.js';

const FEATURE = 'ServiceBusModule.forFeature options';

const featureSchema = z.strictObject({
  senders: z.record(z.string(), z.strictObject(senderShape).check(oneDestination)).optional(),
  clients: z.record(z.string(), z.strictObject(clientShape).check(oneDestination)).optional(),
});

export function featureProviders(options: ServiceBusFeatureAsyncOptions): {
  internal: Provider;
  exported: Provider[];
} {
  const { senders = [], clients = [], connectionName, useFactory } = options;
  const inject = [FEATURE, getNamespaceToken(connectionName)];
  return {
    internal: {
      provide: FEATURE,
      inject: options.inject,
      async useFactory(...args: unknown[]): Promise<Feature> {
        const feature = validate(featureSchema, await useFactory(...args), 'ServiceBusModule.forFeature');
        assertSameNames('senders', senders, feature.senders);
        assertSameNames('clients', clients, feature.clients);
        return feature;
      },
    },
    exported: [
      ...senders.map((name) => ({
        provide: getSenderToken(name),
        inject,
        useFactory: (feature: Required<Feature>, namespace: Namespace) =>
          registerSender(namespace, feature.senders[name], `the sender "${name}"`),
      })),
      ...clients.map((name) => ({
        provide: getClientToken(name),
        inject,
        useFactory: (feature: Required<Feature>, namespace: Namespace) =>
          new ServiceBusClientProxy(feature.clients[name], namespace, `the client "${name}"`),
      })),
    ],
  };
}

function assertSameNames(kind: string, announced: string[], given: object = {}): void {
  const names = Object.keys(given);
  const odd =
    announced.find((name) => !names.includes(name)) ?? names.find((name) => !announced.includes(name));
  if (odd === undefined) return;
  throw new ConfigurationError(
    `ServiceBusModule.forFeatureAsync: "${odd}" must be both listed in "${kind}" and returned by useFactory.`,
  );
}
