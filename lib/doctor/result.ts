import { summarizeError } from '../common/error-text.js';
import { isBusy, sdkCodeOf } from '../connection/translate-error.js';

/**
 * `differs` is not what was expected, but the package copes with it. `skipped` means that the question does not
 * apply here, and `inconclusive` that it got no answer.
 */
export type Status = 'ok' | 'differs' | 'fails' | 'skipped' | 'inconclusive';

export interface Verdict {
  status: Status;
  /** Users publish this text, so it holds only our own words and numbers: no name, and nothing that a broker wrote. */
  seen: string;
  /** Names, remedies and the words of errors. They stay out of the published report. */
  details?: string[];
  /** Its cause usually passes within seconds, so a probe is worth a second attempt. */
  isTemporary?: boolean;
}

export interface Question {
  /** It stays the same from one release to the next, so that reports can be compared. */
  id: string;
  expected: string;
  /** The number of the guarantee at stake, as the page on guarantees counts them. */
  guarantee: number;
}

export interface Result extends Question, Verdict {
  /** The entity of the app that this is about. The published report has only its number. */
  entity?: { number: number; label: string };
}

const verdictWith =
  (status: Status) =>
  (seen: string, ...details: string[]): Verdict => ({ status, seen, ...(details.length > 0 && { details }) });

export const ok = verdictWith('ok');
export const differs = verdictWith('differs');
export const fails = verdictWith('fails');
export const skipped = verdictWith('skipped');
export const inconclusive = verdictWith('inconclusive');

export function okIf(holds: boolean, seen: string, otherwise = fails): Verdict {
  return holds ? ok(seen) : otherwise(seen);
}

/** A helper throws this when it knows the verdict before its probe has come to the end. */
export class EarlyVerdict extends Error {
  constructor(readonly verdict: Verdict) {
    super(verdict.seen);
  }
}

export const INTERRUPTED = inconclusive('The run was stopped before this had an answer.');

/** An error that nothing expected proves nothing about the broker, so it is never a pass. */
export function verdictOnError(error: unknown): Verdict {
  if (error instanceof EarlyVerdict) return error.verdict;
  const detail = summarizeError(error);
  if (isBusy(error)) return { ...inconclusive('The namespace was throttled.', detail), isTemporary: true };
  return inconclusive(`It ended with ${kindOf(error)}.`, detail);
}

/** The class and the code of an error. Unlike its message, they name no host or entity. */
export function kindOf(error: unknown): string {
  const { name, code = sdkCodeOf(error) } = error as NodeJS.ErrnoException;
  return /^\w+$/.test(code ?? '') ? `${name} (${code})` : name;
}
