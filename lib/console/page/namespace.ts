import { createContext, type VNode } from 'preact';
import { useContext } from 'preact/hooks';
import type { Result } from './api.js';

export type Entity = Result<'overview'>['entities'][number];

/** What every view knows and can do. */
export interface Namespace extends Result<'about'> {
  /** The latest counts. They stay when a refresh fails. */
  counts?: Result<'overview'>;
  countsError?: string;
  /** The dialog belongs to the whole page, so that it outlasts a view that its own change empties. */
  showDialog: (dialog: VNode | undefined) => void;
  /** Call this after a change, so that the views read again. */
  changed: () => void;
}

export const NamespaceContext = createContext<Namespace>(undefined as never);

export function useNamespace(): Namespace {
  return useContext(NamespaceContext);
}

export function deadLettersIn({ deadLetters = 0, transferDeadLetters = 0 }: Entity): number {
  return deadLetters + transferDeadLetters;
}
