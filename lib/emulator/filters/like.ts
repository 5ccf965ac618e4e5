import { FilterEvaluationError } from './errors.js';
import type { Operand } from './properties.js';
import { MAX_SQL_LENGTH } from './tokens.js';

// A parsed pattern is a list of UTF-16 code units, .NET's characters, and these two wildcards.
const ANY_ONE = -1;
const ANY_RUN = -2;
const WILDCARDS: Partial<Record<string, number>> = { _: ANY_ONE, '%': ANY_RUN };

/** Why these cannot be the pattern and escape character of a LIKE, if they cannot. */
export function describeLikeFault(pattern: Operand, escape: Operand): string | undefined {
  const parsed = parsePattern(pattern, escape);
  return typeof parsed === 'string' ? parsed : undefined;
}

/**
 * Only the latest `%` is ever retried, so a match takes at most text length times pattern length steps.
 * A regular expression would retry every one of them.
 */
export function isLike(text: string, pattern: Operand, escape: Operand): boolean {
  const parts = parsePattern(pattern, escape);
  if (typeof parts === 'string') throw new FilterEvaluationError(parts);

  let position = 0;
  let part = 0;
  let partAfterRun = -1;
  let endOfRun = 0;
  while (position < text.length) {
    if (parts[part] === ANY_RUN) {
      partAfterRun = ++part;
      endOfRun = position;
    } else if (parts[part] === ANY_ONE || parts[part] === text.charCodeAt(position)) {
      part++;
      position++;
    } else if (partAfterRun >= 0) {
      part = partAfterRun;
      position = ++endOfRun;
    } else {
      return false;
    }
  }
  return parts.slice(part).every((left) => left === ANY_RUN);
}

/** The parts of the pattern, or what is wrong with it. */
function parsePattern(pattern: Operand, escape: Operand): number[] | string {
  if (typeof pattern !== 'string') return 'The pattern of LIKE must be a string';
  // A pattern read from a message is held to the size of one written in the rule.
  if (pattern.length > MAX_SQL_LENGTH) {
    return `The pattern of LIKE has ${pattern.length} characters, and the limit is ${MAX_SQL_LENGTH}`;
  }
  if (escape !== undefined && (typeof escape !== 'string' || escape.length !== 1)) {
    return 'ESCAPE must be a string of one character';
  }

  const parts: number[] = [];
  for (let index = 0; index < pattern.length; index++) {
    if (pattern[index] !== escape) parts.push(WILDCARDS[pattern[index]] ?? pattern.charCodeAt(index));
    else if (++index < pattern.length) parts.push(pattern.charCodeAt(index));
    else return 'The pattern of LIKE ends with its escape character';
  }
  return parts;
}
