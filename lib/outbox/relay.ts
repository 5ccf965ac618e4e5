import { AsyncResource } from 'node:async_hooks';
import { ClosedError } from '../connection/errors.js';
import { printable } from '../connection/log.js';
import type { Log } from '../connection/log.js';
import { Outage } from '../connection/outage.js';
import { endsWithin, sleep } from '../connection/timing.js';
import { Slots } from '../processing/slots.js';
import type { Sender } from '../sending/sender.js';
import type { Destinations } from './destinations.js';
import type { RelayOptions } from './options.js';
import { errorText, sendBatch } from './send-batch.js';
import type { BatchOutcome } from './send-batch.js';
import type { OutboxStore, TurnEnd } from './store.js';

const MAX_BATCH_BYTES = 16 * 1024 * 1024;
const MAX_CONNECTIONS = 4;
const FIRST_LOOK_MS = 5;
const BUSY_PAUSE_MS = 20;
const LAST_FLUSH_MS = 5_000;

/** Moves committed rows to the broker. Destinations go side by side, so that one in trouble holds up no other. */
export class Relay {
  // Whoever calls `flush()` may be inside an ambient transaction.
  private readonly cleanScope = new AsyncResource('OutboxRelay');
  private readonly stopping = new AbortController();
  private readonly cutOff = new AbortController();
  private readonly workers = new Map<string, Promise<void>>();
  /** Destinations that were seen to have rows while their worker ran. */
  private readonly called = new Set<string>();
  private readonly strangers = new Set<string>();
  private readonly outages = new Map<string, Outage>();
  private connections?: Slots;
  private polling?: Promise<void>;
  private pauseMs = FIRST_LOOK_MS;
  private hasWritten = false;
  private shortenPause?: () => void;

  constructor(
    private readonly store: OutboxStore,
    private readonly destinations: Destinations,
    private readonly settings: Required<RelayOptions>,
    private readonly log: Log,
  ) {}

  start(): void {
    this.polling ??= this.cleanScope.runInAsyncScope(() => this.poll());
  }

  /** This process has written rows. Their commit cannot be seen from here, so the relay looks soon, then less often. */
  expectRows(): void {
    this.hasWritten = true;
    this.pauseMs = FIRST_LOOK_MS;
    this.shortenPause?.();
  }

  flush(): Promise<void> {
    return this.cleanScope.runInAsyncScope(async () => {
      const results = await Promise.allSettled(
        (await this.due()).map(async ([destination, sender]) => {
          for (let end; end !== 'drained';) {
            end = await this.takeTurn(destination, sender);
            if (end === 'busy') await sleep(BUSY_PAUSE_MS);
          }
        }),
      );
      const failure = results.find((result) => result.status === 'rejected');
      if (failure) throw failure.reason;
    });
  }

  /** Sends what the last handlers wrote, if that is quick. The rest waits for another relay. */
  async stop(): Promise<void> {
    if (!this.polling) return;
    this.stopping.abort();
    this.shortenPause?.();
    const isSound = ![...this.outages.values()].some(({ isOn }) => isOn);
    const last = this.polling
      .then(() => Promise.all(this.workers.values()))
      .then(() => (isSound && this.hasWritten ? this.flush() : undefined));
    if (isSound) await endsWithin(LAST_FLUSH_MS, last);
    this.cutOff.abort(new ClosedError('The outbox relay has stopped.'));
    await endsWithin(LAST_FLUSH_MS, last);
  }

  private async poll(): Promise<void> {
    const { signal } = this.stopping;
    const outage = this.outageOf('its database');
    while (!signal.aborted) {
      try {
        for (const [destination, sender] of await this.due()) {
          this.called.add(destination);
          if (!this.workers.has(destination)) this.workers.set(destination, this.work(destination, sender));
        }
        outage.succeeded();
        if (!signal.aborted) await this.pause();
      } catch (error) {
        await sleep(outage.failed(error as Error), signal);
      }
    }
  }

  private async pause(): Promise<void> {
    const ms = Math.min(this.pauseMs, this.settings.pollIntervalMs);
    this.pauseMs = 2 * ms;
    await new Promise<void>((resolve) => {
      let timer = setTimeout(resolve, ms);
      // Once at most, or a stream of writes would put the next look off for ever.
      this.shortenPause = () => {
        this.shortenPause = undefined;
        if (ms <= FIRST_LOOK_MS) return;
        clearTimeout(timer);
        timer = setTimeout(resolve, FIRST_LOOK_MS);
      };
    });
    this.shortenPause = undefined;
  }

  private async due(): Promise<[string, Sender][]> {
    return (await this.store.destinations()).flatMap((destination) => {
      const sender = this.destinations.senderFor(destination);
      if (sender) return [[destination, sender]];
      if (!this.strangers.has(destination)) {
        this.log.warn(
          `Messages wait for ${printable(destination)} (sender@entity), and this app has no such sender. They stay until one that has it relays them.`,
        );
      }
      this.strangers.add(destination);
      return [];
    });
  }

  private async work(destination: string, sender: Sender): Promise<void> {
    const { signal } = this.stopping;
    const outage = this.outageOf(printable(destination));
    do {
      this.called.delete(destination);
      try {
        const end = await this.takeTurn(destination, sender);
        outage.succeeded();
        if (end === 'more') this.called.add(destination);
      } catch (error) {
        if (!signal.aborted) await sleep(outage.failed(error as Error), signal);
        // Even if another relay has sent the rows since, so that the end of the outage is seen.
        this.called.add(destination);
      }
    } while (this.called.has(destination) && !signal.aborted);
    this.workers.delete(destination);
  }

  private async takeTurn(destination: string, sender: Sender): Promise<TurnEnd> {
    const { signal } = this.cutOff;
    // First, so that no database connection waits for a broker that is down, and no row is blamed for a refused link.
    await sender.open({ abortSignal: signal });

    const { poolSize = Infinity } = this.store;
    this.connections ??= new Slots(Math.min(MAX_CONNECTIONS, Math.ceil(poolSize / 2)));
    await this.connections.take();
    try {
      let outcome: BatchOutcome | undefined;
      const end = await this.store.takeTurn(
        destination,
        { rows: this.settings.batchSize, bytes: MAX_BATCH_BYTES },
        async (rows) => (outcome = await sendBatch(sender, rows, signal)),
      );
      for (const { id, error } of outcome?.parked ?? []) {
        this.log.error(`Parked the outbox message ${id} for ${printable(destination)}. ${error}`);
      }
      if (outcome?.outage) throw outcome.outage;
      return end;
    } finally {
      this.connections.give();
    }
  }

  private outageOf(subject: string): Outage {
    const outage =
      this.outages.get(subject) ??
      new Outage({
        onOutage: (reason) =>
          this.log.warn(`The outbox relay is waiting for ${subject}. ${errorText(reason)}`),
        onRecovery: () => this.log.log(`The outbox relay is no longer waiting for ${subject}.`),
      });
    this.outages.set(subject, outage);
    return outage;
  }
}
