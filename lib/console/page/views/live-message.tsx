import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { addressOf } from '../../../operations/notation.js';
import type { Copy, CopyState, FlowMessage } from '../../flow.js';
import { Code } from '../components/code.js';
import { Icon } from '../components/icon.js';
import { Fields, Text } from '../components/parts.js';
import { linkToMessage } from '../router.js';

export interface Broker {
  now: number;
  /** In lower case. */
  pathsWithReceiver: Set<string>;
}

/** A receiver of sessions has a link only while it holds one, so a new message is given this long to be taken. */
const PATIENCE_MS = 1000;
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });

const TONES: Record<CopyState, string> = {
  scheduled: 'blue',
  waiting: '',
  locked: 'blue',
  retrying: 'amber',
  completed: 'green',
  deferred: 'blue',
  'dead-lettered': 'red',
  expired: 'amber',
};

/** A scheduled message leaves without an event if it is cancelled, or if its topic drops it. */
function isGone({ state }: Copy, { dueAt = 0 }: FlowMessage, { now }: Broker): boolean {
  return state === 'scheduled' && dueAt + PATIENCE_MS < now;
}

function hasNoReceiver({ state, path, deliveries }: Copy, { sentAt }: FlowMessage, broker: Broker): boolean {
  const hasWaited = state === 'waiting' && deliveries === 0 && sentAt + PATIENCE_MS < broker.now;
  return hasWaited && !broker.pathsWithReceiver.has(path.toLowerCase());
}

export function isUnreceived(message: FlowMessage, broker: Broker): boolean {
  return message.copies.every(
    (copy) =>
      hasNoReceiver(copy, message, broker) ||
      isGone(copy, message, broker) ||
      (copy.state === 'expired' && copy.deliveries === 0),
  );
}

export function LiveMessage({ message, broker }: { message: FlowMessage; broker: Broker }): VNode {
  const { sentAt, sentTo, kind, pattern, messageId, sessionId, body, copies } = message;
  const [isOpen, setOpen] = useState(false);
  return (
    <li class={isUnreceived(message, broker) ? 'unreceived' : ''}>
      <button class="live-summary" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
        <span class="faint mono">{TIME.format(sentAt)}</span>
        <span class="mono pattern">
          {kind === 'reply' ? <span class="muted">↩ reply</span> : <Text>{pattern}</Text>}
        </span>
        <span class="muted">
          {kind === 'request' ? 'request to' : 'to'} {sentTo}
        </span>
      </button>
      <div class="bar copies">
        {copies.length === 0 && (
          <span class="pill red">
            <Icon name="warning" /> Nobody received it: no subscription matched
          </span>
        )}
        {copies.map((copy) => (
          <CopyPill key={`${copy.path} ${copy.sequenceNumber}`} {...{ copy, message, broker }} />
        ))}
      </div>
      {isOpen && (
        <div class="stack live-details">
          <Code text={body} label={`Body of ${messageId}`} />
          <Fields
            entries={[
              ['Message id', messageId],
              ['Session', sessionId],
              ...copies.map(({ path, error }): [string, string | undefined] => [`Error in ${path}`, error]),
            ]}
          />
        </div>
      )}
    </li>
  );
}

function CopyPill({ copy, message, broker }: { copy: Copy; message: FlowMessage; broker: Broker }): VNode {
  const { path, state, deliveries, sequenceNumber, error } = copy;
  const name =
    path.toLowerCase() === message.sentTo.toLowerCase() ? '' : `${addressOf(path).subscription ?? path}: `;
  if (isGone(copy, message, broker))
    return <span class="pill amber">{name}cancelled, or nobody received it</span>;
  const isIdle = hasNoReceiver(copy, message, broker);
  const text = `${name}${isIdle ? 'waiting, with no receiver' : state}${deliveries > 1 ? `, delivery ${deliveries}` : ''}`;
  const pill = { class: `pill ${isIdle ? 'amber' : TONES[state]}`, title: error };
  if (state === 'completed' || state === 'expired') return <span {...pill}>{text}</span>;
  return (
    <a
      {...pill}
      href={linkToMessage(path, state === 'dead-lettered' ? 'deadLetter' : undefined, sequenceNumber)}
    >
      {text}
    </a>
  );
}
