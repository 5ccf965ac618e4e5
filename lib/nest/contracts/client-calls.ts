/** What the client does with a contract in place of a pattern. */
import { concatMap, dematerialize, materialize, type Observable, type ObservableNotification } from 'rxjs';
import { ConfigurationError, TransportError } from '../../common/errors.js';
import { endsWithin, ignore } from '../../common/timers.js';
import { isContract } from '../../contracts/contract.js';
import type { RequestContract } from '../../contracts/define.js';
import { ServiceBusRecord, asRecord } from '../client/record.js';

/** This type accepts whatever `unknown` does, and lets the compiler infer `Kind` if the pattern is a contract. */
export type AnyPattern<Kind> = { '~contract': Kind } | {} | null | undefined;

/** No data fits a contract here. Otherwise a wrong payload for a contract would compile as a plain call. */
export type UnlessContract<Kind, Data> = Kind extends string ? never : Data;

export interface ClientCall {
  pattern: unknown;
  data: unknown;
  /** Returns a promise while the payload is being checked, or once it has been refused. */
  whenContractChecked?: () => Promise<void> | undefined;
}

/** The message takes its place in the send queue before its check has ended, so that its session stays in order. */
export function toClientCall(kind: 'event' | 'request', pattern: unknown, data: unknown): ClientCall {
  if (!isContract(pattern)) return { pattern, data };
  if (pattern['~contract'] !== kind) {
    const remedy = kind === 'event' ? 'a request. Use send()' : 'an event. Use emit()';
    throw new ConfigurationError(`The contract ${JSON.stringify(pattern.pattern)} is ${remedy}.`);
  }
  const record = asRecord(data);
  let { message, checking } = pattern.prepare(record.data, record.options);
  checking?.then(() => (checking = undefined), ignore);
  const { pattern: declared, body, ...options } = message;
  return {
    pattern: declared,
    data: new ServiceBusRecord(body, options),
    whenContractChecked: () => checking,
  };
}

/** An event has no timeout of its own, so a schema that never answers would hold up its session, and `close()`, for ever. */
export async function checkWithin(ms: number, checking: Promise<void>): Promise<void> {
  if (await endsWithin(ms, checking)) return checking;
  throw new TransportError(`The schema of the contract gave no answer within ${ms} ms. Nothing was sent.`);
}

/** Gives the schema's output for each reply. An error waits for the values that came before it. */
export function readReplies(pattern: unknown, replies: Observable<unknown>): Observable<unknown> {
  const contract = pattern as RequestContract;
  if (!isContract(pattern) || !contract.replySchema) return replies;
  const read = async (next: ObservableNotification<unknown>): Promise<ObservableNotification<unknown>> =>
    next.kind === 'N' ? { kind: 'N', value: await contract.readReply(next.value) } : next;
  return replies.pipe(materialize(), concatMap(read), dematerialize());
}
