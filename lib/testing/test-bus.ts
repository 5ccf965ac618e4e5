import { setImmediate, setTimeout } from 'node:timers/promises';
import type { ServiceBusMessage } from '@azure/service-bus';
import type { INestApplication } from '@nestjs/common';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { z } from 'zod';
import { ConfigurationError } from '../common/errors.js';
import { endsWithin } from '../common/timers.js';
import { callback, milliseconds, validate } from '../common/validate.js';
import { ServiceBusEmulator } from '../emulator/index.js';
import type { OutgoingMessage, Pattern } from '../message/message.js';
import { unknownEndpoint } from '../nest/server/endpoint-group.js';
import { pathsOf, pathsReadBy, type EndpointConfig } from '../nest/server/server-options.js';
import { EmulatorOverride } from './emulator-override.js';
import type { MemoryBodyStore } from './memory-body-store.js';
import { Peer, type ReplyStubs } from './peer.js';
import { PendingWork } from './pending-work.js';
import { Recorder, type TestAttempt, type TestMessage } from './recorder.js';
import { buildApp, type BuiltApp, type TestApp, type TestBusOptions, type TestSubject } from './start-app.js';

export interface WaitOptions {
  timeoutMs?: number;
}

// No single event says that handlers, senders and the broker are all idle, so a wait polls.
const POLL_MS = 2;

const checkedElsewhere = z.unknown().optional();
const optionsSchema = z.strictObject({
  queues: checkedElsewhere,
  topics: checkedElsewhere,
  tier: checkedElsewhere,
  server: checkedElsewhere,
  http: z.union([z.boolean(), z.object({})]).optional(),
  configure: callback().optional(),
  timeoutMs: milliseconds.min(1).default(4_000),
});

/** A running app with an emulator of its own, and the means to drive and watch it. */
export class TestBus<App extends TestApp = TestApp> {
  private readonly recorder: Recorder;
  private readonly peer: Peer;
  private readonly pending: PendingWork;
  private closing?: Promise<void>;

  private constructor(
    /** The emulator behind the app. Use it to inject faults, or to inspect the broker. */
    readonly emulator: ServiceBusEmulator,
    private readonly built: BuiltApp,
    private readonly override: EmulatorOverride,
    private readonly timeoutMs: number,
  ) {
    this.recorder = new Recorder(emulator, override.bodyStore);
    this.peer = new Peer(emulator, this.recorder, override.largeBodies);
    this.pending = new PendingWork(emulator, built.servers, override.namespaces, this.recorder);
    for (const server of built.servers) server.on('outcome', (event) => this.recorder.noteOutcome(event));
  }

  /** Starts the app on a new emulator, whatever connection it is configured with, and creates its entities there. */
  static start(
    subject: TestSubject,
    options: TestBusOptions<INestApplication> & { http: true | AbstractHttpAdapter },
  ): Promise<TestBus<INestApplication>>;
  static start(subject: TestSubject, options?: TestBusOptions): Promise<TestBus>;
  static async start(subject: TestSubject, options: TestBusOptions<never> = {}): Promise<TestBus> {
    const { timeoutMs } = validate(optionsSchema, options, 'TestBus.start');
    const { queues, topics, tier } = options;
    const emulator = await ServiceBusEmulator.start({ queues, topics, tier });
    const override = new EmulatorOverride(emulator.connectionString, topics);
    try {
      const built = await override.run(() => buildApp(subject, options as TestBusOptions, override));
      const bus = new TestBus(emulator, built, override, timeoutMs);
      await override.run(() => built.start());
      return bus;
    } catch (error) {
      await override.close();
      await emulator.stop();
      throw error;
    }
  }

  get app(): App {
    return this.built.app as App;
  }

  /** The store that takes the place of the one in the app's `claimCheck`. */
  get bodyStore(): MemoryBodyStore {
    return this.override.bodyStore;
  }

  /** Sends to a queue or topic, as another Nest service would. */
  async publish(entity: string, messages: OutgoingMessage | OutgoingMessage[]): Promise<void> {
    await this.peer.publish(this.destination(entity), [messages].flat());
  }

  /** Sends through the plain SDK, as a program without this package would. A Buffer is sent unchanged. */
  async publishRaw(entity: string, messages: ServiceBusMessage | ServiceBusMessage[]): Promise<void> {
    await this.peer.publishRaw(this.destination(entity), [messages].flat());
  }

  /** Calls a `@MessagePattern` handler, and resolves with its last reply. `replyTo` picks another reply queue. */
  async request<Reply = unknown>(
    entity: string,
    { replyTo, ...message }: OutgoingMessage & { pattern: Pattern },
    { timeoutMs = this.timeoutMs }: WaitOptions = {},
  ): Promise<Reply> {
    return this.peer.request<Reply>(this.destination(entity), message, timeoutMs, replyTo);
  }

  /** Answers the app's requests on a queue, in place of another service. A second call replaces the first. */
  async reply(queue: string, stubs: ReplyStubs, options: { sessions?: boolean } = {}): Promise<void> {
    const path = this.destination(queue);
    if (this.endpoints().flatMap(pathsReadBy).includes(path.toLowerCase())) {
      throw new ConfigurationError(
        `The app itself reads "${path}", so reply() would compete with its handlers.`,
      );
    }
    await this.peer.reply(path, stubs, options);
  }

