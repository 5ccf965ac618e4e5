const BRAND = Symbol.for('nestjs-servicebus.error');

/** The base of every error this package throws. */
export class TransportError extends Error {
  override name = 'TransportError';

  get [BRAND](): true {
    return true;
  }

  // An app that both imports and requires the package has two copies of each class.
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (Function.prototype[Symbol.hasInstance].call(this, value)) return true;
    if (typeof value !== 'object' || value === null || !(BRAND in value)) return false;
    return this === TransportError || (value as TransportError).name === this.name;
  }
}

/** The message holds something that Service Bus cannot carry. Nothing was sent. */
export class InvalidMessageError extends TransportError {
  override name = 'InvalidMessageError';
}

/** A received body is not what its content type says. */
export class UndecodableBodyError extends TransportError {
  override name = 'UndecodableBodyError';
}
