import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import { call } from '../api.js';
import { RestoreDialog } from '../changes/dialogs.js';
import { Icon } from '../components/icon.js';
import { ReadOnlyHint, WriteButton } from '../components/parts.js';
import { Empty, Failure, Loading } from '../components/states.js';
import { useNamespace } from '../namespace.js';
import type { Params } from '../router.js';
import { useAction } from '../use-call.js';
import { DraftFields, EMPTY_DRAFT, inputOf } from './send-draft.js';
import { SendResult, type Sent } from './send-result.js';

/** The draft outlasts the view, so that the user can look at an entity and come back to it. */
let keptDraft = EMPTY_DRAFT;

export function SendView({ params }: { params: Params }): VNode {
  const { changed, showDialog, allowWrites } = useNamespace();
  const [draft, setDraft] = useState({ ...keptDraft, entity: params.to ?? keptDraft.entity });
  const [result, setResult] = useState<Sent | undefined>(undefined);
  const { run, stop, isBusy, error } = useAction();
  const form = useRef<HTMLFormElement>(null);
  const file = useRef<HTMLInputElement>(null);
  useEffect(() => void (keptDraft = draft), [draft]);

  const start = (work: (signal: AbortSignal) => Promise<void>): void => {
    if (isBusy || !form.current!.reportValidity()) return;
    setResult(undefined);
    run(work);
  };
  const predict = async (): Promise<void> => setResult({ recipients: await call('predict', inputOf(draft)) });
  const send = async (): Promise<void> => {
    setResult({ entity: draft.entity.trim(), ...(await call('send', inputOf(draft))) });
    changed();
  };
  const request = async (signal: AbortSignal): Promise<void> => {
    const startedAt = performance.now();
    const values: string[] = [];
    setResult({ reply: { values } });
    const { handlerError } = await call('request', inputOf(draft), {
      signal,
      onLine: ({ item }) => item && values.push(item as string) && setResult({ reply: { values } }),
    });
    setResult({ reply: { values, handlerError, ms: performance.now() - startedAt } });
  };
  const restore = async (): Promise<void> => {
    const json = await file.current!.files![0].text();
    file.current!.value = '';
    showDialog(<RestoreDialog to={draft.entity.trim()} json={json} />);
  };

  return (
    <>
      <h1>Send</h1>
      <div class="columns">
        <form ref={form} class="card card-body stack" onSubmit={(event) => event.preventDefault()}>
          <DraftFields draft={draft} onChange={setDraft} />
          <div class="bar">
            <WriteButton icon="send" tone="primary" onClick={() => start(send)}>
              Send
            </WriteButton>
            <WriteButton icon="again" onClick={() => start(request)}>
              Send as a request
            </WriteButton>
            <button type="button" onClick={() => start(predict)}>
              <Icon name="topic" /> Who would take it?
            </button>
          </div>
          <ReadOnlyHint />
          {allowWrites && (
            <p class="muted small">
              Or{' '}
              <button
                type="button"
                class="link"
                onClick={() => form.current!.reportValidity() && file.current!.click()}
              >
                send dead letters from a downloaded file
              </button>
              .
              <input ref={file} type="file" accept=".json" hidden onChange={() => run(restore)} />
            </p>
          )}
        </form>
        <section class="stack" aria-label="Result" aria-live="polite">
          <Failure error={error} />
          {result && <SendResult {...result} />}
          {isBusy && (
            <Loading>
              {result?.reply ? 'Waiting for the reply… ' : 'Waiting for the broker…'}
              {result?.reply && <button onClick={stop}>Stop waiting</button>}
            </Loading>
          )}
          {!result && !isBusy && !error && (
            <Empty icon="send" title="Nothing has been sent yet">
              A request calls a <code>@MessagePattern</code> handler, and its reply appears here. For a topic,
              you see which subscriptions take the message.
            </Empty>
          )}
        </section>
      </div>
    </>
  );
}
