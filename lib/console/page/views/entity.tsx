import type { VNode } from 'preact';
import { addressOf } from '../../../operations/notation.js';
import { Icon } from '../components/icon.js';
import { EntityName } from '../components/parts.js';
import { number } from '../format.js';
import { deadLettersIn, useNamespace, type Entity } from '../namespace.js';
import { linkTo, type Route, type View } from '../router.js';
import { DeadLettersView } from './dead-letters.js';
import { MessagesView, ScheduledView } from './messages.js';
import { SessionsView } from './sessions.js';
import { SettingsView } from './settings.js';

interface Tab {
  view: View;
  label: string;
  /** The kind of entity that does not have this tab. */
  notFor?: Entity['kind'];
  field?: 'deadLetters' | 'active' | 'scheduled';
  Content: (props: { entity: string; params: Route['params'] }) => VNode;
}

const TABS: Tab[] = [
  {
    view: 'dead-letters',
    label: 'Dead letters',
    notFor: 'topic',
    field: 'deadLetters',
    Content: DeadLettersView,
  },
  { view: 'messages', label: 'Messages', notFor: 'topic', field: 'active', Content: MessagesView },
  {
    view: 'scheduled',
    label: 'Scheduled',
    notFor: 'subscription',
    field: 'scheduled',
    Content: ScheduledView,
  },
  { view: 'sessions', label: 'Sessions', notFor: 'topic', Content: SessionsView },
  { view: 'settings', label: 'Settings', Content: SettingsView },
];

export const ENTITY_VIEWS = TABS.map(({ view }) => view);

export function EntityView({ path, route }: { path: string; route: Route }): VNode {
  const entity = useNamespace().counts?.entities.find(
    (each) => each.path.toLowerCase() === path.toLowerCase(),
  );
  const parts = addressOf(path);
  const kind = entity?.kind ?? (parts.subscription ? 'subscription' : undefined);
  const tabs = TABS.filter(({ notFor }) => !kind || notFor !== kind);
  const current = tabs.find(({ view }) => view === route.view) ?? tabs.at(-1)!;

  const badge = ({ field }: Tab): VNode | undefined => {
    const count = entity && field && (field === 'deadLetters' ? deadLettersIn(entity) : entity[field]);
    if (!count) return undefined;
    const text = number(count) + (entity.atLeast?.includes(field) ? '+' : '');
    return <span class={`pill ${field === 'deadLetters' ? 'red' : ''}`}>{text}</span>;
  };
  return (
    <>
      <div class="bar">
        <div class="bar grow">
          <h1>
            <EntityName path={path} />
          </h1>
          {kind && (
            <span class="pill">
              <Icon name={kind} /> {kind}
            </span>
          )}
        </div>
        <a class="button" href={linkTo('search', { entity: path })}>
          <Icon name="search" /> Search here
        </a>
        <a class="button" href={linkTo('send', { to: parts.entity })}>
          <Icon name="send" /> Send a message
        </a>
      </div>
      <nav class="tabs" aria-label="Views of this entity">
        {tabs.map((tab) => (
          <a
            key={tab.view}
            href={linkTo(tab.view, { entity: path })}
            aria-current={tab === current ? 'page' : undefined}
          >
            {tab.label} {badge(tab)}
          </a>
        ))}
      </nav>
      <current.Content entity={path} params={route.params} />
    </>
  );
}
