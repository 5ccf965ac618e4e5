import { redact } from '../common/error-text.js';
import { EntityNotFoundError } from '../common/errors.js';
import type { Connection } from '../connection/connection.js';

/** How far an operation has come. */
export interface Progress {
  step: 'listed' | 'read' | 'swept' | 'resubmitted' | 'copied' | 'purged' | 'tried' | 'removed' | 'sent';
  done: number;
  total?: number;
}

/** What every operation works with. An operation returns data and prints nothing. */
export interface OperationContext {
  readonly connection: Connection;
  /** When this aborts, the operation finishes the messages that it has begun, and releases the rest. */
  readonly signal: AbortSignal;
  onProgress?(progress: Progress): void;
  /** Resolves when so many more messages may be peeked. Without it, peeks follow each other at once. */
  pace?(messages: number, signal: AbortSignal): Promise<void>;
}

/** The result of an operation that changes things. It tells what was done even if the operation then failed. */
export interface Outcome {
  /** How many messages were sent or removed. */
  done: number;
  /** The error that ended the operation early. */
  error?: Error;
}

/** The text of an error for an operator, without secrets. */
export function explainError(error: Error): string {
  // The library's own message suggests an option of the Nest module, which is of no use here.
  if (!(error instanceof EntityNotFoundError)) return redact(error.message);
  return `${JSON.stringify(error.entityPath.replace(/\/\$.*/, ''))} does not exist.`;
}
