import { metrics } from '@opentelemetry/api';
import { SCOPE } from './conventions.js';
import { observeGauges } from './instruments.js';

type ReadStats = () => Promise<{ backlog: number; oldestAgeMs: number; parked: number }>;

/** Reads the outbox's figures whenever OpenTelemetry collects metrics. Returns the function that stops that. */
export function observeOutbox(readStats: ReadStats): () => void {
  return observeGauges(
    metrics.getMeter(SCOPE),
    {
      'outbox.backlog': ['Messages that wait in the outbox.', '{message}'],
      'outbox.oldest_age': ['How long the oldest message has waited in the outbox.', 's'],
      'outbox.parked': ['Messages that the relay has set aside.', '{message}'],
    },
    async (report) => {
      const { backlog, oldestAgeMs, parked } = await readStats();
      report('outbox.backlog', backlog);
      report('outbox.oldest_age', oldestAgeMs / 1000);
      report('outbox.parked', parked);
    },
  );
}
