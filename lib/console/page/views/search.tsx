import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { Result } from '../api.js';
import { Icon } from '../components/icon.js';
import { Age, EntityName, Text } from '../components/parts.js';
import { Empty, Failure, Loading, Note, ReadingStatus } from '../components/states.js';
import { Table } from '../components/table.js';
import { counted, number, visible } from '../format.js';
import { useNamespace } from '../namespace.js';
import { linkTo, linkToMessage, linkWith, navigate, type Params } from '../router.js';
import { useCall, type Reading } from '../use-call.js';

type Found = Result<'search'>;

const FIRST_LIMIT = 10_000;
const SHOWN_GAPS = 8;

export function SearchView({ params }: { params: Params }): VNode {
  const { text, entity } = params;
  const limit = Number(params.limit ?? FIRST_LIMIT);
  const paths = useNamespace().counts?.entities.map(({ path }) => path) ?? [];
  const search = useCall('search', text ? { text, entity, limit } : undefined);
  const [scope, setScope] = useState('');
  useEffect(() => setScope(entity ?? ''), [entity]);
  const field = useRef<HTMLInputElement>(null);
  useEffect(() => field.current?.focus(), [text]);

  const submit = (event: SubmitEvent): void => {
    event.preventDefault();
    const fields = new FormData(event.target as HTMLFormElement);
    const link = linkTo('search', Object.fromEntries(fields) as Params);
    if (link === location.pathname + location.search) search.reload();
    else navigate(link);
  };
  return (
    <>
      <h1>Search</h1>
      <form class="bar end" role="search" onSubmit={submit}>
        <label class="grow">
          Message id, session, property or text in the body
          <input key={text} type="search" name="text" defaultValue={text} required ref={field} />
        </label>
        <label>
          In
          <select name="entity" value={scope} onChange={(event) => setScope(event.currentTarget.value)}>
            <option value="">All entities</option>
            {[...new Set(entity ? [entity, ...paths] : paths)].map((path) => (
              <option key={path}>{path}</option>
            ))}
          </select>
        </label>
        <button class="primary">
          <Icon name="search" /> Search
        </button>
      </form>
      <Failure error={search.error} retry={search.reload} />
      {search.data && search.status !== 'loading' && <Gaps found={search.data} limit={limit} />}
      {text && (search.data || !search.error) && <Matches search={search} text={text} />}
      {!text && (
        <Empty icon="search" title="Find a message or a dead letter">
          Service Bus has no index, so a search peeks at the messages one by one. It locks none of them, and
          cannot find one that has been handled.
        </Empty>
      )}
    </>
  );
}

function Matches({ search, text }: { search: Reading<Found>; text: string }): VNode {
  const { matches = [], places = [] } = search.data ?? {};
  const read = places.reduce((sum, place) => sum + place.read, 0);
  const total = places.reduce((sum, place) => sum + (place.total ?? NaN), 0);
  const isComplete = search.status === 'done' && places.every(({ next }) => !next);
  const covered = isComplete
    ? `all ${counted(read, 'message')}`
    : total > read
      ? `${number(read)} of ${number(total)} messages`
      : counted(read, 'message');
  return (
    <div class="card">
      <div class="bar card-head">
        <ReadingStatus reading={search}>
          {counted(matches.length, 'match', 'matches')}. Searched {covered}.
        </ReadingStatus>
      </div>
      {matches.length === 0 && search.status === 'loading' && <Loading>Searching…</Loading>}
      {matches.length === 0 && search.status !== 'loading' && (
        <Empty
          icon="search"
          title={isComplete ? 'No message has this text' : 'No match in the part that was searched'}
        >
          A message that has been handled is no longer in the namespace.
        </Empty>
      )}
      {matches.length > 0 && (
        <Table
          rows={matches}
          keyOf={(match) => `${match.entity} ${match.subQueue} ${match.sequenceNumber}`}
          columns={[
            ['Where', 'where', (match) => <Where {...match} />],
            ['Pattern', 'widest mono capped', ({ pattern }) => <Text>{pattern}</Text>],
            ['Field', 'wide muted capped', ({ field }) => <Text>{field}</Text>],
            ['Match', 'fill mono', ({ excerpt }) => <Excerpt excerpt={excerpt} text={text} />],
            ['Enqueued', 'wide number muted', ({ enqueuedTime }) => <Age time={enqueuedTime} />],
          ]}
        />
      )}
    </div>
  );
}

function Where({ entity, subQueue, sequenceNumber, state }: Found['matches'][number]): VNode {
  return (
    <>
      <a class="row-link" href={linkToMessage(entity, subQueue, sequenceNumber)}>
        <EntityName path={entity} /> <span class="faint mono">#{sequenceNumber}</span>
      </a>{' '}
      <span class={`pill ${subQueue ? 'red' : ''}`}>{subQueue ? 'dead letter' : state}</span>
    </>
  );
}

function Excerpt({ excerpt, text }: { excerpt: string; text: string }): VNode {
  const at = excerpt.toLowerCase().indexOf(text.toLowerCase());
  if (at === -1) return <Text>{excerpt}</Text>;
  const end = at + text.length;
  return (
    <bdi class="excerpt">
      {visible(excerpt.slice(0, at))}
      <mark>{visible(excerpt.slice(at, end))}</mark>
      {visible(excerpt.slice(end))}
    </bdi>
  );
}

/** Names what has not been searched, so that no match is not mistaken for no such message. */
function Gaps({ found: { places, isFull }, limit }: { found: Found; limit: number }): VNode | null {
  const gaps = places.filter(({ next }) => next);
  if (gaps.length === 0) return null;
  return (
    <Note tone="amber">
      <strong>
        {isFull
          ? 'The search ended here, because it has found so many. Try a longer text.'
          : 'Not everything was searched.'}
      </strong>
      <ul class="notices">
        {gaps.slice(0, SHOWN_GAPS).map(({ path, read, total, error }) => (
          <li key={path}>
            {path}: {error ?? `${number(read)}${total ? ` of ${number(total)}` : ''} searched`}
          </li>
        ))}
        {gaps.length > SHOWN_GAPS && <li>and {gaps.length - SHOWN_GAPS} more</li>}
      </ul>
      {!isFull && gaps.some(({ read }) => read === limit) && (
        <a href={linkWith({ limit: String(10 * limit) })}>
          Search up to {number(10 * limit)} messages in each
        </a>
      )}
    </Note>
  );
}
