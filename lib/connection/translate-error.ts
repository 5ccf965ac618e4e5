import { redact } from '../common/error-text.js';
import {
  BrokerRefusedError,
  BrokerUnavailableError,
  EntityNotFoundError,
  LockLostError,
  SessionLockedError,
  TransportError,
  UnauthorizedError,
} from '../common/errors.js';

export type Right = 'Send' | 'Listen' | 'Manage';

const ROLES: Record<Right, string> = { Send: 'Sender', Listen: 'Receiver', Manage: 'Owner' };

/** An SDK error has a `code`; one read off a link has the AMQP `condition`. */
interface Failure {
  name?: string;
  code?: string;
  condition?: string;
  message?: string;
  description?: string;
  errors?: unknown[];
}

const NOT_FOUND = /^MessagingEntityNotFound|^amqp:not-found/;
// A refused token has the code UnauthorizedError until the SDK renames it, which it does only for its own calls.
const UNAUTHORIZED = /^Unauthorized(Access|Error)|unauthorized-access|auth-failed/;
const LOCK_LOST = /LockLost|lock-lost/;
const SESSION_LOCKED = /SessionCannotBeLocked|session-cannot-be-locked/;
const ENTITY_REFUSES = /QuotaExceeded|MessagingEntityDisabled|entity-disabled/;
const REQUEST_REFUSED =
  /MessageSizeExceeded|MessageNotFound|size-exceeded|not-allowed|argument-|not-implemented/;
// The SDK files these under GeneralError, and names them only at the start of the message.
const GENERAL_REFUSAL = /^(InvalidOperation|Argument\w*|NotImplemented|InvalidField|Decode)Error:/;

// Azure's AMQP library also answers "not allowed" when one of its own objects is in the wrong state for a moment.
const NOT_ALLOWED = /^amqp:not-allowed|^InvalidOperationError:/;
const LASTING_CAUSE = /session|partition|batch|transaction|forward|support|tier|topic|dead-letter/i;
const NAMES_AND_TRACKING = /'[^']*'|"[^"]*"|\b(TrackingId|Reference):.*/gs;

const SDK_CODES: Record<string, string | undefined> = {
  'com.microsoft:server-busy': 'ServiceBusy',
  'com.microsoft:timeout': 'ServiceTimeout',
  'com.microsoft:session-cannot-be-locked': 'SessionCannotBeLocked',
  'com.microsoft:entity-disabled': 'MessagingEntityDisabled',
};

/** After several attempts the SDK throws an AggregateError with no code and no message. */
function failureIn(cause: unknown): Failure {
  const outer = (cause ?? {}) as Failure;
  return (outer.errors?.at(-1) ?? outer) as Failure;
}

function kindOf({ condition, code, name }: Failure): string {
  return String(condition ?? code ?? name);
}

/** Turns what the SDK threw into the class that says what to do about it. */
export function translateError(cause: unknown, entityPath: string, right: Right): Error {
  if (cause instanceof TransportError) return cause;

  const failure = failureIn(cause);
  const kind = kindOf(failure);
  const detail = redact(failure.description || failure.message || kind);
  const entity = JSON.stringify(entityPath);

  if (NOT_FOUND.test(kind)) return new EntityNotFoundError(entityPath, { cause });
  if (UNAUTHORIZED.test(kind)) {
    const remedy = `Check the key, and that it has the ${right} right (role: Azure Service Bus Data ${ROLES[right]}).`;
    return new UnauthorizedError(`Access to ${entity} was refused. ${remedy} ${detail}`, { cause });
  }
  const message = `${entity}: ${detail}`;
  if (LOCK_LOST.test(kind)) return new LockLostError(message, { cause });
  if (SESSION_LOCKED.test(kind)) return new SessionLockedError(message, { cause });
  if (ENTITY_REFUSES.test(kind)) return new BrokerRefusedError(message, 'entity', { cause });
  if (REQUEST_REFUSED.test(kind) || GENERAL_REFUSAL.test(detail) || kind === 'TypeError') {
    return new BrokerRefusedError(message, 'request', { cause });
  }
  return new BrokerUnavailableError(message, { cause });
}

/** The `code` of the SDK error behind one of ours, or the code that the SDK would give the broker's. */
export function sdkCodeOf(error: unknown): string | undefined {
  const { code, condition = '' } = failureIn((error as Error).cause);
  return code ?? SDK_CODES[condition];
}

/** The broker answers with an error when no deferred message has the sequence number. */
export function noneIfNotFound(error: unknown): undefined {
  if (sdkCodeOf(error) !== 'MessageNotFound') throw error;
  return undefined;
}

/** Whether one of our errors says that the namespace is throttled. The operation then had no effect. */
export function isBusy(error: unknown): boolean {
  return sdkCodeOf(error) === 'ServiceBusy';
}

/** Whether one of our errors says that an operator has disabled the entity. */
export function isDisabled(error: unknown): boolean {
  return sdkCodeOf(error) === 'MessagingEntityDisabled';
}

/** Unlike its neighbours, this takes an error of the SDK or the broker, before it is translated. */
export function isUnauthorized(cause: unknown): boolean {
  return UNAUTHORIZED.test(kindOf(failureIn(cause)));
}

/** If the broker answered "not allowed", this returns its words, without the names that they quote. */
function whyNotAllowed(error: unknown): string | undefined {
  if (!(error instanceof BrokerRefusedError)) return undefined;
  const { condition, description, message = '' } = failureIn(error.cause);
  return NOT_ALLOWED.test(condition ?? message)
    ? (description ?? message).replace(NAMES_AND_TRACKING, '')
    : undefined;
}

/** Whether the broker answered "not allowed" without a cause that is known to last. */
export function mayPass(error: unknown): boolean {
  const why = whyNotAllowed(error);
  return why !== undefined && !LASTING_CAUSE.test(why);
}

/** Whether the broker refused a receiver because the entity has sessions, or because it has none. */
export function isAboutSessions(error: unknown): boolean {
  return /session/i.test(whyNotAllowed(error) ?? '');
}

export function isTransient(error: unknown): boolean {
  return error instanceof BrokerUnavailableError;
}

/** Whether the broker refused a transfer, or ended the link, over a size. */
export function isAboutSize(error: unknown): boolean {
  const { code, condition } = failureIn((error as Error).cause);
  return code === 'MessageSizeExceeded' || condition === 'amqp:link:message-size-exceeded';
}
