/** Writes Terraform's language in the layout of `terraform fmt`, which would otherwise change a saved file. */
import { Expression, renameKeys } from './template.js';

/** Members that are undefined are left out. */
export type Body = Record<string, unknown>;

/** A nested block. A plain object is written as a map. */
export class Block {
  constructor(readonly body: Body) {}
}

export function block(header: string, body: Body, indent = ''): string {
  const inner = `${indent}  `;
  const members = Object.entries(body).filter(([, value]) => value !== undefined);
  const simple = members.filter(([, value]) => typeof value !== 'object' || value instanceof Expression);
  const width = Math.max(0, ...simple.map(([key]) => widthOf(key)));
  const lines = simple.map(
    ([key, value]) => `${inner}${key}${' '.repeat(width - widthOf(key))} = ${literal(value)}`,
  );
  const nested = members
    .filter((member) => !simple.includes(member))
    .map(([key, value]) =>
      value instanceof Block
        ? block(key, value.body, inner)
        : block(`${key} =`, withKeysQuoted(value as Body), inner),
    );
  const paragraphs = [lines.join('\n'), ...nested].filter(Boolean);
  return `${indent}${header} {\n${paragraphs.join('\n\n')}\n${indent}}`;
}

function widthOf(text: string): number {
  return Array.from(new Intl.Segmenter('en').segment(text)).length;
}

/** A bare `for` would start a loop, and `null`, `true` and `false` are values. */
function withKeysQuoted(map: Body): Body {
  const isBare = (key: string): boolean => /^(?!(for|null|true|false)$)[a-z]\w*$/i.test(key);
  return renameKeys(map, (key) => (isBare(key) ? key : quote(key)));
}

function literal(value: unknown): string {
  if (value instanceof Expression) return value.code;
  return typeof value === 'string' ? quote(value) : String(value);
}

/** `${` and `%{` would start a template. A Unicode escape keeps them text, whatever stands before them. */
function quote(text: string): string {
  const escaped = text.replace(/["\\]/g, '\\$&').replace(/[$%](?=\{)|[\p{C}\u2028\u2029]/gu, (character) => {
    const digits = character.codePointAt(0)!.toString(16);
    return digits.length > 4 ? `\\U${digits.padStart(8, '0')}` : `\\u${digits.padStart(4, '0')}`;
  });
  return `"${escaped}"`;
}
