import type { Source } from '../connection/source.js';
import type { Workbench } from './consumer.js';

/** The result of running handlers on request, for dead letters or deferred messages. */
export interface RunReport {
  succeeded: number;
  /** Ran without success. A dead letter stays where it is. */
  failed: number;
  /** Did not run: gone, locked by someone else, or behind a failed message of its session. */
  skipped: number;
}

/** What an errand needs of its endpoint. */
export interface Errand {
  bench: Workbench;
  /** The endpoint's own entity, under lock. */
  entity: Source;
  stopped: AbortSignal;
  report: RunReport;
}
