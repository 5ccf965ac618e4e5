import { Module, type DynamicModule } from '@nestjs/common';
import { FeatureNames, featureProviders } from './feature-providers.js';
import { Lifecycle } from './lifecycle.js';
import type {
  ServiceBusFeatureAsyncOptions,
  ServiceBusFeatureOptions,
  ServiceBusModuleAsyncOptions,
  ServiceBusModuleOptions,
} from './module-options.js';
import { optionsProviders, rootProviders } from './root-providers.js';

// With 'deep-hash' module ids, Nest takes two features whose factories have the same text for one, and keeps the first.
const FEATURE_NUMBER = 'ServiceBusModule.forFeature number';
let features = 0;

/** What an app has once, however often it imports `ServiceBusModule`. Nest shows the name in its start-up log. */
@Module({ providers: [Lifecycle, FeatureNames], exports: [Lifecycle, FeatureNames] })
class ServiceBusCoreModule {}

@Module({})
export class ServiceBusModule {
  /** Sets up one namespace for the whole app: its connection, and a server for its endpoints. */
  static forRoot(options: ServiceBusModuleOptions = {}): DynamicModule {
    return this.forRootAsync({ connectionName: options.connectionName, useFactory: () => options });
  }

  static forRootAsync(options: ServiceBusModuleAsyncOptions): DynamicModule {
    const providers = rootProviders(options.connectionName);
    return {
      module: ServiceBusModule,
      global: true,
      imports: [...(options.imports ?? []), ServiceBusCoreModule],
      providers: [...optionsProviders(options), ...providers],
      exports: [...providers, ServiceBusCoreModule],
    };
  }

  /** Registers senders and clients, for `@InjectSender` and `@InjectClient` in the importing module. */
  static forFeature({ connectionName, ...feature }: ServiceBusFeatureOptions): DynamicModule {
    const [senders, clients] = [Object.keys(feature.senders ?? {}), Object.keys(feature.clients ?? {})];
    return this.forFeatureAsync({ connectionName, senders, clients, useFactory: () => feature });
  }

  static forFeatureAsync(options: ServiceBusFeatureAsyncOptions): DynamicModule {
    const { internal, exported } = featureProviders(options);
    return {
      module: ServiceBusModule,
      imports: [...(options.imports ?? []), ServiceBusCoreModule],
      providers: [internal, ...exported, { provide: FEATURE_NUMBER, useValue: ++features }],
      exports: exported,
    };
  }
}
