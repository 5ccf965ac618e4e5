import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { call, type Result } from '../api.js';
import { Code } from '../components/code.js';
import { Icon } from '../components/icon.js';
import { Age, Text } from '../components/parts.js';
import { Empty, Failure, Loading, Note, ReadingStatus } from '../components/states.js';
import { Table } from '../components/table.js';
import { counted, number } from '../format.js';
import { linkTo, navigate, type Params } from '../router.js';
import { useAction, useCall } from '../use-call.js';
import { MessageList } from './message-list.js';

const FIRST_LIMIT = 10_000;

export function SessionsView({ entity, params }: { entity: string; params: Params }): VNode {
  const { session } = params;
  if (session) return <Session key={session} entity={entity} params={params} />;
  return <Sessions entity={entity} />;
}

function Sessions({ entity }: { entity: string }): VNode {
  const [limit, setLimit] = useState(FIRST_LIMIT);
  const reading = useCall('sessions', { entity, limit });
  const { sessions = [], sessionCount = 0, parked = [], coverage } = reading.data ?? {};
  const isDone = reading.status === 'done';
  const open = (event: SubmitEvent): void => {
    event.preventDefault();
    const session = new FormData(event.target as HTMLFormElement).get('session') as string;
    navigate(linkTo('sessions', { entity, session }));
  };
  const sessionCell = ({ sessionId, deliveryCount }: (typeof sessions)[number]): VNode => (
    <>
      {sessionLink(entity, sessionId)}{' '}
      {parked.some((each) => each.sessionId === sessionId) ? (
        <span class="pill red">parked</span>
      ) : (
        deliveryCount > 0 && <span class="pill amber">tried {deliveryCount}×</span>
      )}
    </>
  );
  return (
    <>
      <Failure error={reading.error} retry={reading.reload} />
      {parked.length > 0 && <Parked entity={entity} parked={parked} />}
      <div class="card">
        <div class="bar card-head">
          <ReadingStatus reading={reading}>
            {coverage
              ? `${counted(sessionCount, 'session')}, among ${coverage.next ? 'the first' : 'all'} ${counted(coverage.read, 'message')}`
              : 'Sessions'}
          </ReadingStatus>
          {isDone && coverage?.next && (
            <button onClick={() => setLimit(10 * limit)}>Read up to {number(10 * limit)}</button>
          )}
          <form class="bar" onSubmit={open}>
            <input
              type="search"
              name="session"
              class="filter"
              aria-label="Session id"
              placeholder="Session id"
              required
            />
            <button>Open</button>
          </form>
        </div>
        {sessions.length === 0 && reading.status === 'loading' && <Loading>Looking for sessions…</Loading>}
        {sessions.length === 0 && isDone && (
          <Empty icon="queue" title="No session has messages">
            A session without messages may still have state. To read it, open the session by its id.
          </Empty>
        )}
        {sessions.length > 0 && (
          <Table
            rows={sessions}
            keyOf={({ sessionId }) => sessionId}
            columns={[
              ['Session', 'fill', sessionCell],
              ['Next pattern', 'wide mono capped', ({ pattern }) => <Text>{pattern}</Text>],
              ['Messages', 'number', ({ messages }) => number(messages)],
              ['Oldest', 'number muted', ({ oldest }) => <Age time={oldest} />],
            ]}
          />
        )}
        {sessionCount > sessions.length && (
          <p class="card-foot muted">These are the {sessions.length} that have waited longest.</p>
        )}
      </div>
    </>
  );
}

function sessionLink(entity: string, session: string, message?: string): VNode {
  return (
    <a class="row-link mono" href={linkTo('sessions', { entity, session, message })}>
      <Text>{session}</Text>
    </a>
  );
}

function Parked({ entity, parked }: { entity: string; parked: Result<'sessions'>['parked'] }): VNode {
  return (
    <div class="card">
      <div class="card-head">
        <h2>
          Parked sessions <span class="pill red">{number(parked.length)}</span>
        </h2>
        <p class="muted small">
          Each has stopped at a message that failed, until your app calls <code>server.resumeSession()</code>.
        </p>
      </div>
      <Table
        rows={parked}
        keyOf={({ sessionId }) => sessionId}
        columns={[
          ['Session', 'mono capped', (each) => sessionLink(entity, each.sessionId, each.sequenceNumber)],
          [
            'Error',
            'fill',
            ({ description, reason }) => <Text>{description.split('\n', 1)[0] || reason}</Text>,
          ],
          ['Waiting behind', 'number wide', ({ waiting }) => number(waiting)],
          ['Parked', 'number wide muted', ({ parkedAt }) => <Age time={parkedAt} />],
        ]}
      />
    </div>
  );
}

function Session({ entity, params }: { entity: string; params: Params }): VNode {
  const sessionId = params.session!;
  const { run, isBusy, error } = useAction();
  const [state, setState] = useState<Result<'sessionState'> | undefined>(undefined);
  const readState = (): void => {
    setState(undefined);
    run(() => call('sessionState', { entity, sessionId }).then(setState));
  };
  return (
    <>
      <div class="stack hides-behind-panel">
        <div class="bar end">
          <div class="grow cause">
            <a class="small" href={linkTo('sessions', { entity })}>
              <Icon name="back" /> All sessions
            </a>
            <h2>
              Session <Text>{sessionId}</Text>
            </h2>
          </div>
          <span class="muted small">Reading the state locks the session for a moment.</span>
          <button aria-busy={isBusy} onClick={readState}>
            {isBusy ? <span class="spinner" /> : <Icon name="lock" />} Read its state
          </button>
        </div>
        <Failure error={error} />
        {state &&
          (state.json === undefined ? (
            <Note>This session has no state.</Note>
          ) : (
            <Code text={state.json} label="State" />
          ))}
      </div>
      <MessageList
        query={{ entity, sessionId: [sessionId] }}
        params={params}
        empty={<Empty icon="queue" title="This session has no messages" />}
      />
    </>
  );
}
