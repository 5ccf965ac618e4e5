import type { VNode } from 'preact';
import { CancelButton, PurgeActiveDialog } from '../changes/dialogs.js';
import { DialogButton, ReadOnlyHint } from '../components/parts.js';
import { Empty } from '../components/states.js';
import type { Params } from '../router.js';
import { MessageList } from './message-list.js';

export function MessagesView({ entity, params }: { entity: string; params: Params }): VNode {
  const purge = <PurgeActiveDialog entity={entity} />;
  return (
    <MessageList
      query={{ entity }}
      params={params}
      empty={<Empty icon="check" title="No messages are waiting" />}
      actions={<DialogButton icon="trash" tone="danger" label="Purge" dialog={purge} />}
    />
  );
}

export function ScheduledView({ entity, params }: { entity: string; params: Params }): VNode {
  return (
    <>
      <ReadOnlyHint />
      <MessageList
        query={{ entity, onlyScheduled: true }}
        params={params}
        empty={<Empty icon="clock" title="No scheduled messages" />}
        rowAction={(row) => <CancelButton entity={entity} message={row} />}
      />
    </>
  );
}
