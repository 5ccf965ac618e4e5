import { TransportError } from '../common/errors.js';

/** There is no transaction where one is needed, or it can no longer commit. */
export class TransactionError extends TransportError {
  override name = 'TransactionError';
}

/** The connection was read-only, as on a demoted primary. The store has closed it without changing anything. */
export class ReadOnlyError extends TransactionError {}
