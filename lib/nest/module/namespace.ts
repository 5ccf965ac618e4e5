import { Logger } from '@nestjs/common';
import { z } from 'zod';
import { endsWithin } from '../../common/timers.js';
import { callback } from '../../common/validate.js';
import { Connection } from '../../connection/connection.js';
import { connectionShape, type ConnectionOptions } from '../../connection/options.js';
import { isTransient } from '../../connection/translate-error.js';
import { ClaimCheck } from '../../large-bodies/claim-check.js';
import {
  largeBodySchema,
  type LargeBodyOptions,
  type LargeBodySettings,
} from '../../large-bodies/options.js';
import { LargeBodyWriter } from '../../sending/large-body-writer.js';
import { OutgoingPipeline } from '../../sending/middleware.js';
import { outgoingHook, type OutgoingHook } from '../../sending/outgoing-hook.js';
import { SenderFactory } from '../../sending/sender-factory.js';
import { sendMetrics } from '../../telemetry/send-metrics.js';
import { sendTracing } from '../../telemetry/send-tracing.js';
import type { EntityRequirement, ProvisionMode } from '../../topology/declarations.js';
import { Provisioner } from '../../topology/provisioner.js';
import type { IncomingHook } from '../handlers/incoming-hook.js';
import { DECLARER, UNCONNECTED, isTopologyProcess, type Declarer } from '../topology/declarer.js';
import { namespaceOverrideScope } from './namespace-override.js';
import { DEFAULT_NAME } from './tokens.js';

export interface ServiceBusHooks {
  /** Gives properties for every event, request, reply and outbox row. It runs synchronously, in the caller's async context. */
  outgoing?: OutgoingHook;
  /** Runs around the guards, the inbox and the handlers of each attempt. It must call `next`, which rejects if they fail. */
  incoming?: IncomingHook;
}

export interface NamespaceOptions extends ConnectionOptions, LargeBodyOptions {
  /** Tells several namespaces in one app apart. Default `'default'`. */
  connectionName?: string;
  /** `'create'` makes the entities that are missing, `'verify'` only checks. Default: no management calls. */
  provision?: ProvisionMode | false;
  /** Carry context, such as a tenant or a correlation id, from the code that sends a message to its handler. */
  hooks?: ServiceBusHooks;
}

export const namespaceShape = {
  ...connectionShape,
  ...largeBodySchema.shape,
  connectionName: z.string().min(1).optional(),
  hooks: z
    .strictObject({
      outgoing: callback<OutgoingHook>().optional(),
      incoming: callback<IncomingHook>().optional(),
    })
    .optional(),
  provision: z
    .union([z.enum(['create', 'verify']), z.literal(false)], "Expected 'create', 'verify' or false")
    .optional(),
};

/** What the server, senders and clients of one `forRoot` share: the connection, and the work of starting and closing. */
export class Namespace {
  readonly name: string;
  readonly connection: Connection;
  readonly senders: SenderFactory;
  /** The middleware that every event, request and reply passes. It does not change copies of received messages. */
  readonly outgoing = new OutgoingPipeline();
  readonly hooks: ServiceBusHooks;
  readonly largeBodies: LargeBodySettings;
  readonly provisioner: Provisioner;
  /** Present only under the test kit. */
  readonly override = namespaceOverrideScope.getStore();
  /** An endpoint's requirements are left to its server, which knows them before it has declared them. */
  readonly [DECLARER]: Declarer = () => ({
    connectionName: this.name,
    requirements: this.requirements.filter(({ use }) => use === 'send' || use === 'replies'),
  });
  private readonly logger = new Logger('ServiceBus');
  private readonly requirements: EntityRequirement[] = [];
  private providedCount = 0;
  private checks: (() => Promise<void>)[] = [];
  private readonly closers: (() => Promise<void>)[] = [];
  private preparing: Promise<unknown> = Promise.resolve();
  private closing?: Promise<void>;

  constructor(options: NamespaceOptions) {
    if (this.override)
      options = { ...options, connection: this.override.connectionString, provision: 'create' };
    if (isTopologyProcess()) options = { ...options, ...UNCONNECTED };
    this.name = options.connectionName ?? DEFAULT_NAME;
    this.hooks = { ...options.hooks };
    if (this.hooks.outgoing) this.outgoing.use(outgoingHook(this.hooks.outgoing));
    this.connection = new Connection(options);
    this.outgoing.use(sendTracing(this.connection.host));
    this.outgoing.use(sendMetrics(this.connection.host));
    this.senders = new SenderFactory(this.connection, this.outgoing);
    this.largeBodies = this.setUpLargeBodies(options);
    this.provisioner = new Provisioner(options.provision, this.connection, this.logger);
    this.override?.register(this);
  }

  require(...requirements: EntityRequirement[]): void {
    this.requirements.push(...requirements.map((each) => this.override?.adjust(each) ?? each));
  }

  /** If the broker refuses the check, the start fails. If it is unreachable the start goes on, since the app may have other work. */
  checkAtStart(check: () => Promise<void>): void {
    this.checks.push(check);
  }

  beforeClose(closer: () => Promise<void>): void {
    this.closers.push(closer);
  }

  /** Provisions and checks whatever has been registered since it last succeeded. */
  prepare(): Promise<void> {
    const prepared = this.preparing.then(() => this.prepareNew());
    this.preparing = Promise.allSettled([prepared]);
    return prepared;
  }

  /** Warns if a step of the start takes long, because the start waits half a minute for a broker that is down. */
  async warnIfSlow(step: Promise<unknown>): Promise<void> {
    if (!(await endsWithin(this.connection.operationTimeoutMs / 3, step))) {
      const { host } = this.connection;
      const hint = /^(localhost|127\.|\[::1\])/.test(host)
        ? ' "npx nestjs-servicebus emulator" starts an emulator.'
        : '';
      this.logger.warn(`Still waiting for ${host}. Check that it can be reached.${hint}`);
    }
    await step;
  }

  close(): Promise<void> {
    this.closing ??= (async () => {
      await Promise.all(this.closers.map((close) => close()));
      await this.senders.close();
      await this.provisioner.stop();
      await this.connection.close();
    })();
    return this.closing;
  }

  private setUpLargeBodies(options: LargeBodyOptions): LargeBodySettings {
    const settings = largeBodySchema.parse(options);
    if (settings.claimCheck && this.override) settings.claimCheck.store = this.override.bodyStore;
    const claimCheck = settings.claimCheck && new ClaimCheck(settings.claimCheck);
    if (claimCheck) this.checkAtStart(() => claimCheck.checkStore(this.logger));
    if (claimCheck || settings.compression)
      this.outgoing.use({ transform: new LargeBodyWriter(settings, claimCheck) });
    return settings;
  }

  private async prepareNew(): Promise<void> {
    const [requirements, checks] = [this.requirements.slice(this.providedCount), [...this.checks]];
    await this.warnIfSlow(this.provisioner.provide(requirements));
    this.providedCount += requirements.length;

    const results = await Promise.allSettled(checks.map((check) => check()));
    const errors = results.flatMap((result) => (result.status === 'rejected' ? [result.reason] : []));
    const refusal = errors.find((error) => !isTransient(error));
    if (refusal) throw refusal;
    if (errors.length > 0) this.logger.warn(`Could not check the senders and clients: ${errors[0].message}`);
    this.checks = this.checks.slice(checks.length);
  }
}
