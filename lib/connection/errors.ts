import { TransportError } from '../message/errors.js';

/** An option is unknown or wrong, or does not fit the entity. */
export class ConfigurationError extends TransportError {
  override name = 'ConfigurationError';
}

export class EntityNotFoundError extends TransportError {
  override name = 'EntityNotFoundError';

  constructor(
    readonly entityPath: string,
    options?: ErrorOptions,
  ) {
    super(
      `${JSON.stringify(entityPath)} does not exist. Check the name, create the entity, or start the app with provision: 'create'.`,
      options,
    );
  }
}

/** The key or token was refused, or lacks a right. */
export class UnauthorizedError extends TransportError {
  override name = 'UnauthorizedError';
}

export class MessageTooLargeError extends TransportError {
  override name = 'MessageTooLargeError';

  constructor(
    readonly entityPath: string,
    /** In bytes: exact for the body, estimated for the header. */
    readonly size: number,
    readonly limit: number,
    options?: ErrorOptions,
  ) {
    super(
      `A message of about ${size} bytes is too large for ${JSON.stringify(entityPath)}, whose limit is ${limit} bytes.`,
      options,
    );
  }
}

/** The broker is unreachable, silent or busy. Trying later may work; a send may have arrived even so. */
export class BrokerUnavailableError extends TransportError {
  override name = 'BrokerUnavailableError';
}

/** The broker refused for a reason that trying again will not change, such as a full entity. */
export class BrokerRefusedError extends TransportError {
  override name = 'BrokerRefusedError';

  constructor(
    message: string,
    /** `entity`: full or disabled, whatever is sent. `request`: this operation or message. */
    readonly scope: 'entity' | 'request',
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** The lock on a message or session is gone, and another receiver may have it. */
export class LockLostError extends TransportError {
  override name = 'LockLostError';
}

export class SessionLockedError extends TransportError {
  override name = 'SessionLockedError';
}

/** The sender, client or connection was closed. */
export class ClosedError extends TransportError {
  override name = 'ClosedError';
}
