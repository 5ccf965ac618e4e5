/** What the ready formats share. */
import { createHash } from 'node:crypto';
import { isUint8Array } from 'node:util/types';
import type { SqlRuleFilter } from '@azure/service-bus';
import { z } from 'zod';
import { InvalidMessageError, UndecodableBodyError } from '../../common/errors.js';
import { JSON_TYPE } from '../content-type.js';
import { decodeBytes } from '../decode.js';
import type { MessageDeserializer, MessageSerializer, OutgoingMessage, ReceivedMessage } from '../message.js';
import { normalizePattern } from '../pattern.js';

/** A format that can be both read and written. Use it as a `deserializer`, a `serializer` or both. */
export type MessageFormat = MessageDeserializer & MessageSerializer;

export interface EnvelopeOptions {
  /** Gives the handler the whole envelope, and not just the payload inside it. Default false. */
  envelope?: boolean;
}

export const envelopeOptions = z.strictObject({ envelope: z.boolean().default(false) });

export type Envelope = Record<string, unknown>;

const UUID = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i;

/** The filter of a format whose type is in the body, where no rule can see it. */
export function everyMessage(): SqlRuleFilter {
  return { sqlExpression: '1=1' };
}

export function sqlText(text: string): string {
  return `'${text.replaceAll("'", "''")}'`;
}

export function textProperty(message: ReceivedMessage, name: string): string | undefined {
  const value = message.applicationProperties?.[name];
  return typeof value === 'string' && value !== '' ? value : undefined;
}

/** An envelope is JSON, whatever the sender has labelled it. Some senders wrap a single event in an array. */
export function envelopeIn(body: unknown, what: string): Envelope {
  let value = body;
  if (typeof body === 'string' || isUint8Array(body)) {
    try {
      value = decodeBytes(Buffer.from(body), JSON_TYPE);
    } catch {
      throw notA(what, 'its body is not JSON');
    }
  }
  if (Array.isArray(value)) {
    if (value.length !== 1) throw notA(what, `its body is a list of ${value.length} items`);
    value = value[0];
  }
  if (typeof value !== 'object' || value === null) throw notA(what, 'its body is not an object');
  return value as Envelope;
}

export function notA(what: string, why: string): Error {
  return new UndecodableBodyError(`The message is not ${what}: ${why}.`);
}

export function typeOf({ pattern, subject }: OutgoingMessage, what: string): string {
  const type = pattern ?? subject;
  if (type === undefined) throw new InvalidMessageError(`${what} needs a "pattern", which becomes its type.`);
  return normalizePattern(type);
}

export function isUuid(id: string | undefined): boolean {
  return id !== undefined && UUID.test(id);
}

/** The same id always gives the same UUID, so that the receiver can still recognise a duplicate. */
export function uuidFor(id: string): string {
  if (isUuid(id)) return id;
  const hash = createHash('sha256').update(id).digest('hex');
  return hash.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
}
