import { ignore } from './timers.js';

type OnAbort = (reason: unknown) => void;

/** Adds one listener to a signal, however many sends share it. Node warns at 11 listeners, and each new one takes longer to add. */
export class AbortWatch {
  private readonly watched = new WeakMap<AbortSignal, { callbacks: Set<OnAbort>; listener: () => void }>();

  /** Returns the function that stops watching. */
  watch(signal: AbortSignal | undefined, onAbort: OnAbort): () => void {
    if (!signal) return ignore;
    let entry = this.watched.get(signal);
    if (!entry) {
      const callbacks = new Set<OnAbort>();
      entry = { callbacks, listener: () => callbacks.forEach((callback) => callback(signal.reason)) };
      this.watched.set(signal, entry);
      signal.addEventListener('abort', entry.listener);
    }
    const { callbacks, listener } = entry;
    callbacks.add(onAbort);
    return () => {
      if (!callbacks.delete(onAbort) || callbacks.size > 0) return;
      this.watched.delete(signal);
      signal.removeEventListener('abort', listener);
    };
  }

  /** Rejects when the signal aborts. The work itself may go on. */
  race<Result>(
    signal: AbortSignal | undefined,
    work: (signal?: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const working = work(signal);
      const stopWatching = this.watch(signal, reject);
      void working.finally(stopWatching).then(resolve, reject);
    });
  }

  /** Like `race`, for the first of several signals. `AbortSignal.any` would leak on a signal that lives long. */
  raceAny<Result>(
    signals: (AbortSignal | undefined)[],
    work: (signal: AbortSignal) => Promise<Result>,
  ): Promise<Result> {
    const first = new AbortController();
    for (const signal of signals) if (signal?.aborted) first.abort(signal.reason);
    const watches = signals.map((signal) => this.watch(signal, (reason) => first.abort(reason)));
    return this.race(first.signal, () => work(first.signal)).finally(() => watches.forEach((stop) => stop()));
  }
}
