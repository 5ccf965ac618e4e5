import { InvalidMessageError } from './errors.js';
import type { Pattern } from './message.js';

// Past these, Nest puts a placeholder in the route, and different patterns would become one.
const MAX_DEPTH = 5;
const MAX_KEYS = 20;

/** The text that Nest routes by: a string as it is, an object as JSON with sorted keys. */
export function normalizePattern(pattern: Pattern): string {
  if (typeof pattern === 'string' || typeof pattern === 'number') return String(pattern);
  if (typeof pattern !== 'object' || pattern === null) {
    throw new InvalidMessageError('A pattern must be a string, a number or an object.');
  }
  return spell(pattern, 0);
}

function spell(value: unknown, depth: number): string {
  if (typeof value === 'string') return quote(value);
  if (typeof value !== 'object' || value === null) return String(value);

  const entries = Object.entries(value);
  if (depth > MAX_DEPTH || entries.length > MAX_KEYS) {
    throw new InvalidMessageError(
      `An object pattern may nest ${MAX_DEPTH} levels deep and have ${MAX_KEYS} keys per object.`,
    );
  }
  entries.sort(([a], [b]) => compareKeys(a, b));
  return `{${entries.map(([key, item]) => `${quote(key)}:${spell(item, depth + 1)}`).join(',')}}`;
}

function quote(text: string): string {
  return `"${text.replace(/["\\]/g, '\\$&')}"`;
}

/** ASCII keys in dictionary order, then the others by code unit. */
function compareKeys(a: string, b: string): number {
  const [plainA, plainB] = [a, b].map((key) => /^\p{ASCII}*$/u.test(key));
  if (plainA !== plainB) return plainA ? -1 : 1;
  if (plainA) return a.localeCompare(b, 'en');
  return a < b ? -1 : 1;
}
