import { Inject, Injectable, Optional } from '@nestjs/common';
import type { HealthIndicatorResult } from '@nestjs/terminus';
import { z } from 'zod';
import { describeError } from '../common/error-text.js';
import { ConfigurationError } from '../common/errors.js';
import { endsWithin } from '../common/timers.js';
import { milliseconds, objectWith, validate } from '../common/validate.js';
import { Lifecycle } from '../nest/module/lifecycle.js';
import { DEFAULT_NAME } from '../nest/module/tokens.js';
import { unknownEndpoint } from '../nest/server/endpoint-group.js';
import type { ServiceBusServer } from '../nest/server/server.js';
import type { OutboxStats } from '../outbox/store.js';
import type { EndpointActivity } from '../processing/endpoint.js';

export interface ReceiveCheckOptions {
  /** The names of the endpoints to check. By default all are checked. */
  endpoints?: string[];
  /** Which `forRoot` to check. Default `'default'`. */
  connectionName?: string;
  /** The server to check, in an app without `ServiceBusModule`. */
  server?: ServiceBusServer;
}

export interface OutboxCheckOptions {
  /** The check is down when a message has waited longer than this. Default 60 s. */
  maxAgeMs?: number;
  /** The check is down when more messages than this are parked. Default 0. */
  maxParked?: number;
  /** The check is down when the database takes longer than this to answer. Default 1 s. */
  timeoutMs?: number;
}

const receiveSchema = z.strictObject({
  endpoints: z.array(z.string()).min(1).optional(),
  connectionName: z.string().default(DEFAULT_NAME),
  server: objectWith<ServiceBusServer>('getActivity').optional(),
});

const outboxSchema = z.strictObject({
  maxAgeMs: milliseconds.default(60_000),
  maxParked: z.number().min(0).or(z.literal(Infinity)).default(0),
  timeoutMs: milliseconds.min(1).default(1_000),
});

/** Health checks for `@nestjs/terminus`. Errors appear by name alone, since a health route is often public. */
@Injectable()
export class ServiceBusHealthIndicator {
  constructor(@Optional() @Inject(Lifecycle) private readonly lifecycle?: Lifecycle) {}

  /** Reports up if every endpoint is running or paused, and no handler is stuck. It makes no network call. */
  check<Key extends string>(key: Key, options: ReceiveCheckOptions = {}): HealthIndicatorResult<Key> {
    const { endpoints: names, connectionName, server } = validate(receiveSchema, options, 'the health check');
    const all = (server ?? this.serverOf(connectionName)).getActivity();
    const chosen = (names ?? Object.keys(all)).map((name): [string, EndpointActivity] => {
      if (Object.hasOwn(all, name)) return [name, all[name]];
      throw unknownEndpoint(name, Object.keys(all));
    });
    const faults = chosen.flatMap(([name, activity]) => faultsOf(name, activity));
    return resultOf(key, faults, { endpoints: Object.fromEntries(chosen) });
  }

  /** Reports up if the outbox can be read, and its messages are neither late nor parked. */
  async checkOutbox<Key extends string>(
    key: Key,
    outbox: { stats(): Promise<OutboxStats> },
    options: OutboxCheckOptions = {},
  ): Promise<HealthIndicatorResult<Key>> {
    const { maxAgeMs, maxParked, timeoutMs } = validate(outboxSchema, options, 'the outbox health check');
    const reading = outbox.stats();
    if (!(await endsWithin(timeoutMs, reading))) {
      return resultOf(key, [`The outbox could not be read within ${timeoutMs} ms.`]);
    }
    return reading.then(
      (stats) => {
        const late =
          stats.oldestAgeMs > maxAgeMs ? [`A message has waited for more than ${maxAgeMs} ms.`] : [];
        const parked = stats.parked > maxParked ? [`Parked messages: ${stats.parked}.`] : [];
        return resultOf(key, [...late, ...parked], stats);
      },
      (error) => resultOf(key, [`The outbox could not be read (${describeError(error).name}).`]),
    );
  }

  private serverOf(connectionName: string): ServiceBusServer {
    const server = this.lifecycle?.servers.get(connectionName);
    if (server) return server;
    throw new ConfigurationError(
      `No ServiceBusModule.forRoot has the connection "${connectionName}". Pass "connectionName", or "server" in an app without the module.`,
    );
  }
}

function faultsOf(name: string, { state, cause, stuck }: EndpointActivity): string[] {
  const faults = stuck > 0 ? [`The endpoint "${name}" has a stuck handler.`] : [];
  if (state === 'running' || state === 'paused') return faults;
  return [`The endpoint "${name}" is ${state}${cause ? ` (${cause})` : ''}.`, ...faults];
}

function resultOf<Key extends string>(
  key: Key,
  faults: string[],
  details: object = {},
): HealthIndicatorResult<Key> {
  const health = faults.length === 0 ? { status: 'up' } : { status: 'down', message: faults.join(' ') };
  return { [key]: { ...health, ...details } } as HealthIndicatorResult<Key>;
}
