import type { PropertyValue } from '../message/message.js';

type Properties = Record<string, PropertyValue>;

export type Settlement =
  | { kind: 'complete' }
  | { kind: 'abandon'; properties?: Properties }
  | { kind: 'defer'; properties?: Properties }
  | { kind: 'dead-letter'; reason: string; description: string; properties?: Properties }
  /** Gives back a message that has not run, or is not to blame. Unlike an abandon, it does not raise the delivery count. */
  | { kind: 'release' };

export const COMPLETE: Settlement = { kind: 'complete' };
export const RELEASE: Settlement = { kind: 'release' };
