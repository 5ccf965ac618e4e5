import { ServiceBusClient } from '@azure/service-bus';
import type {
  ServiceBusAdministrationClient,
  ServiceBusClientOptions,
  TokenCredential,
} from '@azure/service-bus';
import { z } from 'zod';
import { ClosedError, ConfigurationError } from '../common/errors.js';
import { endsWithin } from '../common/timers.js';
import { validate } from '../common/validate.js';
import { askTime, createAdminClient } from './admin-client.js';
import { BrokerClock } from './broker-clock.js';
import { formatConnectionString } from './connection-string.js';
import { pathOf, type SourceAddress } from './entity.js';
import type { ReceiveMode, SendLink, Source } from './links.js';
import { LockRenewer } from './lock-renewer.js';
import { connectionShape, resolveAccess, type Access, type ConnectionOptions } from './options.js';
import { webSocketProxyOf } from './proxy.js';
import { AmqpConnection, type ConnectionProvider } from './sdk/amqp-connection.js';
import { probeSdk } from './sdk/internals/probe.js';
import { SdkSendLink } from './sdk/send-link.js';
import { SdkSource } from './sdk/source.js';

// We retry by ourselves. The timeout is also how long the broker looks for a free session, which
// must end before the SDK gives up on the attach at 60 s.
const RETRY_OPTIONS = { maxRetries: 0, timeoutInMs: 55_000 };

export type { ConnectionProvider };

export function openSendLink(provider: ConnectionProvider, path: string): Promise<SendLink> {
  return SdkSendLink.open(provider(), path);
}

/** An AMQP connection that is opened on first use, and again after each loss, until it is closed. */
export interface SpareConnection {
  provider: ConnectionProvider;
  close(): Promise<void>;
}

/** Everything that sends to one namespace or receives from it shares this object. It connects on first use. */
export class Connection {
  readonly clock = new BrokerClock(() => askTime(this.adminClient));
  readonly locks = new LockRenewer(this.clock);
  readonly operationTimeoutMs: number;
  /** Provisioning sets this. It returns true if it has begun to create the missing entity again. */
  restoreEntity?: (path: string) => boolean;
  // These fields are truly private, so that printing the object prints no key.
  readonly #access: Access;
  #userClient?: ServiceBusClient;
  #adminClient?: ServiceBusAdministrationClient;
  readonly #pool: SpareConnection[];
  /** The pool may have grown beyond this size, by the connections that are dedicated to one entity. */
  private readonly poolSize: number;
  private providersGiven = 0;
  private closing?: Promise<void>;

  constructor({ connection, poolSize, operationTimeoutMs }: ConnectionOptions = {}) {
    const options = validate(
      z.object(connectionShape),
      { connection, poolSize, operationTimeoutMs },
      'the connection',
    );
    this.#access = resolveAccess(connection);
    if (this.#access.kind === 'client' && options.poolSize > 1) {
      throw new ConfigurationError('"poolSize" cannot be used with an existing ServiceBusClient.');
    }
    // A client that the user gave us may come from another copy of the SDK than ours.
    probeSdk(
      this.#access.kind === 'client'
        ? (this.#access.client.constructor as typeof ServiceBusClient)
        : ServiceBusClient,
    );
    this.poolSize = options.poolSize;
    this.#pool = Array.from({ length: options.poolSize }, () => this.connectOnDemand());
    this.operationTimeoutMs = options.operationTimeoutMs;
  }

  /** The host includes the port, if there is one. */
  get host(): string {
    const access = this.#access;
    if (access.kind === 'client') return access.client.fullyQualifiedNamespace;
    return access.kind === 'credential' ? access.host : new URL(access.parts.Endpoint).host;
  }

  get isClosed(): boolean {
    return this.closing !== undefined;
  }

  /** The source opens no link until it is used. Pass `provider` to share a place in the pool with a sender. */
  openSource(
    address: SourceAddress,
    receiveMode: ReceiveMode = 'peekLock',
    provider = this.providerFor(address.entity, address.subscription),
  ): Source {
    return new SdkSource(this, address, receiveMode, provider);
  }

  /** Picks the connection for the links of one queue or topic. The pool's connections are picked in rotation. */
  providerFor(entity: string, subscription?: string): ConnectionProvider {
    return this.providerAt(this.providersGiven++ % this.poolSize, { entity, subscription });
  }

  /** Adds a connection beside the pool, for links that cannot share one. */
  dedicatedProviderFor(entity: string, subscription?: string): ConnectionProvider {
    if (this.#access.kind === 'client') {
      throw new ConfigurationError(
        '"transactional" needs a connection of its own, so it cannot be used with an existing ServiceBusClient. Give a connection string, or a namespace and a credential.',
      );
    }
    return this.providerAt(this.#pool.push(this.connectOnDemand()) - 1, { entity, subscription });
  }

  /** The caller must close this extra connection. An existing ServiceBusClient has only one, so it gives none. */
  openSpareConnection(): SpareConnection | undefined {
    return this.#access.kind === 'client' ? undefined : this.connectOnDemand();
  }

  private connectOnDemand(): SpareConnection {
    let current: AmqpConnection | undefined;
    let closed = false;
    return {
      provider: () => {
        if (closed || this.closing) throw new ClosedError('The Service Bus connection is closed.');
        return current && !current.ended ? current : (current = this.connect());
      },
      close: async () => {
        closed = true;
        await current?.close();
      },
    };
  }

  private providerAt(place: number, address: SourceAddress): ConnectionProvider {
    const only = this.#access.kind === 'connectionString' ? this.#access.parts.EntityPath : undefined;
    const path = pathOf(address);
    // The name of a topic covers its subscriptions too.
    if (
      only !== undefined &&
      ![address.entity, path].some((name) => name.toLowerCase() === only.toLowerCase())
    ) {
      throw new ConfigurationError(
        `The connection string's EntityPath limits it to ${JSON.stringify(only)}, but ${JSON.stringify(path)} is needed. Use a key of the namespace.`,
      );
    }
    return this.#pool[place].provider;
  }

  /** An SDK client for the user's own calls. It has the SDK's defaults, and a socket of its own once used. */
  get client(): ServiceBusClient {
    return (this.#userClient ??= this.createClient({}));
  }

  get adminClient(): ServiceBusAdministrationClient {
    return (this.#adminClient ??= createAdminClient(this.#access));
  }

  close(): Promise<void> {
    this.closing ??= (async () => {
      const userClient = this.#access.kind === 'client' ? undefined : this.#userClient;
      await Promise.all([
        ...this.#pool.map((connection) => connection.close()),
        userClient && endsWithin(this.operationTimeoutMs, userClient.close()),
      ]);
    })();
    return this.closing;
  }

  private connect(): AmqpConnection {
    const client = this.createClient({ retryOptions: { ...RETRY_OPTIONS } });
    return new AmqpConnection(
      client,
      this.#access.kind !== 'client',
      this.operationTimeoutMs,
      (path) => this.restoreEntity?.(path) ?? false,
      this.#access.kind === 'client' ? undefined : webSocketProxyOf(this.#access.route),
    );
  }

  private createClient(options: ServiceBusClientOptions): ServiceBusClient {
    const access = this.#access;
    if (access.kind === 'client') return access.client;
    const allOptions = { ...access.route, ...options };
    if (access.kind === 'credential') {
      return new ServiceBusClient(access.host, access.credential as TokenCredential, allOptions);
    }
    // EntityPath is left out because the SDK compares it case-sensitively. providerAt() has checked it.
    const connectionString = formatConnectionString({ ...access.parts, EntityPath: undefined });
    return new ServiceBusClient(connectionString, allOptions);
  }
}
