import { render, type VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import { TOKEN_REFUSED, call, type Result } from './api.js';
import { Shell } from './components/shell.js';
import { Empty, Failure, Loading } from './components/states.js';
import { handleShortcut } from './keyboard.js';
import { NamespaceContext } from './namespace.js';
import { useRoute, type Route } from './router.js';
import { findToken, takeToken } from './token.js';
import { ChangeCount, useCall, usePolling } from './use-call.js';
import { ENTITY_VIEWS, EntityView } from './views/entity.js';
import { LiveView } from './views/live.js';
import { LockedView } from './views/locked.js';
import { OverviewView } from './views/overview.js';
import { SearchView } from './views/search.js';
import { SendView } from './views/send.js';

const RETRY_MS = 5000;

function App(): VNode {
  const [isLocked, setLocked] = useState(false);
  useEffect(() => addEventListener(TOKEN_REFUSED, () => setLocked(true)), []);
  const { data: about, error, reload } = useCall('about', {});
  if (isLocked) return <LockedView />;
  if (about) return <Console about={about} />;
  return <main>{error ? <Failure error={error} retry={reload} /> : <Loading>Connecting…</Loading>}</main>;
}

function Console({ about }: { about: Result<'about'> }): VNode {
  const route = useRoute();
  const [changes, setChanges] = useState(0);
  const [dialog, showDialog] = useState<VNode | undefined>(undefined);
  const { data: counts, error: countsError } = usePolling(
    (signal) => call('overview', {}, { signal }),
    (latest) => latest?.refreshMs ?? RETRY_MS,
    { restart: changes },
  );
  const changed = (): void => setChanges((count) => count + 1);
  return (
    <NamespaceContext.Provider value={{ ...about, counts, countsError, showDialog, changed }}>
      <ChangeCount.Provider value={changes}>
        <Shell route={route}>{viewOf(route)}</Shell>
      </ChangeCount.Provider>
      {dialog}
    </NamespaceContext.Provider>
  );
}

function viewOf(route: Route): VNode {
  const { view, params } = route;
  if (view === '') return <OverviewView params={params} />;
  if (view === 'search') return <SearchView params={params} />;
  if (view === 'send') return <SendView params={params} />;
  if (view === 'live') return <LiveView />;
  if (ENTITY_VIEWS.includes(view) && params.entity) {
    return <EntityView key={params.entity} path={params.entity} route={route} />;
  }
  return (
    <Empty icon="search" title="There is no such page" heading="h1">
      <a href="/">Go to the overview</a>
    </Empty>
  );
}

addEventListener('keydown', handleShortcut);
// After a restart, the new link differs from this page's address only in its fragment, so the browser loads nothing.
addEventListener('hashchange', () => takeToken(location.hash) && location.reload());
findToken();
render(<App />, document.body.appendChild(document.createElement('div')));
