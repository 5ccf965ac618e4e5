import type { VNode } from 'preact';
import { useRef, useState } from 'preact/hooks';
import type { FlowMessage } from '../../flow.js';
import { call, type Result } from '../api.js';
import { ConfirmDialog } from '../changes/dialogs.js';
import { Icon } from '../components/icon.js';
import { DialogButton } from '../components/parts.js';
import { Empty, Failure, Loading } from '../components/states.js';
import { counted, duration, number } from '../format.js';
import { useNamespace } from '../namespace.js';
import { useAction, usePolling } from '../use-call.js';
import { LiveMessage, isUnreceived, type Broker } from './live-message.js';

const POLL_MS = 400;
const CLOCK_STEPS_MS = [60_000, 3_600_000, 86_400_000];

type Flow = Omit<Result<'flow'>, 'changed'> & { messages: FlowMessage[] };

export function LiveView(): VNode {
  if (useNamespace().isEmulator) return <Live />;
  return (
    <Empty icon="pulse" title="Only the emulator can show messages live" heading="h1">
      Run <code>npx nestjs-servicebus emulator --console</code> for this view.
    </Empty>
  );
}

function Live(): VNode {
  const [isPaused, setPaused] = useState(false);
  const [onlyUnreceived, setOnlyUnreceived] = useState(false);
  const [filter, setFilter] = useState('');
  const { data: flow, error } = useFlow(!isPaused);
  const { messages = [], now = Date.now(), pathsWithReceiver = [] } = flow ?? {};
  const broker: Broker = { now, pathsWithReceiver: new Set(pathsWithReceiver) };

  const unreceived = messages.filter((message) => isUnreceived(message, broker));
  const shown = (onlyUnreceived ? unreceived : messages).filter(
    ({ sentTo, pattern, messageId, sessionId, body }) =>
      [sentTo, pattern, messageId, sessionId, body].join(' ').toLowerCase().includes(filter.toLowerCase()),
  );
  return (
    <>
      <div class="bar">
        <h1 class="grow">Live</h1>
        <EmulatorControls />
      </div>
      <Failure error={error} />
      <div class="card">
        <div class="bar card-head">
          <input
            type="search"
            class="filter"
            aria-label="Filter the messages"
            placeholder="Filter  ( / )"
            value={filter}
            onInput={(event) => setFilter(event.currentTarget.value)}
          />
          <button aria-pressed={onlyUnreceived} onClick={() => setOnlyUnreceived(!onlyUnreceived)}>
            Nobody received{' '}
            <span class={`pill ${unreceived.length > 0 ? 'red' : ''}`}>{number(unreceived.length)}</span>
          </button>
          <span class="grow muted">The latest {counted(messages.length, 'message')}, grouped by trace</span>
          <button onClick={() => setPaused(!isPaused)}>
            <span class={`dot ${isPaused || error ? '' : 'on'}`} /> {isPaused ? 'Resume' : 'Pause'}
          </button>
        </div>
        {!flow && !error && <Loading>Connecting to the emulator…</Loading>}
        {flow && messages.length === 0 && (
          <Empty icon="pulse" title="Waiting for the first message">
            Whatever your apps send appears here at once. You can also <a href="/send">send one yourself</a>.
          </Empty>
        )}
        {messages.length > 0 && shown.length === 0 && <Empty icon="search" title="No message matches" />}
        {groupsOf(shown).map((group) => (
          <ul key={group[0].group} class="trace">
            {group.map((message) => (
              <LiveMessage key={message.number} message={message} broker={broker} />
            ))}
          </ul>
        ))}
      </div>
    </>
  );
}

function useFlow(isOn: boolean): { data?: Flow; error?: string } {
  const known = useRef({ version: 0, messages: new Map<number, FlowMessage>() }).current;
  const readChanges = async (signal: AbortSignal): Promise<Flow> => {
    const { changed, ...rest } = await call('flow', { since: known.version }, { signal });
    known.version = rest.version;
    for (const message of changed) known.messages.set(message.number, message);
    for (const number of known.messages.keys()) if (number < rest.firstNumber) known.messages.delete(number);
    return { ...rest, messages: [...known.messages.values()] };
  };
  return usePolling(readChanges, () => POLL_MS, { isOn });
}

/** The trace that began last comes first, and each has its messages in the order in which they were sent. */
function groupsOf(messages: FlowMessage[]): FlowMessage[][] {
  const groups = new Map<string, FlowMessage[]>();
  for (const message of messages) groups.set(message.group, [...(groups.get(message.group) ?? []), message]);
  return [...groups.values()].reverse();
}

function EmulatorControls(): VNode {
  const { counts, changed } = useNamespace();
  const { run, error } = useAction();
  const aheadMs = counts?.clockOffsetMs ?? 0;
  const confirm = (
    <ConfirmDialog
      title="Empty the emulator"
      confirm="Remove all messages"
      change={() => call('emptyEmulator', {})}
    >
      This removes every message, dead letter and session state. The entities stay, and your apps keep
      running.
    </ConfirmDialog>
  );
  return (
    <>
      <div class="bar" role="group" aria-label="Move the emulator's clock forward">
        <span class="muted">
          <Icon name="clock" />{' '}
          {aheadMs > 1000 ? `The clock is ${duration(aheadMs)} ahead` : 'Move the clock'}
        </span>
        {CLOCK_STEPS_MS.map((ms) => (
          <button key={ms} onClick={() => run(() => call('advanceClock', { ms }).then(changed))}>
            +{duration(ms)}
          </button>
        ))}
      </div>
      <DialogButton icon="trash" tone="danger" label="Empty" dialog={confirm} />
      <Failure error={error} />
    </>
  );
}
