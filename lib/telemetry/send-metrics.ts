import type { Attributes } from '@opentelemetry/api';
import type { OutgoingMiddleware } from '../sending/middleware.js';
import { Attribute, destinationAttributes, errorTypeOf } from './conventions.js';
import { durationHistogram, registeredMeter } from './instruments.js';

/** Counts and times each attempt to hand messages to the broker. */
export function sendMetrics(host: string): OutgoingMiddleware {
  return {
    observeTransfers(entityPath) {
      const meter = registeredMeter();
      if (!meter) return undefined;
      const sent = meter.createCounter('messaging.client.sent.messages', {
        description: 'Messages that were handed to the broker, whether or not it took them.',
        unit: '{message}',
      });
      const duration = durationHistogram(
        meter,
        'messaging.client.operation.duration',
        'How long the broker took to answer a send.',
      );
      const attributes = { ...destinationAttributes(host, entityPath), [Attribute.operationType]: 'send' };

      return (operation, messageCount, answer) => {
        const startedAt = performance.now();
        const record = (failure?: Attributes): void => {
          const labels = { ...attributes, [Attribute.operationName]: operation, ...failure };
          sent.add(messageCount, labels);
          duration.record((performance.now() - startedAt) / 1000, labels);
        };
        answer.then(
          () => record(),
          (error) => record({ [Attribute.errorType]: errorTypeOf(error) }),
        );
      };
    },
  };
}
