import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { call, type Input } from '../api.js';
import { Icon } from '../components/icon.js';
import { Failure } from '../components/states.js';
import { number } from '../format.js';
import { useAction } from '../use-call.js';

const KEEP_FILE_MS = 60_000;

/** Saves messages in the form that `dead-letters show --json` prints. While it runs, the button stops it. */
export function DownloadButton({ selection }: { selection: Input<'download'> }): VNode {
  const { run, stop, isBusy, error } = useAction();
  const [count, setCount] = useState(0);

  const download = async (signal: AbortSignal): Promise<void> => {
    const parts: string[] = [];
    setCount(0);
    await call('download', selection, {
      signal,
      onLine({ item }) {
        if (item) parts.push(`${parts.length > 0 ? ',' : ''}\n${JSON.stringify(item)}`);
        else setCount(parts.length);
      },
    });
    const { entity, isLive, cause = [], sequenceNumber = [] } = selection;
    const name = [entity, isLive ? 'message' : 'dead-letters', ...cause, ...sequenceNumber].join('-');
    save(
      new Blob(['[', ...parts, '\n]\n'], { type: 'application/json' }),
      `${name.replace(/[^\w.-]/g, '-')}.json`,
    );
  };
  return (
    <>
      <button onClick={() => (isBusy ? stop() : run(download))}>
        {isBusy ? <span class="spinner" /> : <Icon name="download" />}{' '}
        {isBusy ? `Stop at ${number(count)}` : 'Download'}
      </button>
      <Failure error={error} />
    </>
  );
}

function save(file: Blob, download: string): void {
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement('a'), { href, download }).click();
  setTimeout(() => URL.revokeObjectURL(href), KEEP_FILE_MS);
}
