import type { BrokerError } from '../broker/errors.js';
import { amqp, type Field, type Typed } from './types.js';

/** The descriptors of AMQP 1.0, under the names that their symbolic forms use. */
export const CODES = {
  open: 0x10,
  begin: 0x11,
  attach: 0x12,
  flow: 0x13,
  transfer: 0x14,
  disposition: 0x15,
  detach: 0x16,
  end: 0x17,
  close: 0x18,
  error: 0x1d,
  received: 0x23,
  accepted: 0x24,
  rejected: 0x25,
  released: 0x26,
  modified: 0x27,
  source: 0x28,
  target: 0x29,
  coordinator: 0x30,
  declare: 0x31,
  discharge: 0x32,
  declared: 0x33,
  'transactional-state': 0x34,
  'sasl-mechanisms': 0x40,
  'sasl-init': 0x41,
  'sasl-outcome': 0x44,
  header: 0x70,
  'delivery-annotations': 0x71,
  'message-annotations': 0x72,
  properties: 0x73,
  'application-properties': 0x74,
  data: 0x75,
  'amqp-sequence': 0x76,
  'amqp-value': 0x77,
  footer: 0x78,
} as const;

export const MAX_FRAME_BYTES = 65_536;

/** The number that a descriptor stands for, in either of its forms. */
export function codeOfDescriptor(descriptor: Field): number | undefined {
  const value = descriptor?.value;
  if (typeof value === 'string') return CODES[value.split(':')[1] as keyof typeof CODES];
  return typeof value === 'number' ? value : undefined;
}

export const codeOf = (field: Field): number | undefined => codeOfDescriptor(field?.descriptor);

export const encodeError = (error: BrokerError | undefined): Field =>
  error && amqp.composite(CODES.error, [amqp.symbol(error.condition), amqp.string(error.message), undefined]);

export const accepted = (): Typed => amqp.composite(CODES.accepted, []);

export const rejected = (error?: BrokerError): Typed => amqp.composite(CODES.rejected, [encodeError(error)]);

/** Delivery and transfer numbers wrap around at 2^32. */
export const distance = (from: number, to: number): number => (to - from) | 0;
