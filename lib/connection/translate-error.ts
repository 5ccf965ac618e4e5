import { TransportError } from '../message/errors.js';
import {
  BrokerRefusedError,
  BrokerUnavailableError,
  EntityNotFoundError,
  LockLostError,
  SessionLockedError,
  UnauthorizedError,
} from './errors.js';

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
const UNAUTHORIZED = /^UnauthorizedAccess|unauthorized-access|auth-failed/;
const LOCK_LOST = /LockLost|lock-lost/;
const SESSION_LOCKED = /SessionCannotBeLocked|session-cannot-be-locked/;
const ENTITY_REFUSES = /QuotaExceeded|MessagingEntityDisabled|entity-disabled/;
const REQUEST_REFUSED =
  /MessageSizeExceeded|MessageNotFound|size-exceeded|not-allowed|argument-|not-implemented/;
// The SDK files these under GeneralError, and names them only at the start of the message.
const GENERAL_REFUSAL = /^(InvalidOperation|Argument\w*|NotImplemented|InvalidField|Decode)Error:/;

/** Turns what the SDK threw into the class that says what to do about it. */
export function translateError(cause: unknown, entityPath: string, right: Right): Error {
  if (cause instanceof TransportError) return cause;

  const outer = (cause ?? {}) as Failure;
  // After several attempts the SDK throws an AggregateError with no code and no message.
  const failure = (outer.errors?.at(-1) ?? outer) as Failure;
  const kind = String(failure.condition ?? failure.code ?? failure.name);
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

/** The `code` of the SDK error behind one of ours. */
export function sdkCodeOf(error: unknown): string | undefined {
  const cause = (error as Error).cause as Failure | undefined;
  return ((cause?.errors?.at(-1) ?? cause) as Failure | undefined)?.code;
}

export function isTransient(error: unknown): boolean {
  return error instanceof BrokerUnavailableError;
}

/** Removes keys and tokens from text that someone else wrote. */
export function redact(text: string): string {
  return text
    .replace(/\b(SharedAccessKey|sig)=[^;&\s]+/gi, '$1=[hidden]')
    .replace(/\beyJ[\w-]{8,}\.[\w-]+\.[\w-]*/g, '[hidden]');
}
