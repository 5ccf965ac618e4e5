import type { VNode } from 'preact';
import type { Result } from '../api.js';
import { PurgeDialog } from '../changes/dialogs.js';
import { DownloadButton } from '../changes/download-button.js';
import { ResubmitDialog, type DeadLetters } from '../changes/resubmit-dialog.js';
import { Icon } from '../components/icon.js';
import { Age, DialogButton, ReadOnlyHint, Text } from '../components/parts.js';
import { Empty, Failure, Loading, Note, ReadingStatus } from '../components/states.js';
import { Table } from '../components/table.js';
import { counted, number } from '../format.js';
import { useNamespace } from '../namespace.js';
import { linkTo, type Params } from '../router.js';
import { useCall, type Reading } from '../use-call.js';
import { MessageList } from './message-list.js';

type Causes = Reading<Result<'causes'>>;
type Group = Result<'causes'>['groups'][number];

/** In place of the id of a cause, this shows the dead letters of all causes. */
const ALL = 'all';

export function DeadLettersView({ entity, params }: { entity: string; params: Params }): VNode {
  const counts = useNamespace().counts?.entities.find(({ path }) => path === entity);
  const transfer = params.transfer !== undefined;
  const selection = { entity, transfer };
  const causes = useCall('causes', params.cause === ALL ? undefined : selection);
  const link = (more: Params): string =>
    linkTo('dead-letters', { entity, transfer: params.transfer, ...more });
  if (params.cause) return <CauseView {...{ selection, causes, params }} back={link({})} />;
  return (
    <>
      {transfer ? (
        <Note>
          These are the transfer dead letters, which could not be forwarded to another entity.{' '}
          <a href={link({ transfer: undefined })}>Show the ordinary dead letters</a>
        </Note>
      ) : (
        Boolean(counts?.transferDeadLetters) && (
          <Note tone="amber">
            {counted(counts!.transferDeadLetters!, 'message')} could not be forwarded to another entity.{' '}
            <a href={link({ transfer: 'yes' })}>Show the transfer dead letters</a>
          </Note>
        )
      )}
      <Failure error={causes.error} retry={causes.reload} />
      {(causes.data || !causes.error) && (
        <CauseTable
          {...{ causes, link }}
          total={transfer ? counts?.transferDeadLetters : counts?.deadLetters}
        />
      )}
    </>
  );
}

interface CauseTableProps {
  causes: Causes;
  total: number | undefined;
  link: (params: Params) => string;
}

function CauseTable({ causes, total = 0, link }: CauseTableProps): VNode {
  const { groups = [], groupCount = 0, coverage: { read } = { read: 0 } } = causes.data ?? {};
  const isDone = causes.status === 'done';
  return (
    <div class="card">
      <div class="bar card-head">
        <ReadingStatus reading={causes}>
          {isDone
            ? `${counted(read, 'dead letter')}${read > 0 ? `, with ${counted(groupCount, 'cause')}` : ''}`
            : `Read ${number(read)}${total > read ? ` of ${number(total)}` : ''} dead letters`}
        </ReadingStatus>
        {read > 0 && (
          <a class="button" href={link({ cause: ALL })}>
            Show all in one list
          </a>
        )}
      </div>
      {read === 0 && isDone && (
        <Empty icon="check" title="No dead letters">
          A message comes here when its handler has given up on it.
        </Empty>
      )}
      {read === 0 && causes.status === 'loading' && <Loading>Grouping the dead letters by cause…</Loading>}
      {read > 0 && (
        <Table
          rows={groups}
          keyOf={({ id }) => id}
          classOf={() => 'tall'}
          columns={[
            ['Count', 'number', ({ count }) => <Share count={count} total={read} />],
            ['Cause', 'fill', (group) => <CauseLink group={group} link={link} />],
            ['Pattern', 'wide mono capped', ({ pattern }) => <Text>{pattern}</Text>],
            ['Oldest', 'wide number muted', ({ oldest }) => <Age time={oldest} />],
            ['Newest', 'wide number muted', ({ newest }) => <Age time={newest} />],
          ]}
        />
      )}
      {groupCount > groups.length && (
        <p class="card-foot muted">
          These are the {groups.length} most common of {number(groupCount)} causes.
        </p>
      )}
    </div>
  );
}

function Share({ count, total }: { count: number; total: number }): VNode {
  return (
    <>
      <strong class="count">{number(count)}</strong>
      <span class="share">
        <span style={{ width: `${(100 * count) / total}%` }} />
      </span>
    </>
  );
}

function CauseLink({ group, link }: { group: Group; link: CauseTableProps['link'] }): VNode {
  return (
    <>
      <a class="row-link lines" href={link({ cause: group.id, from: group.firstSequenceNumber })}>
        <Text>{titleOf(group)}</Text>
      </a>
      <p class="muted small">
        <Text>{group.reason}</Text>
        <span class="narrow">
          {' · '}
          <Text>{group.pattern}</Text>
        </span>
      </p>
    </>
  );
}

function titleOf({ summary, reason }: Group): string {
  return summary || reason || 'No cause was recorded';
}

type CauseViewProps = { selection: DeadLetters; causes: Causes; params: Params; back: string };

function CauseView({ selection: all, causes, params, back }: CauseViewProps): VNode {
  const cause = params.cause === ALL ? undefined : [params.cause!];
  const selection = { ...all, cause };
  const group = causes.data?.groups.find(({ id }) => id === params.cause);
  const scope = cause ? 'group' : 'all';
  // Once a group has gone, any page of it is the first.
  const start = group?.firstSequenceNumber ?? (causes.status === 'done' ? params.from : undefined);
  const title = cause ? group && titleOf(group) : 'All dead letters';
  const [resubmit, purge] = [<ResubmitDialog selection={selection} />, <PurgeDialog selection={selection} />];
  return (
    <>
      <div class="bar end hides-behind-panel">
        <div class="grow cause">
          <a class="small" href={back}>
            <Icon name="back" /> All causes
          </a>
          <h2>
            <Text>{title ?? `Cause ${params.cause}`}</Text>
          </h2>
          {group && (
            <p class="muted">
              <span class="pill red">
                {causes.status !== 'done' && 'at least '}
                {counted(group.count, 'dead letter')}
              </span>{' '}
              <Text>{group.reason}</Text> ·{' '}
              <span class="mono">
                <Text>{group.pattern}</Text>
              </span>{' '}
              · newest <Age time={group.newest} />
            </p>
          )}
        </div>
        <div class="bar" role="group" aria-label={cause ? 'For the whole group' : 'For all dead letters'}>
          <DialogButton icon="again" tone="primary" label={`Resubmit ${scope}`} dialog={resubmit} />
          <DownloadButton selection={selection} />
          <DialogButton icon="trash" tone="danger" label={`Purge ${scope}`} dialog={purge} />
        </div>
      </div>
      <ReadOnlyHint />
      <MessageList
        query={{ entity: all.entity, subQueue: all.transfer ? 'transferDeadLetter' : 'deadLetter', cause }}
        params={params}
        start={start}
        empty={<Empty icon="check" title="None of these dead letters is left" />}
      />
    </>
  );
}
