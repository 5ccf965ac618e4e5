import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { addressOf } from '../../../operations/notation.js';
import type { Preview } from '../../api/changing.js';
import type { Input } from '../api.js';
import { Diff } from '../components/code.js';
import { Command, Destinations, EntityName } from '../components/parts.js';
import { Note } from '../components/states.js';
import { Table, type Column } from '../components/table.js';
import { counted, number, quoted } from '../format.js';
import { useCall } from '../use-call.js';
import { ChangeDialog } from './change-dialog.js';

export type DeadLetters = Input<'previewPurge'>;

interface ResubmitDialogProps {
  selection: DeadLetters;
  /** The new body, and the two texts whose diff the user has seen. */
  correction?: { body: string; before: string; after: string; editAgain: () => void };
}

const RECIPIENT_COLUMNS: Column<NonNullable<Preview['recipients']>[number]>[] = [
  [
    'Who will get them',
    'fill',
    ({ path, forwardTo }) => (
      <>
        <EntityName path={path} /> {forwardTo && <span class="muted">forwards to {forwardTo}</span>}
      </>
    ),
  ],
  [
    'Copies',
    'number',
    ({ yes, perhaps }) => number(yes) + (perhaps > 0 ? ` to ${number(yes + perhaps)}` : ''),
  ],
];

export function ResubmitDialog({ selection, correction }: ResubmitDialogProps): VNode {
  // Transfer dead letters were on their way to another entity, which only the user can name.
  const [to, setTo] = useState(selection.transfer ? '' : addressOf(selection.entity).entity);
  const [typed, setTyped] = useState(to);
  // A preview for another destination than the one in the field must not be confirmed.
  const preview = useCall(
    'previewResubmit',
    to && to === typed.trim() ? { ...selection, to, body: correction?.body } : undefined,
  );

  const form = (
    <>
      {correction && (
        <div>
          <Diff before={correction.before} after={correction.after} />
          <button class="link" onClick={correction.editAgain}>
            Edit again
          </button>
        </div>
      )}
      <form
        class="bar end"
        onSubmit={(event) => {
          event.preventDefault();
          setTo(typed.trim());
        }}
      >
        <label class="grow">
          Send to this queue or topic
          <input
            list="resubmit-to"
            value={typed}
            required
            onInput={(event) => setTyped(event.currentTarget.value)}
          />
        </label>
        {preview.status === 'idle' && <button>Preview</button>}
        <Destinations id="resubmit-to" />
      </form>
    </>
  );
  return (
    <ChangeDialog
      title={correction ? 'Resubmit with a corrected body' : 'Resubmit dead letters'}
      change={{ verb: 'Resubmit', done: 'resubmitted', noun: 'dead letter' }}
      {...{ preview, form }}
    >
      {(found) => <Recipients preview={found} selection={selection} correction={correction} />}
    </ChangeDialog>
  );
}

function Recipients({ preview, selection, correction }: ResubmitDialogProps & { preview: Preview }): VNode {
  const { recipients = [], mayHaveOtherRecipients } = preview;
  const isOwn = (path: string): boolean => path.toLowerCase() === selection.entity.toLowerCase();
  const others = recipients.filter(({ path, yes, perhaps }) => !isOwn(path) && yes + perhaps > 0);
  const fansOut = recipients.some(({ path }) => isOwn(path)) && (others.length > 0 || mayHaveOtherRecipients);
  return (
    <>
      {recipients.length > 0 && (
        <div class="card">
          <Table
            rows={recipients}
            columns={RECIPIENT_COLUMNS}
            keyOf={({ path }) => path}
            classOf={({ yes, perhaps }) => (yes + perhaps === 0 ? 'faint' : '')}
          />
        </div>
      )}
      {fansOut && (
        <Note tone="amber">
          <p>
            Service Bus cannot send to one subscription, so{' '}
            <strong>
              {mayHaveOtherRecipients
                ? 'other subscriptions may'
                : `${counted(others.length, 'other subscription')} will`}{' '}
              get a second copy
            </strong>
            .{' '}
            {!correction &&
              'To run only your own handlers, replay the dead letters through your app instead:'}
          </p>
          {!correction && <Command>{replayCommandFor(selection)}</Command>}
        </Note>
      )}
      <p class="muted small">
        {recipients.some(({ path }) => addressOf(path).subscription) &&
          'This is a prediction from the present rules. '}
        Each copy gets a new message id. A dead letter is removed only after the broker has accepted its copy.
      </p>
    </>
  );
}

function replayCommandFor({ entity, cause = [], sequenceNumber = [] }: DeadLetters): string {
  const filters = [
    ...cause.map((id) => `--cause ${quoted(id)}`),
    ...sequenceNumber.map((n) => `--sequence-number ${quoted(n)}`),
  ];
  return ['npx nestjs-servicebus dead-letters replay', quoted(entity), ...filters].join(' ');
}
