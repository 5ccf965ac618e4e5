import { amqp, type Field } from '../../amqp/types.js';
import { bytesOf, numberOf, timeOf } from '../../amqp/values.js';
import { END_OF_TIME } from '../../broker/limits.js';
import type { Session } from '../../broker/messages/sessions.js';
import type { Response } from '../requests.js';
import { NO_CONTENT, OK, ok, type Call } from './call.js';

export function renewSessionLock(call: Call): Response {
  call.admitLockOperation('renew');
  return ok({ expiration: amqp.timestamp(call.sessions.renew(call.heldSession())) });
}

export function getSessionState(call: Call): Response {
  call.admit('management', 1);
  return ok({ 'session-state': amqp.binary(call.heldSession().session.state) });
}

export function setSessionState(call: Call): Response {
  call.admit('management', 1);
  const state = stateOf(call.args.get('session-state'));
  if (call.transaction) call.transaction.setState(call.store, call.heldSession(), state);
  else call.sessions.setState(call.heldSession().session, state);
  return OK;
}

export function listSessions(call: Call): Response {
  const { args } = call;
  call.admit('management', 1);
  // To ask for all sessions, the SDKs send the end of time.
  const since = timeOf(args.get('last-updated-time')) ?? END_OF_TIME;
  const isListed = (each: Session): boolean =>
    since >= END_OF_TIME ? each.messageCount > 0 || !!each.state : each.stateUpdatedAt > since;
  const ids = call.pageOf(call.sessions.sortedById(), isListed).map(({ id }) => id);
  if (ids.length === 0) return NO_CONTENT;
  const skip = (numberOf(args.get('skip')) ?? 0) + ids.length;
  return ok({ skip: amqp.int(skip), 'sessions-ids': amqp.array('string', ids) });
}

function stateOf(field: Field): Buffer | undefined {
  const state = typeof field?.value === 'string' ? Buffer.from(field.value) : bytesOf(field);
  return state && Buffer.from(state);
}
