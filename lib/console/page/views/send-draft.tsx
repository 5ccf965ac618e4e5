import type { VNode } from 'preact';
import { parseProperty } from '../../../operations/notation.js';
import type { Input } from '../api.js';
import { Destinations } from '../components/parts.js';

export const EMPTY_DRAFT = {
  entity: '',
  pattern: '',
  sessionId: '',
  messageId: '',
  correlationId: '',
  replyQueue: '',
  contentType: 'application/json',
  body: '{}',
  properties: '',
  delayMinutes: '',
};

/** A message as the form holds it, with each field as text. */
export type Draft = typeof EMPTY_DRAFT;

export function inputOf({
  entity,
  properties,
  delayMinutes,
  ...fields
}: Draft): Input<'send'> & Input<'request'> {
  const lines = properties.split('\n').filter((line) => line.trim());
  return {
    ...fields,
    entity: entity.trim(),
    properties: Object.fromEntries(lines.map(parseProperty)),
    delayMs: Number(delayMinutes) * 60_000 || undefined,
  };
}

export function DraftFields({ draft, onChange }: { draft: Draft; onChange: (draft: Draft) => void }): VNode {
  const bind = (
    name: keyof Draft,
  ): { value: string; spellcheck: boolean; onInput: (event: Event) => void } => ({
    value: draft[name],
    spellcheck: false,
    onInput: (event) => onChange({ ...draft, [name]: (event.target as HTMLInputElement).value }),
  });
  return (
    <>
      <label>
        Queue or topic
        <input list="send-to" required {...bind('entity')} />
      </label>
      <Destinations id="send-to" />
      <div class="pair">
        <label>
          Pattern
          <input placeholder="order.placed" {...bind('pattern')} />
        </label>
        <label>
          Session id
          <input placeholder="For sessions" {...bind('sessionId')} />
        </label>
      </div>
      <label>
        Body
        <textarea rows={9} {...bind('body')} />
      </label>
      <details>
        <summary>Properties, delay and ids</summary>
        <div class="stack">
          <label>
            Properties, one on each line
            <textarea rows={3} placeholder={'region=eu\namount:=120'} {...bind('properties')} />
          </label>
          <div class="pair">
            <label>
              Delay in minutes
              <input
                type="number"
                min="0"
                step="any"
                placeholder="Not for a request"
                {...bind('delayMinutes')}
              />
            </label>
            <label>
              Content type
              <input required {...bind('contentType')} />
            </label>
            <label>
              Message id
              <input placeholder="A new UUID" {...bind('messageId')} />
            </label>
            <label>
              Correlation id
              <input {...bind('correlationId')} />
            </label>
            <label>
              Reply queue of a request
              <input placeholder={`${draft.entity || '<entity>'}.replies`} {...bind('replyQueue')} />
            </label>
          </div>
        </div>
      </details>
    </>
  );
}
