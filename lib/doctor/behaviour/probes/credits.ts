import { BUSY_PAUSE_MS } from '../../../connection/retry.js';
import { isBusy } from '../../../connection/translate-error.js';
import type { ReceivedMessage } from '../../../message/message.js';
import { differs, EarlyVerdict, inconclusive, ok, skipped, type Verdict } from '../../result.js';
import { numbers, type Probe, type ProbeContext } from '../context.js';
import type { ProbeQueue } from '../queue.js';

const CREDITS_PER_SECOND = 1_000;
/** A burst may fall into two of the broker's seconds, so it must be more than the credits of both. */
const BURST = 2_100;
const RENEWALS_AT_ONCE = 100;
/** If fewer were served before the throttling began, something else had used up the credits. */
const LEAST_SERVED = 100;

const renewals: Probe = {
  id: 'credits.renewals',
  expected: 'Lock renewals use no throttling credits, so more than 1,000 are served in one second.',
  guarantee: 7,
  runsAlone: true,
  async run(context) {
    const queue = await queueWithCredits(context);
    await queue.send(numbers(RENEWALS_AT_ONCE));
    const receiver = await queue.receiver();
    const messages = await receiver.take(RENEWALS_AT_ONCE);
    await queue.source.renewLock(messages[0]);
    const burst = await Burst.afterPause(context);
    const renewRepeatedly = async (message: ReceivedMessage): Promise<void> => {
      for (let count = 0; count < BURST / RENEWALS_AT_ONCE && !burst.wasThrottled; count++) {
        await burst.record(queue.source.renewLock(message));
      }
    };
    await Promise.all(messages.map(renewRepeatedly));
    const verdict = await burst.verdict('renewals');
    await receiver.complete(...messages);
    return verdict;
  },
};

const settlements: Probe = {
  id: 'credits.settlements',
  expected: 'Settlements use no throttling credits, so more than 1,000 are served in one second.',
  guarantee: 7,
  runsAlone: true,
  async run(context) {
    const queue = await queueWithCredits(context);
    // One link cannot hold so many unsettled messages.
    const receivers = [await queue.receiver(), await queue.receiver()];
    const completions: (() => Promise<void>)[] = [];
    await context.inBatches(BURST, async (batch) => {
      await queue.send(batch);
      const [receiver] = receivers.reverse();
      for (const message of await receiver.take(batch.length))
        completions.push(() => receiver.complete(message));
    });
    const burst = await Burst.afterPause(context);
    await Promise.all(completions.map((complete) => burst.record(complete())));
    return burst.verdict('settlements');
  },
};

function queueWithCredits(context: ProbeContext): Promise<ProbeQueue> {
  if (context.entities.tier === 'Premium')
    throw new EarlyVerdict(skipped('The Premium tier has no credits.'));
  return context.queue('bulk');
}

/** More operations in one second than the namespace has credits for. Here, throttling is the answer that we look for. */
class Burst {
  wasThrottled = false;
  private readonly servedAt: number[] = [];

  private constructor(private readonly context: ProbeContext) {}

  /** Waits until the credits that the preparations used have come back. */
  static async afterPause(context: ProbeContext): Promise<Burst> {
    await context.wait(1_000);
    return new Burst(context);
  }

  async record(operation: Promise<unknown>): Promise<void> {
    try {
      await operation;
      this.servedAt.push(performance.now());
    } catch (error) {
      if (!isBusy(error)) throw error;
      this.wasThrottled = true;
    }
  }

  async verdict(what: string): Promise<Verdict> {
    const { servedAt } = this;
    if (this.wasThrottled) {
      // The next probe and the clean-up need the namespace to serve again.
      await this.context.wait(BUSY_PAUSE_MS);
      return servedAt.length < LEAST_SERVED
        ? inconclusive('The namespace was throttled from the start.')
        : differs(
            `The namespace was throttled after ${servedAt.length} ${what}, so they seem to use credits.`,
          );
    }
    const peak = surePeakOf(servedAt);
    return peak > CREDITS_PER_SECOND
      ? ok(`At least ${peak} ${what} were served within one of the broker's seconds, and none was throttled.`)
      : skipped(
          `This machine and its network reached only ${peak} ${what} a second, which is too few to tell.`,
        );
  }
}

/** How many of these times fall into the broker's busiest second, wherever its seconds begin. */
export function surePeakOf(times: number[]): number {
  const peaks = numbers(1_000).map((offsetMs) => {
    const counts = new Map<number, number>();
    for (const time of times) {
      const second = Math.floor((time + offsetMs) / 1_000);
      counts.set(second, (counts.get(second) ?? 0) + 1);
    }
    return Math.max(...counts.values());
  });
  return Math.min(...peaks);
}

export const CREDIT_PROBES = [renewals, settlements];
