import type { ComponentChildren, VNode } from 'preact';
import type { MessageRow } from '../../api/rows.js';
import type { Input } from '../api.js';
import { Age, Text } from '../components/parts.js';
import { Empty, Failure, Loading, ReadingStatus } from '../components/states.js';
import { Table, type Column } from '../components/table.js';
import { counted, number } from '../format.js';
import { linkWith, type Params } from '../router.js';
import { useCall } from '../use-call.js';
import { MessagePanel } from './message-panel.js';

interface MessageListProps {
  query: Input<'messages'>;
  params: Params;
  /** The sequence number of the first page, if it is known that nothing matches before it. */
  start?: string;
  empty: VNode;
  actions?: ComponentChildren;
  /** What can be done with one row, without opening it. */
  rowAction?: (row: MessageRow) => VNode;
}

/** One page of messages, and beside it the one that is open. */
export function MessageList({ query, params, start, empty, actions, rowAction }: MessageListProps): VNode {
  const { from, message: open } = params;
  const page = useCall('messages', { ...query, from });
  const { rows = [], coverage: { read, next } = { read: 0, next: undefined } } = page.data ?? {};
  const isFirstPage = from === undefined || Number(from) <= Number(start);
  const isDeadLetter = query.subQueue !== undefined;
  const hasSessions = !query.sessionId && rows.some(({ sessionId }) => sessionId !== undefined);
  const isLoading = page.status === 'loading';

  const columns: Column<MessageRow>[] = [
    [
      'No.',
      'mono',
      ({ sequenceNumber: message }) => (
        <a class="row-link" id={`message-${message}`} href={linkWith({ message })}>
          {message}
        </a>
      ),
    ],
    query.onlyScheduled
      ? ['Due', 'muted', (row) => <Age time={row.scheduledTime} />]
      : ['Enqueued', 'muted', (row) => <Age time={row.enqueuedTime} />],
    !query.cause && ['Pattern', 'wide mono capped', (row) => <Text>{row.pattern}</Text>],
    hasSessions && ['Session', 'wide mono capped', (row) => <Text>{row.sessionId}</Text>],
    isDeadLetter && ['Error', 'widest error-cell', (row) => <Text>{row.error}</Text>],
    [
      'Body',
      'fill',
      ({ state, deliveryCount = 0, preview }) => (
        <>
          {!query.onlyScheduled && state !== 'active' && <span class="pill blue">{state}</span>}
          {!isDeadLetter && deliveryCount > 0 && <span class="pill amber">tried {deliveryCount}×</span>}{' '}
          <span class="mono muted">
            <Text>{preview}</Text>
          </span>
        </>
      ),
    ],
    rowAction !== undefined && ['Action', 'number', rowAction],
  ];
  const classOf = (row: MessageRow): string => (row.sequenceNumber === open ? 'selected' : '');
  const table = <Table rows={rows} columns={columns} keyOf={(row) => row.sequenceNumber} classOf={classOf} />;
  const nothing = isLoading ? (
    <Loading>Peeking at the messages…</Loading>
  ) : page.status !== 'done' ? undefined : next ? (
    <Empty icon="search" title={`None among the ${number(read)} messages that were read`} />
  ) : isFirstPage ? (
    empty
  ) : (
    <Empty icon="queue" title={`None from number ${from} on`} />
  );
  return (
    <div class={open ? 'split' : ''}>
      <div class="stack hides-behind-panel">
        <Failure error={page.error} retry={page.reload} />
        <div class="card">
          <div class="bar card-head">
            <ReadingStatus reading={page}>
              {page.data
                ? `${counted(rows.length, 'message')}${read > rows.length ? `, of ${number(read)} read` : ''}`
                : isLoading
                  ? 'Reading…'
                  : 'Nothing was read'}
            </ReadingStatus>
            {actions}
            {!isFirstPage && (
              <a class="button" href={linkWith({ from: start, message: undefined })}>
                First page
              </a>
            )}
            {next && !isLoading && (
              <a class="button" href={linkWith({ from: next, message: undefined })}>
                Next page
              </a>
            )}
          </div>
          {rows.length > 0 ? table : nothing}
        </div>
      </div>
      {open && (
        <MessagePanel key={open} entity={query.entity} subQueue={query.subQueue} sequenceNumber={open} />
      )}
    </div>
  );
}
