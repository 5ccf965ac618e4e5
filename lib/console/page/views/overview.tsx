import type { VNode } from 'preact';
import type { Counts } from '../../overview.js';
import { Command } from '../components/parts.js';
import { Empty, Failure, Loading, Note } from '../components/states.js';
import { counted, duration, number } from '../format.js';
import { deadLettersIn, useNamespace, type Entity } from '../namespace.js';
import { linkTo, linkWith, navigate, type Params } from '../router.js';
import { EntityTable, type CountName } from './entity-table.js';

type Order = (a: Entity, b: Entity) => number;

const growthOf = (entity: Entity): number => Math.max(entity.growth?.active ?? 0, 0);
const most =
  (measure: (entity: Entity) => number | undefined): Order =>
  (a, b) =>
    (measure(b) ?? 0) - (measure(a) ?? 0);
const byName: Order = (a, b) => (a.path < b.path ? -1 : 1);

/** Each is a column to sort by, and a filter that leaves the entities which have some. */
const MEASURES: Record<string, (entity: Entity) => number> = {
  'dead-letters': deadLettersIn,
  growing: growthOf,
  active: (entity) => entity.active ?? 0,
  scheduled: (entity) => entity.scheduled ?? 0,
};

// The size of a backlog is left out of this order, or the rows would move with each count.
const byAttention: Order = (a, b) =>
  most(deadLettersIn)(a, b) || most((entity) => Math.sign(growthOf(entity)))(a, b);

export function OverviewView({ params }: { params: Params }): VNode {
  const { counts, countsError } = useNamespace();
  return (
    <>
      <div class="bar">
        <h1 class="grow">Overview</h1>
        {counts && (
          <span class="muted small">
            Counted at {new Date(counts.countedAt).toLocaleTimeString()}
            {!countsError && `, and again every ${duration(counts.refreshMs)}`}
          </span>
        )}
      </div>
      <Failure error={countsError && `${countsError}${counts ? ' The counts below are out of date.' : ''}`} />
      {counts?.wasThrottled && (
        <Note tone="amber">
          The namespace is being throttled, so a count may read 0 although there are messages.
        </Note>
      )}
      {counts?.wasPeeked && (
        <Note>
          Without the Manage right, the console counts by peeking, and stops at 100. A topic looks like an
          empty queue, so name its subscriptions.
        </Note>
      )}
      {!counts && !countsError && <Loading>Counting the messages…</Loading>}
      {counts?.entities.length === 0 && (
        <div class="card">
          <Empty icon="queue" title="This namespace has no queues or topics yet">
            <p>
              Start an app with <code>provision: 'create'</code>, or create one yourself:
            </p>
            <Command>npx nestjs-servicebus create orders</Command>
          </Empty>
        </div>
      )}
      {counts && counts.entities.length > 0 && (
        <>
          <Totals counts={counts} only={params.only} />
          <Entities entities={counts.entities} params={params} />
        </>
      )}
    </>
  );
}

function Totals({ counts: { entities, growthOverMs }, only }: { counts: Counts; only?: string }): VNode {
  const having = (measure: string): Entity[] => entities.filter((entity) => MEASURES[measure](entity) > 0);
  const tile = (measure: string, label: string, value: string, detail: string, tone = ''): VNode => (
    <a
      class={`tile ${having(measure).length > 0 ? tone : ''}`}
      href={linkWith({ only: only === measure ? undefined : measure })}
      aria-current={only === measure ? 'true' : undefined}
    >
      <span class="label">{label}</span>
      <strong>{value}</strong>
      <span class="muted small">{detail}</span>
    </a>
  );
  const total = (measure: string, label: string, field: CountName, tone?: string): VNode => {
    const sum = entities.reduce((sum, entity) => sum + MEASURES[measure](entity), 0);
    const isMore = entities.some(({ atLeast }) => atLeast?.includes(field));
    const where = sum > 0 ? `in ${counted(having(measure).length, 'entity', 'entities')}` : 'none';
    return tile(measure, label, `${number(sum)}${isMore ? '+' : ''}`, where, tone);
  };
  return (
    <div class="tiles">
      {total('dead-letters', 'Dead letters', 'deadLetters', 'red')}
      {growthOverMs > 0
        ? tile(
            'growing',
            'Growing backlogs',
            number(having('growing').length),
            `over the last ${duration(growthOverMs)}`,
            'amber',
          )
        : tile('growing', 'Growing backlogs', '…', 'known after the next count')}
      {total('active', 'Active messages', 'active')}
      {total('scheduled', 'Scheduled', 'scheduled')}
    </div>
  );
}

function Entities({ entities, params }: { entities: Entity[]; params: Params }): VNode {
  const { filter = '', only = '', sort = '' } = params;
  const measureOf = (name: string): (typeof MEASURES)[string] | undefined =>
    Object.hasOwn(MEASURES, name) ? MEASURES[name] : undefined;
  const order = sort === 'name' ? byName : measureOf(sort) ? most(MEASURES[sort]) : byAttention;
  const words = filter.toLowerCase().split(/[\s/]+/);
  const shown = entities
    .filter(
      (entity) =>
        words.every((word) => entity.path.toLowerCase().includes(word)) && measureOf(only)?.(entity) !== 0,
    )
    .sort((a, b) => order(a, b) || byName(a, b));

  return (
    <div class="card">
      <div class="bar card-head">
        <input
          type="search"
          class="filter"
          aria-label="Filter the entities by name"
          placeholder="Filter by name  ( / )"
          value={filter}
          onInput={(event) => navigate(linkWith({ filter: event.currentTarget.value }), { replace: true })}
        />
        <span class="grow muted" role="status">
          {shown.length < entities.length && `${number(shown.length)} of `}
          {counted(entities.length, 'entity', 'entities')}
        </span>
        {(filter || only) && <a href={linkTo('', { sort })}>Show all</a>}
      </div>
      {shown.length === 0 ? (
        <Empty icon="search" title="No entity matches" />
      ) : (
        <EntityTable entities={shown} sort={sort} />
      )}
    </div>
  );
}
