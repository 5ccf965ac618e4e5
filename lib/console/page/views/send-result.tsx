import type { VNode } from 'preact';
import { addressOf } from '../../../operations/notation.js';
import type { Recipient } from '../../../operations/routes/routes.js';
import { Code } from '../components/code.js';
import { EntityName, Text } from '../components/parts.js';
import { Note } from '../components/states.js';
import { Table } from '../components/table.js';
import { counted, number } from '../format.js';
import { linkTo } from '../router.js';

/** A stream may never end, so only its latest values are shown. */
const SHOWN_VALUES = 50;

export interface Sent {
  entity?: string;
  messageId?: string;
  sequenceNumber?: string;
  recipients?: Recipient[];
  /** `ms` is set once the reply has ended. */
  reply?: { values: string[]; handlerError?: string; ms?: number };
}

const VERDICTS = {
  yes: <span class="pill green">takes it</span>,
  perhaps: <span class="pill amber">perhaps</span>,
  no: <span class="pill">no</span>,
};

export function SendResult({ entity, messageId, sequenceNumber, recipients, reply }: Sent): VNode {
  return (
    <>
      {messageId && (
        <Note tone="green">
          <strong>{sequenceNumber ? 'Scheduled' : 'Sent'}</strong> as{' '}
          <span class="mono">
            <Text>{messageId}</Text>
          </span>
          .{' '}
          {sequenceNumber && (
            <a href={linkTo('scheduled', { entity, message: sequenceNumber })}>Show or cancel it</a>
          )}
        </Note>
      )}
      {recipients?.every(({ takes }) => takes === 'no') && (
        <Note tone="amber">Nobody would take this message. The broker would accept it, and drop it.</Note>
      )}
      {recipients && recipients.length > 0 && <Recipients recipients={recipients} />}
      {reply && <Reply {...reply} />}
    </>
  );
}

function Recipients({ recipients }: { recipients: Recipient[] }): VNode {
  return (
    <div class="card">
      <Table
        rows={recipients}
        keyOf={({ path }) => path}
        columns={[
          ['Recipient', 'fill', (recipient) => <RecipientLink {...recipient} />],
          ['Prediction', 'number', ({ takes }) => VERDICTS[takes]],
        ]}
      />
      {recipients.some(({ path }) => addressOf(path).subscription) && (
        <p class="card-foot muted small">
          The console has run the rules itself, because the broker does not tell.
        </p>
      )}
    </div>
  );
}

function RecipientLink({ path, takes, rule, forwardTo, isDisabled }: Recipient): VNode {
  const notes = [
    rule && `by the rule ${rule}`,
    forwardTo && `forwards to ${forwardTo}`,
    isDisabled && 'disabled',
  ];
  return (
    <>
      <a class="row-link" href={linkTo(takes === 'yes' ? 'messages' : 'settings', { entity: path })}>
        <EntityName path={path} />
      </a>{' '}
      <span class="muted small">{notes.filter(Boolean).join(', ')}</span>
    </>
  );
}

function Reply({ values, handlerError, ms }: NonNullable<Sent['reply']>): VNode {
  return (
    <>
      {ms !== undefined && (
        <Note tone={handlerError ? 'red' : 'green'}>
          <strong>
            {handlerError
              ? 'The handler failed'
              : `The handler replied with ${counted(values.length, 'value')}`}
          </strong>{' '}
          after {number(Math.round(ms))} ms.
        </Note>
      )}
      {values.length > SHOWN_VALUES && <p class="muted small">These are the latest {SHOWN_VALUES} values.</p>}
      {values.slice(-SHOWN_VALUES).map((json, index) => (
        <Code key={index} text={json} label={`Reply ${index + 1}`} />
      ))}
      {handlerError && <Code text={handlerError} label="The handler's error" />}
    </>
  );
}