  /**
   * Resolves when the app has nothing left to do: no message to handle or send, also in its outbox.
   * Retry delays are skipped, as are the waits for a rate limit or a batch.
   * Scheduled and deferred messages, and those of a paused endpoint, do not count.
   */
  settled({ timeoutMs = this.timeoutMs }: WaitOptions = {}): Promise<void> {
    return this.wait('Not settled', timeoutMs, async () => {
      this.skipRetryDelays();
      if (!this.pending.isEmpty) return false;
      const { progress } = this.recorder;
      await this.built.outbox?.flush();
      // An emit() that nobody awaits takes a moment to reach its sender.
      await setImmediate();
      return this.pending.isEmpty && this.recorder.progress === progress;
    });
  }

  /** Resolves when `condition` holds. It skips no delay, so it can stop between two attempts. */
  until(condition: () => unknown, { timeoutMs = this.timeoutMs }: WaitOptions = {}): Promise<void> {
    return this.wait(`${condition.toString()} is still not true`, timeoutMs, condition);
  }

  /** Brings every scheduled message forward by `ms`, or delivers them all, and waits until the app has settled. */
  async skipAhead(ms = Infinity, options?: WaitOptions): Promise<void> {
    await this.settled(options);
    this.emulator.hastenScheduled(this.destinations(), ms);
    await this.settled(options);
  }

  /** The messages that the app has sent or scheduled, apart from its replies and retries. */
  sent(entity?: string): TestMessage[] {
    const path = entity === undefined ? undefined : this.destination(entity);
    return this.recorder.sent.filter((message) => path === undefined || message.entity === path);
  }

  /** Every attempt that has ended, in the order in which they ended. */
  attempts(endpoint?: string): TestAttempt[] {
    const names = this.endpoints(endpoint).map(({ name }) => name);
    return this.recorder.attempts.filter((attempt) => names.includes(attempt.endpoint));
  }

  /** The attempts that succeeded. */
  completed(endpoint?: string): TestAttempt[] {
    return this.attempts(endpoint).filter(({ outcome }) => outcome === 'completed');
  }

  /** The messages now in the endpoint's dead-letter queue, and in that of its retry queue. */
  deadLettered(endpoint?: string): TestMessage[] {
    const configs = this.endpoints(endpoint).filter(({ subQueue }) => !subQueue);
    return configs
      .flatMap(pathsOf)
      .flatMap((path) =>
        this.emulator
          .messages(`${path}/$DeadLetterQueue`)
          .map((letter) => this.recorder.toTestMessage(path, letter)),
      );
  }

  /**
   * Prepares the app for the next test: waits for it to settle, then clears messages, session state, inbox keys and
   * stubs.
   */
  async reset(options?: WaitOptions): Promise<void> {
    await this.settled(options);
    await this.until(() => !this.pending.holdsParkableSession, options);
    await this.peer.stopReplying();
    await this.override.reset();
    this.emulator.purge();
    this.recorder.clear();
  }

  close(): Promise<void> {
    this.closing ??= (async () => {
      this.emulator.faults.healAll();
      try {
        await this.app.close();
      } finally {
        await Promise.all([this.peer.close(), this.override.close()]);
        await this.emulator.stop();
      }
    })();
    return this.closing;
  }

  private skipRetryDelays(): void {
    for (const server of this.built.servers) {
      server.skipWaits();
      server.skipRetryDelays();
    }
    this.emulator.hastenScheduled(
      this.endpoints().flatMap(({ retry }) => retry.queue ?? []),
      Infinity,
    );
  }

  private async wait(problem: string, timeoutMs: number, isOver: () => unknown): Promise<void> {
    // The error is created now, so that its stack shows the test that is waiting.
    const origin = new Error();
    let timedOut = false;
    const polling = (async () => {
      while (!(await isOver()) && !timedOut) await setTimeout(POLL_MS);
    })();
    if (await endsWithin(timeoutMs, polling)) return polling;
    timedOut = true;
    const lines = this.pending.describe();
    const pending = lines.length > 0 ? ['Pending:', ...lines].join('\n  ') : 'No message is pending.';
    const error = new Error(`${problem} after ${timeoutMs} ms. ${pending}`);
    error.stack = origin.stack?.replace(/^.*/, () => `Error: ${error.message}`);
    throw error;
  }

  private destinations(): string[] {
    return this.emulator.entities().flatMap(({ kind, path }) => (kind === 'subscription' ? [] : [path]));
  }

  /** A misspelt name must fail, or "nothing was sent" would always hold. */
  private destination(name: string): string {
    const known = this.destinations();
    const path = known.find((each) => each.toLowerCase() === name.toLowerCase());
    if (path !== undefined) return path;
    throw new ConfigurationError(
      `There is no queue or topic "${name}". There are: ${known.join(', ')}. Declare others in the options "queues" and "topics".`,
    );
  }

  private endpoints(name?: string): EndpointConfig[] {
    const all = this.built.servers.flatMap(({ endpointConfigs }) => endpointConfigs);
    const chosen = all.filter((config) => name === undefined || config.name === name);
    if (name === undefined || chosen.length > 0) return chosen;
    throw unknownEndpoint(
      name,
      all.map((config) => config.name),
    );
  }
}
