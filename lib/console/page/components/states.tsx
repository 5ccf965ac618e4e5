import type { ComponentChildren, RenderableProps, VNode } from 'preact';
import { visible } from '../format.js';
import type { Reading } from '../use-call.js';
import { Icon, type IconName } from './icon.js';

interface EmptyProps {
  icon: IconName;
  title: string;
  heading?: 'h1' | 'p';
  children?: ComponentChildren;
}

export function Empty({ icon, title, heading: Heading = 'p', children }: EmptyProps): VNode {
  return (
    <div class="empty">
      <span class={`emblem ${icon === 'check' ? 'green' : ''}`}>
        <Icon name={icon} />
      </span>
      <Heading class="empty-title">{title}</Heading>
      {children && <div class="muted">{children}</div>}
    </div>
  );
}

export function Loading({ children }: { children: ComponentChildren }): VNode {
  return (
    <div class="empty" role="status">
      <span class="spinner" />
      <p class="muted">{children}</p>
    </div>
  );
}

interface NoteProps {
  tone?: 'blue' | 'amber' | 'red' | 'green';
  children: ComponentChildren;
}

export function Note({ tone = 'blue', children }: NoteProps): VNode {
  return (
    <div class={`note ${tone}`} role={tone === 'red' ? 'alert' : undefined}>
      <Icon name={tone === 'green' ? 'check' : tone === 'blue' ? 'info' : 'warning'} />
      <div>{children}</div>
    </div>
  );
}

export function Failure({ error, retry }: { error: string | undefined; retry?: () => void }): VNode | null {
  if (error === undefined) return null;
  return (
    <Note tone="red">
      <div class="bar">
        <p class="grow lines">{visible(error)}</p>
        {retry && <button onClick={retry}>Try again</button>}
      </div>
    </Note>
  );
}

type ReadingStatusProps = RenderableProps<{ reading: Reading<unknown> }>;

/** Says how far a reading has come, and lets the user stop it, or start it again. */
export function ReadingStatus({ reading, children }: ReadingStatusProps): VNode {
  const isLoading = reading.status === 'loading';
  return (
    <div class="bar grow">
      {isLoading && <span class="spinner" />}
      {reading.status === 'stopped' && <span class="pill amber">Stopped</span>}
      <span class="muted" role="status" aria-busy={isLoading}>
        {children}
      </span>
      <button class="quiet" onClick={isLoading ? reading.stop : reading.reload}>
        <Icon name={isLoading ? 'close' : 'again'} /> {isLoading ? 'Stop' : 'Read again'}
      </button>
    </div>
  );
}
