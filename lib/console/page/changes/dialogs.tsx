import type { ComponentChildren, VNode } from 'preact';
import type { MessageRow } from '../../api/rows.js';
import { call } from '../api.js';
import { Dialog } from '../components/dialog.js';
import { DialogButton, EntityName, fullTime } from '../components/parts.js';
import { Failure, Note } from '../components/states.js';
import { counted } from '../format.js';
import { useNamespace } from '../namespace.js';
import { useAction, useCall } from '../use-call.js';
import { ChangeDialog } from './change-dialog.js';
import type { DeadLetters } from './resubmit-dialog.js';

const DELETE = { verb: 'Delete', done: 'deleted', isDestructive: true };

export function PurgeDialog({ selection }: { selection: DeadLetters }): VNode {
  const preview = useCall('previewPurge', selection);
  return (
    <ChangeDialog title="Purge dead letters" change={{ ...DELETE, noun: 'dead letter' }} preview={preview}>
      {({ total }) => (
        <Note tone="amber">
          This deletes <strong>{counted(total, 'dead letter')}</strong> of{' '}
          <EntityName path={selection.entity} /> for good. Download them first if you may want to send them
          later.
        </Note>
      )}
    </ChangeDialog>
  );
}

export function PurgeActiveDialog({ entity }: { entity: string }): VNode {
  const preview = useCall('previewPurgeActive', { entity });
  return (
    <ChangeDialog title="Purge active messages" change={{ ...DELETE, noun: 'message' }} preview={preview}>
      {({ total }) => (
        <Note tone="amber">
          This deletes <strong>{counted(total, 'message')}</strong> of <EntityName path={entity} /> for good,
          and no handler will see them. Scheduled and deferred messages stay, and so do those that arrive from
          now on.
        </Note>
      )}
    </ChangeDialog>
  );
}

export function RestoreDialog({ to, json }: { to: string; json: string }): VNode {
  const change = { verb: 'Send', done: 'sent', noun: 'message' };
  const preview = useCall('previewRestore', { to, json });
  return (
    <ChangeDialog title="Send saved messages" change={change} preview={preview}>
      {({ total }) => (
        <p>
          This sends <strong>{counted(total, 'message')}</strong> to <strong>{to}</strong>, each with a new
          id. If that is a topic, every subscription whose rules match gets them.
        </p>
      )}
    </ChangeDialog>
  );
}

interface ConfirmDialogProps {
  title: string;
  /** The text of the button that makes the change. */
  confirm: string;
  change: () => Promise<unknown>;
  children: ComponentChildren;
}

/** Asks before a change that is done in one step. */
export function ConfirmDialog({ title, confirm, change, children }: ConfirmDialogProps): VNode {
  const { showDialog, changed } = useNamespace();
  const { run, isBusy, error } = useAction();
  const apply = async (): Promise<void> => {
    await change().finally(changed);
    showDialog(undefined);
  };
  const buttons = (
    <>
      <button onClick={() => showDialog(undefined)}>Go back</button>
      <button class="danger solid" aria-busy={isBusy} onClick={() => run(apply)}>
        {confirm}
      </button>
    </>
  );
  return (
    <Dialog title={title} buttons={buttons}>
      <p>{children}</p>
      <Failure error={error} />
    </Dialog>
  );
}

type Scheduled = Pick<MessageRow, 'sequenceNumber' | 'scheduledTime'>;

export function CancelButton({ entity, message }: { entity: string; message: Scheduled }): VNode {
  const { sequenceNumber, scheduledTime } = message;
  const dialog = (
    <ConfirmDialog
      title={`Cancel scheduled message ${sequenceNumber}`}
      confirm="Cancel the message"
      change={() => call('cancelScheduled', { entity, sequenceNumber })}
    >
      It is due in <strong>{entity}</strong> on {fullTime(scheduledTime!)}. Cancelling deletes it for good.
    </ConfirmDialog>
  );
  return <DialogButton icon="close" tone="danger" label="Cancel" dialog={dialog} />;
}
