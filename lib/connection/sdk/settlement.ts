import type { ServiceBusReceiver } from '@azure/service-bus';
import { detached } from '../../common/detached.js';
import type { ReceivedMessage } from '../../message/message.js';
import type { Settlement } from '../settlement.js';

const MAX_CAUSE_LENGTH = 4_096;

/** Settles with the SDK's public methods. They have no release, so a release becomes an abandon. */
export function settleThrough(
  receiver: ServiceBusReceiver,
  message: ReceivedMessage,
  settlement: Settlement,
): Promise<void> {
  switch (settlement.kind) {
    case 'complete':
      return receiver.completeMessage(message);
    case 'release':
      return receiver.abandonMessage(message);
    case 'abandon':
      return receiver.abandonMessage(message, settlement.properties);
    case 'defer':
      return receiver.deferMessage(message, settlement.properties);
    case 'dead-letter':
      return receiver.deadLetterMessage(message, {
        ...settlement.properties,
        deadLetterReason: settlement.reason.slice(0, MAX_CAUSE_LENGTH),
        deadLetterErrorDescription: settlement.description.slice(0, MAX_CAUSE_LENGTH),
      });
  }
}

interface QueuedSettlement {
  kind: Settlement['kind'];
  /** It is absent for a message that did not arrive on the link. */
  deliveryId: number | undefined;
  issue: () => void;
}

/**
 * rhea merges the settlements of neighbouring deliveries in one tick into a range, and gives the second the outcome
 * of the first: complete(a) and abandon(b) complete both, and b is lost. So each turn of the event loop issues either
 * settlements that are all alike, or ones of which no two are neighbours.
 */
export class SettlementQueue {
  private readonly waiting: QueuedSettlement[] = [];
  private readonly followers: (() => void)[] = [];

  add(settlement: QueuedSettlement): void {
    if (this.waiting.push(settlement) === 1) detached(() => setImmediate(() => this.issueBatch()));
  }

  /** Runs the action after the next batch of settlements, or at once if none is waiting. */
  afterNextBatch(action: () => void): void {
    if (this.waiting.length === 0) action();
    else this.followers.push(action);
  }

  private issueBatch(): void {
    const { kind } = this.waiting[0];
    const takenIds = new Set<number>();
    const joinsBatch = (next: QueuedSettlement): boolean => {
      if (next.kind !== kind) return false;
      // The other kinds carry a reason or properties of their own, so no two of them are alike.
      if (kind === 'complete' || kind === 'release' || next.deliveryId === undefined) return true;
      if (takenIds.has(next.deliveryId - 1) || takenIds.has(next.deliveryId + 1)) return false;
      takenIds.add(next.deliveryId);
      return true;
    };
    const batch: QueuedSettlement[] = [];
    for (const next of this.waiting.splice(0)) (joinsBatch(next) ? batch : this.waiting).push(next);
    if (this.waiting.length > 0) setImmediate(() => this.issueBatch());
    for (const { issue } of batch) issue();
    for (const action of this.followers.splice(0)) action();
  }
}
