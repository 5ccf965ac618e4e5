/** The AMQP conditions that Service Bus answers with, and the status code that goes with each. */
const STATUS_CODES = {
  'amqp:decode-error': 400,
  'amqp:internal-error': 500,
  'amqp:invalid-field': 400,
  'amqp:not-allowed': 400,
  'amqp:not-found': 404,
  'amqp:not-implemented': 501,
  'amqp:resource-limit-exceeded': 403,
  'amqp:unauthorized-access': 401,
  'amqp:connection:forced': 500,
  'amqp:connection:framing-error': 400,
  'amqp:session:handle-in-use': 400,
  'amqp:session:unattached-handle': 400,
  'amqp:link:detach-forced': 500,
  'amqp:link:message-size-exceeded': 403,
  'amqp:transaction:rollback': 400,
  'amqp:transaction:timeout': 400,
  'amqp:transaction:unknown-id': 400,
  'com.microsoft:argument-error': 400,
  'com.microsoft:argument-out-of-range': 400,
  'com.microsoft:entity-already-exists': 409,
  'com.microsoft:entity-disabled': 400,
  'com.microsoft:message-lock-lost': 410,
  'com.microsoft:message-not-found': 404,
  'com.microsoft:server-busy': 503,
  'com.microsoft:session-cannot-be-locked': 410,
  'com.microsoft:session-lock-lost': 410,
  'com.microsoft:timeout': 408,
} as const;

export type Condition = keyof typeof STATUS_CODES;

/** A refusal by the broker, as the client gets to see it. */
export class BrokerError extends Error {
  override readonly name = 'BrokerError';

  constructor(
    readonly condition: Condition,
    message: string,
  ) {
    super(message);
  }

  get statusCode(): number {
    return STATUS_CODES[this.condition];
  }

  static from(error: unknown, condition: Condition = 'amqp:internal-error'): BrokerError {
    if (error instanceof BrokerError) return error;
    return new BrokerError(condition, error instanceof Error ? error.message : String(error));
  }
}

export const notAllowed = (message: string): BrokerError => new BrokerError('amqp:not-allowed', message);

export const invalidArgument = (message: string): BrokerError =>
  new BrokerError('com.microsoft:argument-error', message);

export const quotaExceeded = (message: string): BrokerError =>
  new BrokerError('amqp:resource-limit-exceeded', message);

export const unauthorized = (message: string): BrokerError =>
  new BrokerError('amqp:unauthorized-access', message);

/** The SDKs recognise a missing entity by this very wording, not by the condition. */
export const entityNotFound = (path: string): BrokerError =>
  new BrokerError('amqp:not-found', `The messaging entity '${path}' could not be found.`);

export const alreadyExists = (path: string): BrokerError =>
  new BrokerError('com.microsoft:entity-already-exists', `The messaging entity '${path}' already exists.`);

export const tooLarge = (size: number, limit: number): BrokerError =>
  new BrokerError(
    'amqp:link:message-size-exceeded',
    `The received message (size: ${size} bytes) exceeds the limit (${limit} bytes) currently allowed on the link.`,
  );

export const messageLockLost = (): BrokerError =>
  new BrokerError(
    'com.microsoft:message-lock-lost',
    'The lock supplied is invalid. Either the lock expired, or the message has already been removed from the queue.',
  );

export const sessionLockLost = (sessionId: string): BrokerError =>
  new BrokerError(
    'com.microsoft:session-lock-lost',
    `The session lock has expired on the session '${sessionId}'. Accept a new session.`,
  );

export const serverBusy = (): BrokerError =>
  new BrokerError(
    'com.microsoft:server-busy',
    'The request was terminated because the namespace is being throttled. Error code : 50009. Please wait 2 seconds and try again.',
  );
