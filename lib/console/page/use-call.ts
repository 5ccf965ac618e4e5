import { createContext } from 'preact';
import { useContext, useEffect, useRef, useState } from 'preact/hooks';
import type { Progress } from '../../operations/operation.js';
import { call, type CallName, type Input, type Result } from './api.js';

/** It counts the changes made through this page. After each, whatever is on screen is read again. */
export const ChangeCount = createContext(0);

interface State<Data> {
  /** While it is loading, and after a stop or an error, this is what has been read so far. */
  data?: Data;
  error?: string;
  progress?: Progress;
  status: 'idle' | 'loading' | 'done' | 'stopped' | 'failed';
}

export interface Reading<Data> extends State<Data> {
  stop: () => void;
  reload: () => void;
}

/** Makes the call whenever its input changes, and ends it when the component goes. Without an input it rests. */
export function useCall<Name extends CallName>(
  name: Name,
  input: Input<Name> | undefined,
): Reading<Result<Name>> {
  type Current = State<Result<Name>> & { key?: string };
  const key = input && JSON.stringify([name, input]);
  const changes = useContext(ChangeCount);
  const [reloads, setReloads] = useState(0);
  const [state, setState] = useState<Current>({ status: 'idle' });
  const running = useRef<AbortController | undefined>(undefined);

  useEffect(() => {
    if (!input) return undefined;
    const { signal } = (running.current = new AbortController());
    const update = (change: Partial<Current>): void => {
      if (!signal.aborted) setState((old) => ({ ...old, ...change }));
    };
    setState({ key, status: 'loading' });
    call(name, input, {
      signal,
      onLine: ({ progress, partial }) => update({ progress, data: partial }),
    }).then(
      (data) => update({ data, status: 'done' }),
      (error: Error) => update({ error: error.message, status: 'failed' }),
    );
    return () => running.current?.abort();
  }, [key, changes, reloads]);

  return {
    // For one render after the input has changed, the state is still that of the old input.
    ...(state.key === key ? state : { status: input ? 'loading' : 'idle' }),
    stop() {
      running.current?.abort();
      setState((old) => ({ ...old, status: 'stopped' }));
    },
    reload: () => setReloads((count) => count + 1),
  };
}

interface Polled<Data> {
  /** The latest answer. It stays when a later call fails. */
  data?: Data;
  error?: string;
}

/** Repeats `ask`, with a pause that may depend on its answer. A hidden tab asks for nothing. */
export function usePolling<Data>(
  ask: (signal: AbortSignal) => Promise<Data>,
  pauseMsAfter: (data?: Data) => number,
  { isOn = true, restart = 0 },
): Polled<Data> {
  const [state, setState] = useState<Polled<Data>>({});
  useEffect(() => {
    const ended = new AbortController();
    const { signal } = ended;
    let timer: number | undefined;
    const poll = async (): Promise<void> => {
      if (document.hidden)
        return document.addEventListener('visibilitychange', () => void poll(), { once: true, signal });
      const latest: Polled<Data> = await ask(signal).then(
        (data) => ({ data }),
        (error: Error) => ({ error: error.message }),
      );
      if (signal.aborted) return;
      setState(({ data }) => ({ data, ...latest }));
      timer = window.setTimeout(() => void poll(), pauseMsAfter(latest.data));
    };
    if (isOn) void poll();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [isOn, restart]);
  return state;
}

interface Action {
  isBusy: boolean;
  error?: string;
  /** The signal aborts on `stop`, and when the component goes. */
  run: (work: (signal: AbortSignal) => Promise<unknown>) => void;
  stop: () => void;
}

/** The state of something that a button starts. */
export function useAction(): Action {
  const [state, setState] = useState<Pick<Action, 'isBusy' | 'error'>>({ isBusy: false });
  const running = useRef<AbortController | undefined>(undefined);
  const stop = (): void => running.current?.abort();
  useEffect(() => stop, []);
  return {
    ...state,
    stop,
    run(work) {
      if (state.isBusy) return;
      setState({ isBusy: true });
      const { signal } = (running.current = new AbortController());
      work(signal).then(
        () => setState({ isBusy: false }),
        (error: Error) => setState({ isBusy: false, error: signal.aborted ? undefined : error.message }),
      );
    },
  };
}
