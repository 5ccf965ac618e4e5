import type { Provider } from '@nestjs/common';
import { z } from 'zod';
import { ConfigurationError } from '../../common/errors.js';
import { callback, validate } from '../../common/validate.js';
import { destinationOf, oneDestination } from '../../sending/options.js';
import { ServiceBusClientProxy, clientShape } from '../client/client-proxy.js';
import type { Feature, ServiceBusFeatureAsyncOptions } from './module-options.js';
import type { Namespace } from './namespace.js';
import { registerSender, senderShape } from './register-sender.js';
import { DEFAULT_NAME, getClientToken, getNamespaceToken, getSenderToken } from './tokens.js';

const FEATURE = 'ServiceBusModule.forFeature options';

const featureSchema = z.strictObject({
  senders: z.record(z.string(), z.strictObject(senderShape).check(oneDestination)).optional(),
  clients: z.record(z.string(), z.strictObject(clientShape).check(oneDestination)).optional(),
});

const asyncSchema = z.strictObject({
  connectionName: z.string().min(1).optional(),
  senders: z.array(z.string()).optional(),
  clients: z.array(z.string()).optional(),
  useFactory: callback(),
  inject: z.array(z.unknown()).optional(),
  imports: z.array(z.unknown()).optional(),
});

/** What each name stands for in one app. Given two providers of one name, Nest would silently pick one. */
export class FeatureNames {
  private readonly destinations = new Map<string, string>();

  claim(owner: string, destination: string): void {
    const earlier = this.destinations.get(owner) ?? destination;
    this.destinations.set(owner, earlier);
    if (earlier.toLowerCase() === destination.toLowerCase()) return;
    throw new ConfigurationError(
      `ServiceBusModule.forFeature registers ${owner} twice, for ${earlier} and for ${destination}. Give each a name of its own.`,
    );
  }
}

export function featureProviders(options: ServiceBusFeatureAsyncOptions): {
  internal: Provider;
  exported: Provider[];
} {
  validate(asyncSchema, options, 'ServiceBusModule.forFeatureAsync');
  const { senders = [], clients = [], connectionName = DEFAULT_NAME, useFactory } = options;
  const inject = [FEATURE, getNamespaceToken(connectionName)];
  return {
    internal: {
      provide: FEATURE,
      inject: [FeatureNames, ...(options.inject ?? [])],
      async useFactory(names: FeatureNames, ...args: unknown[]): Promise<Feature> {
        const feature = validate(featureSchema, await useFactory(...args), 'ServiceBusModule.forFeature');
        assertSameNames('senders', senders, feature.senders);
        assertSameNames('clients', clients, feature.clients);
        for (const [kind, byName] of Object.entries({ sender: feature.senders, client: feature.clients })) {
          for (const [name, settings] of Object.entries(byName ?? {})) {
            names.claim(
              `the ${kind} "${name}"`,
              `"${destinationOf(settings)}" of the connection "${connectionName}"`,
            );
          }
        }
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
  const unmatched =
    announced.find((name) => !names.includes(name)) ?? names.find((name) => !announced.includes(name));
  if (unmatched === undefined) return;
  throw new ConfigurationError(
    `ServiceBusModule.forFeatureAsync: "${unmatched}" must be both listed in "${kind}" and returned by useFactory.`,
  );
}
