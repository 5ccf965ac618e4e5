import { FilterEvaluationError } from './errors.js';
import { MAX_SQL_LENGTH } from './tokens.js';

// A parsed pattern is a list of UTF-16 code units, .NET's characters, and these two wildcards.
const ANY_ONE = -1;
const ANY_RUN = -2;
const WILDCARDS: Partial<Record<string, number>> = { _: ANY_ONE, '%': ANY_RUN };

/**
 * Only the latest `%` is ever retried, so a match takes at most text length times pattern length steps;
 * a regular expression would retry every one of them. As on Azure, no wildcard matches a line feed.
 */
export function isLike(text: string, pattern: string, escape: string): boolean {
  const parts = parsePattern(pattern, escape);
  let position = 0;
  let part = 0;
  let partAfterRun = -1;
  let endOfRun = 0;
  while (position < text.length) {
    if (parts[part] === ANY_RUN) {
      partAfterRun = ++part;
      endOfRun = position;
    } else if (
      parts[part] === ANY_ONE ? text[position] !== '\n' : parts[part] === text.charCodeAt(position)
    ) {
      part++;
      position++;
    } else if (partAfterRun >= 0 && text[endOfRun] !== '\n') {
      part = partAfterRun;
      position = ++endOfRun;
    } else {
      return false;
    }
  }
  return parts.slice(part).every((left) => left === ANY_RUN);
}

/** Only the first character of `escape` counts, and it is ignored at the very end of the pattern. */
function parsePattern(pattern: string, escape: string): number[] {
  // A pattern read from a message is held to the size of one written in the rule.
  if (pattern.length > MAX_SQL_LENGTH) {
    throw new FilterEvaluationError(
      `The pattern of LIKE has ${pattern.length} characters, and the limit is ${MAX_SQL_LENGTH}`,
    );
  }
  const parts: number[] = [];
  for (let index = 0; index < pattern.length; index++) {
    if (pattern[index] !== escape[0]) parts.push(WILDCARDS[pattern[index]] ?? pattern.charCodeAt(index));
    else if (++index < pattern.length) parts.push(pattern.charCodeAt(index));
  }
  return parts;
}
