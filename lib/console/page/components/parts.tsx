import type { ComponentChildren, VNode } from 'preact';
import { useState } from 'preact/hooks';
import { addressOf } from '../../../operations/notation.js';
import { duration, visible } from '../format.js';
import { useNamespace } from '../namespace.js';
import { Icon, type IconName } from './icon.js';

const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'long' });

export function EntityName({ path }: { path: string }): VNode {
  const { entity, subscription } = addressOf(path);
  if (subscription === undefined) return <>{entity}</>;
  return (
    <>
      <span class="topic-name">{entity} / </span>
      {subscription}
    </>
  );
}

/** Text that came with a message. A dash stands for none. */
export function Text({ children }: { children: string | undefined }): VNode {
  return children ? <bdi>{visible(children)}</bdi> : <span class="faint">–</span>;
}

/** A time, as its distance from the broker's present. */
export function Age({ time }: { time: string | Date | undefined }): VNode {
  const { counts } = useNamespace();
  if (time === undefined) return <Text>{undefined}</Text>;
  const date = new Date(time);
  const ms = date.getTime() - Date.now() - (counts?.clockOffsetMs ?? 0);
  return (
    <time dateTime={date.toISOString()} title={fullTime(date)}>
      {Math.abs(ms) < 1000 ? 'now' : ms > 0 ? `in ${duration(ms)}` : `${duration(-ms)} ago`}
    </time>
  );
}

export function fullTime(time: string | number | Date): string {
  return DATE_AND_TIME.format(new Date(time));
}

interface WriteButtonProps {
  icon: IconName;
  tone?: 'primary' | 'danger';
  onClick: () => void;
  children: ComponentChildren;
}

/** The server refuses writes by itself. This only spares the user the attempt. */
export function WriteButton({ icon, tone, onClick, children }: WriteButtonProps): VNode {
  const { allowWrites } = useNamespace();
  const title = allowWrites ? undefined : 'Start the console with --allow-writes to use this.';
  return (
    <button type="button" class={tone} disabled={!allowWrites} title={title} onClick={onClick}>
      <Icon name={icon} /> {children}
    </button>
  );
}

type DialogButtonProps = Pick<WriteButtonProps, 'icon' | 'tone'> & { label: string; dialog: VNode };

export function DialogButton({ label, dialog, ...look }: DialogButtonProps): VNode {
  const { showDialog } = useNamespace();
  return (
    <WriteButton {...look} onClick={() => showDialog(dialog)}>
      {label}…
    </WriteButton>
  );
}

export function ReadOnlyHint(): VNode | null {
  if (useNamespace().allowWrites) return null;
  return (
    <p class="muted small">
      <Icon name="lock" /> This console is read-only. To change things, start it with{' '}
      <code>--allow-writes</code>.
    </p>
  );
}

export function CopyButton({ text, label }: { text: string; label: string }): VNode {
  const [copied, setCopied] = useState<string | undefined>(undefined);
  const copy = (): void => void navigator.clipboard.writeText(text).then(() => setCopied(text));
  return (
    <button
      type="button"
      class="quiet"
      aria-label={label}
      title={label}
      onClick={copy}
      onBlur={() => setCopied(undefined)}
    >
      <Icon name={copied === text ? 'check' : 'copy'} />
    </button>
  );
}

export function Command({ children }: { children: string }): VNode {
  return (
    <div class="command">
      <code>{children}</code>
      <CopyButton text={children} label="Copy the command" />
    </div>
  );
}

/** A list of names and values, without those that have no value. */
export function Fields({ entries }: { entries: [name: string, value: ComponentChildren][] }): VNode {
  return (
    <dl class="fields">
      {entries
        .filter(([, value]) => value !== undefined)
        .map(([name, value]) => (
          <div key={name}>
            <dt>{visible(name)}</dt>
            <dd>{typeof value === 'string' ? <Text>{value}</Text> : value}</dd>
          </div>
        ))}
    </dl>
  );
}

/** Suggests the queues and topics to a text field whose `list` is this id. */
export function Destinations({ id }: { id: string }): VNode {
  const paths = useNamespace().counts?.entities.map(({ path }) => addressOf(path).entity);
  return (
    <datalist id={id}>
      {[...new Set(paths)].map((path) => (
        <option key={path} value={path} />
      ))}
    </datalist>
  );
}
