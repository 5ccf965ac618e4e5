import type { ServiceBusReceiver } from '@azure/service-bus';
import type { PropertyValue, ReceivedMessage } from '../message/message.js';

const MAX_CAUSE_LENGTH = 4_096;

type Properties = Record<string, PropertyValue>;

export type Settlement =
  | { kind: 'complete' }
  | { kind: 'abandon'; properties?: Properties }
  | { kind: 'defer'; properties?: Properties }
  | { kind: 'dead-letter'; reason: string; description: string; properties?: Properties }
  /** Hands back a message that was never run; like abandon, but it costs no delivery. */
  | { kind: 'release' };

export const COMPLETE: Settlement = { kind: 'complete' };
export const RELEASE: Settlement = { kind: 'release' };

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
