import type { OutageListener } from '../connection/outage.js';
import type { Delivery } from './delivery.js';
import type { Failure } from './handler-result.js';
import type { BreakerChange } from './settling/breaker.js';
import type { SettlementDecision } from './settling/retry-policy.js';

/** Hears what happens at an endpoint, for logs and metrics. It must not throw. */
export interface EndpointObserver extends OutageListener {
  /** An attempt has ended, and the decision is about to be carried out. */
  onOutcome(delivery: Delivery, decision: SettlementDecision): void;
  /** The broker did not confirm a settlement, so the message will probably come again. */
  onUnsettled(delivery: Delivery, error: Error): void;
  /** `what` continues the sentence "The message ...". */
  onTrouble(delivery: Delivery, what: string, error?: unknown): void;
  /** The handlers have failed in a replay or a resume, and the message stays as it is. `what` is as for `onTrouble`. */
  onFailureWithoutOutcome(delivery: Delivery, what: string, failure: Failure): void;
  onBreaker(change: BreakerChange): void;
}
