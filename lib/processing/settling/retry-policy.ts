import { describeError } from '../../common/error-text.js';
import { ClosedError } from '../../common/errors.js';
import { backoff } from '../../common/timers.js';
import { COMPLETE, RELEASE, type Settlement } from '../../connection/settlement.js';
import type { Delivery } from '../delivery.js';
import type { HandlerResult, RequestEnding } from '../handler-result.js';
import type { ProcessingSettings } from '../options.js';
import { abandonAfter } from './failure-record.js';

export type Outcome =
  | 'completed'
  /** Removed without success: a request that got an error or came too late, an unhandled event, or a failure with receiveAndDelete. */
  | 'dropped'
  | 'retried'
  | 'dead-lettered'
  /** Failed for good, and stops its session until that is resumed. */
  | 'parked'
  | 'deferred';

/** What becomes of a message after an attempt. */
export interface SettlementDecision {
  outcome: Outcome;
  settlement: Settlement;
  /** How long the message waits before its retry. */
  delayMs: number;
  /** The retry waits in the retry queue, not under our lock. */
  viaRetryQueue?: boolean;
  /** This marks an ordinary failure of an event, which the breaker may put down to an outage. */
  mayBeOutage?: boolean;
  /** The breaker has put the failure down to an outage. */
  isHeld?: boolean;
  failure?: { error: unknown; ending?: RequestEnding };
}

const COMPLETED: SettlementDecision = { outcome: 'completed', settlement: COMPLETE, delayMs: 0 };
const RELEASED: SettlementDecision = { outcome: 'retried', settlement: RELEASE, delayMs: 0 };

const OUTCOME_OF: Record<Settlement['kind'], Outcome> = {
  complete: 'completed',
  abandon: 'retried',
  release: 'retried',
  defer: 'deferred',
  'dead-letter': 'dead-lettered',
};

function outcomeOf({ origin }: Delivery, { kind }: Settlement): Outcome {
  return kind === 'dead-letter' && origin.parks ? 'parked' : OUTCOME_OF[kind];
}

export function decideSettlement(
  delivery: Delivery,
  result: HandlerResult,
  settings: ProcessingSettings,
): SettlementDecision {
  const failure = 'error' in result ? result : undefined;
  const { settlement } = delivery;
  if (settlement) return { outcome: outcomeOf(delivery, settlement), settlement, delayMs: 0, failure };
  if (result.kind === 'succeeded') return COMPLETED;
  if (result.kind === 'postponed') return { ...RELEASED, delayMs: result.delayMs ?? 0 };
  if (
    result.kind === 'unhandled' ||
    result.kind === 'discarded' ||
    settings.receiveMode === 'receiveAndDelete'
  ) {
    return { ...COMPLETED, outcome: 'dropped', failure };
  }

  const { retry, subQueue } = settings;
  const retried = (delayMs: number): SettlementDecision => ({
    outcome: 'retried',
    settlement: abandonAfter(delivery.message, result.error),
    delayMs,
    failure,
  });
  // The failure may be no more than the handler's answer to its aborted signal. A shutdown is no fault of the message.
  if (delivery.interruption)
    return delivery.interruption instanceof ClosedError ? { ...RELEASED, failure } : retried(0);

  const isRetryable = result.kind === 'failed' && !isFinal(result, settings);
  const mayBeOutage =
    isRetryable &&
    result.delayMs === undefined &&
    !result.request &&
    !result.isBesideSuccess &&
    !delivery.isReprocessed;
  if (isRetryable && (result.request?.hasDeadline || delivery.attempt < retry.maxAttempts)) {
    const delayMs = result.delayMs ?? backoff(delivery.attempt, retry.delayMs, retry.maxDelayMs);
    return { ...retried(delayMs), viaRetryQueue: retry.queue !== undefined && !result.request, mayBeOutage };
  }
  // A dead letter cannot be dead-lettered again.
  if (subQueue) return retried(retry.maxDelayMs);
  const deadLetter = deadLetterFor(result);
  return {
    outcome: outcomeOf(delivery, deadLetter),
    settlement: deadLetter,
    delayMs: 0,
    failure,
    mayBeOutage,
  };
}

function isFinal(result: HandlerResult & { kind: 'failed' }, { retry }: ProcessingSettings): boolean {
  if (result.request?.hasDeadline || result.delayMs !== undefined) return false;
  try {
    return retry.shouldRetry?.(result.error) === false;
  } catch {
    // If `shouldRetry` itself throws, retrying is the safer choice.
    return false;
  }
}

function deadLetterFor(result: HandlerResult & { kind: 'failed' | 'rejected' }): Settlement {
  const { name, message, stack } = describeError(result.error);
  const given = result.kind === 'rejected' ? result : undefined;
  const description = stack?.includes(message) ? stack : [message, stack].filter(Boolean).join('\n');
  return {
    kind: 'dead-letter',
    reason: given?.reason ?? name,
    description: given?.description ?? description,
  };
}
