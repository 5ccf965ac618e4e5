import type { ComponentChildren, VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { Preview } from '../../api/changing.js';
import type { AnswerLine } from '../../call.js';
import { call, type Result } from '../api.js';
import { Dialog } from '../components/dialog.js';
import { Failure, Loading, Note } from '../components/states.js';
import { counted, number, visible } from '../format.js';
import { useNamespace } from '../namespace.js';
import type { Reading } from '../use-call.js';

/** The words are such as `Resubmit`, `resubmitted` and `dead letter`. */
type Change = { verb: string; done: string; noun: string; isDestructive?: boolean };

interface ChangeDialogProps {
  title: string;
  preview: Reading<Preview>;
  change: Change;
  /** What the user can still choose. */
  form?: ComponentChildren;
  /** What the preview has found. */
  children: (preview: Preview) => ComponentChildren;
}

/** Takes a change from its preview, through its progress, to its outcome. */
export function ChangeDialog({ title, preview, change, form, children }: ChangeDialogProps): VNode {
  const { showDialog, changed } = useNamespace();
  const [run, setRun] = useState<{ done: number; isStopping?: boolean } | undefined>(undefined);
  const [outcome, setOutcome] = useState<Result<'apply'> | Error | undefined>(undefined);
  const { plan = '', total = 0, refused = 0 } = preview.data ?? {};
  const isRunning = run !== undefined && !outcome;

  // Leaving the page stops the run.
  useEffect(() => {
    const ask = (event: Event): void => event.preventDefault();
    if (isRunning) addEventListener('beforeunload', ask);
    return () => removeEventListener('beforeunload', ask);
  }, [isRunning]);

  const start = (): void => {
    setRun({ done: 0 });
    const onLine = ({ progress }: AnswerLine): unknown =>
      progress?.total && setRun((old) => ({ ...old, done: progress.done }));
    call('apply', { plan }, { onLine }).then(setOutcome, setOutcome);
  };
  const stop = (): void => {
    setRun((old) => ({ ...old!, isStopping: true }));
    call('stop', { plan }).catch(setOutcome);
  };
  const close = (): void => {
    showDialog(undefined);
    if (run) changed();
  };

  // The first button stays the same element throughout, so that it keeps the keyboard's focus.
  const buttons = (
    <>
      <button onClick={isRunning ? stop : close}>{isRunning ? 'Stop' : outcome ? 'Close' : 'Cancel'}</button>
      {!run && (
        <button
          class={change.isDestructive ? 'danger solid' : 'primary'}
          disabled={preview.status !== 'done' || total === refused}
          onClick={(event) => {
            (event.currentTarget.previousElementSibling as HTMLElement).focus();
            start();
          }}
        >
          {change.verb} {preview.data && counted(total - refused, change.noun)}
        </button>
      )}
    </>
  );
  return (
    <Dialog title={title} buttons={buttons} onEscape={isRunning ? stop : close}>
      {!run && form}
      {!run && <PreviewState preview={preview} change={change} children={children} />}
      {isRunning && (
        <div class="stack" role="status">
          <progress max={total} value={run.done || undefined} aria-label="Progress" />
          <p>
            {number(run.done)} of {counted(total, change.noun)} {change.done}.{' '}
            <span class="muted">
              {run.isStopping
                ? 'Finishing those that are under way…'
                : 'You can stop at any time. The rest then stay as they are.'}
            </span>
          </p>
        </div>
      )}
      {outcome instanceof Error ? (
        <Failure error={outcome.message} />
      ) : (
        outcome && <Outcome outcome={outcome} change={change} />
      )}
    </Dialog>
  );
}

function PreviewState({
  preview,
  change: { noun },
  children,
}: Omit<ChangeDialogProps, 'title'>): VNode | null {
  const { data, error, progress, status } = preview;
  if (status === 'idle') return null;
  if (error) return <Failure error={error} retry={preview.reload} />;
  if (!data)
    return (
      <Loading>Checking, and changing nothing yet… {progress && `${number(progress.done)} read`}</Loading>
    );
  if (data.total === 0) return <Note>There is no such {noun} any more.</Note>;
  const { ahead, refused = 0, notices } = data;
  return (
    <>
      {children(data)}
      {refused > 0 && (
        <Note tone="amber">
          {counted(refused, noun)} cannot be sent, and will stay.
          <Notices notices={notices} />
        </Note>
      )}
      {ahead && ahead.count >= ahead.limit ? (
        <Note tone="amber">
          {number(ahead.count)} other dead letters lie ahead of the last of these. Service Bus hands them out
          from the front, and one run can hold only {number(ahead.limit)} others, so it will end early. Deal
          with the larger groups first, or with all dead letters at once.
        </Note>
      ) : (
        ahead &&
        ahead.count > 0 && (
          <p class="muted small">
            On the way, this locks {counted(ahead.count, 'other dead letter')}, which it gives back unchanged.
          </p>
        )
      )}
    </>
  );
}

function Outcome({ outcome, change }: { outcome: Result<'apply'>; change: Change }): VNode {
  const { done, total, wasStopped, error, notices } = outcome;
  const isUnexplained = done < total && !wasStopped && !error && notices.length === 0;
  return (
    <div class="stack" role="status">
      <Note tone={done === total ? 'green' : 'amber'}>
        <strong>
          {wasStopped && 'Stopped. '}
          {number(done)} of {counted(total, change.noun)} {change.done}.
        </strong>
        {isUnexplained && (
          <p>The others could not be reached: another receiver holds them, or has taken them.</p>
        )}
        <Notices notices={notices} />
      </Note>
      <Failure error={error} />
    </div>
  );
}

function Notices({ notices = [] }: { notices?: string[] }): VNode {
  return (
    <ul class="notices">
      {notices.map((notice) => (
        <li key={notice}>{visible(notice)}</li>
      ))}
    </ul>
  );
}
