import type { VNode } from 'preact';
import { useMemo } from 'preact/hooks';
import { changesBetween, isJson, laidOut, tokensOf } from '../body-text.js';
import { counted, visible } from '../format.js';

/** Longer JSON is shown without colours, which would take an element for each token. */
const MAX_COLOURED_LENGTH = 50_000;
const CONTEXT_LINES = 2;

export function Code({ text, label, isRaw }: { text: string; label: string; isRaw?: boolean }): VNode {
  const content = useMemo(() => {
    if (isRaw || !isJson(text)) return visible(text);
    const json = laidOut(text);
    if (json.length > MAX_COLOURED_LENGTH) return visible(json);
    return tokensOf(json).map(({ space, text }, index, all) => {
      return [space, <span class={classOf(text, all[index + 1]?.text)}>{visible(text)}</span>];
    });
  }, [text, isRaw]);
  return (
    <pre class="code" role="group" aria-label={label} tabIndex={0}>
      {content}
    </pre>
  );
}

function classOf(token: string, next: string | undefined): string {
  if (token.startsWith('"')) return next === ':' ? 'key' : 'string';
  return /^[\w-]/.test(token) ? 'literal' : 'faint';
}

/** Shows the lines that differ between two texts, with a few around them. */
export function Diff({ before, after }: { before: string; after: string }): VNode {
  const changes = useMemo(() => changesBetween(before.split('\n'), after.split('\n')), [before, after]);
  const lines = changes.flatMap(({ added, removed, value }, index) => {
    if (added) return value.map((line) => <ins>+ {visible(line)}</ins>);
    if (removed) return value.map((line) => <del>− {visible(line)}</del>);
    const kept = (line: string): VNode => <span>{`  ${visible(line)}`}</span>;
    const head = index === 0 ? 0 : CONTEXT_LINES;
    const tail = index === changes.length - 1 ? 0 : CONTEXT_LINES;
    const hidden = value.length - head - tail;
    if (hidden < 2) return value.map(kept);
    const gap = <span class="faint">{`  ⋯ ${counted(hidden, 'unchanged line')}`}</span>;
    return [...value.slice(0, head).map(kept), gap, ...value.slice(head + hidden).map(kept)];
  });
  return (
    <pre class="code diff" role="group" aria-label="Changes to the body" tabIndex={0}>
      {lines}
    </pre>
  );
}
