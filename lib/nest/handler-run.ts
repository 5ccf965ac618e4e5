import { AsyncLocalStorage } from 'node:async_hooks';
import { isPromise } from 'node:util/types';
import type { Delivery } from '../processing/delivery.js';

/** A controller method that handles messages. */
export interface HandlerMethod {
  /** `Controller.method`, for logs and errors. */
  readonly label: string;
}

// It holds nothing between runs, so two apps in a process share no state through it.
const storage = new AsyncLocalStorage<HandlerRun>();

/** One call of one handler, as seen from inside Nest's pipeline, which hides errors from a transport. */
export class HandlerRun {
  /** Guards, pipes and interceptors let the message through. */
  entered = false;
  /** What the method's latest call threw. */
  thrown?: { error: unknown };
  /** What reached the exception filters. */
  filtered?: { error: unknown };
  private ended = false;
  private readonly unfinished = new Set<Promise<void>>();

  constructor(
    readonly delivery: Delivery,
    readonly endpoint: string,
    private readonly method: HandlerMethod | undefined,
  ) {}

  static current(): HandlerRun | undefined {
    return storage.getStore();
  }

  get isActive(): boolean {
    return !this.ended;
  }

  get hasFailed(): boolean {
    return this.thrown !== undefined || this.filtered !== undefined;
  }

  /** An interceptor such as `timeout()` can end the stream while the method runs on. */
  get isStillWorking(): boolean {
    return this.unfinished.size > 0;
  }

  start<Result>(pipeline: () => Result): Result {
    return storage.run(this, pipeline);
  }

  /** Called in place of a controller method. */
  observe(method: HandlerMethod, call: () => unknown): unknown {
    if (method !== this.method) return call();
    if (this.ended && this.hasFailed && !this.entered) {
      throw new Error(`${method.label} was not run, because its attempt had already failed.`);
    }
    if (this.ended) return call();

    this.entered = true;
    this.thrown = undefined;
    try {
      const result = call();
      if (isPromise(result)) this.waitFor(result, (thrown) => (this.thrown = thrown));
      return result;
    } catch (error) {
      this.thrown = { error };
      throw error;
    }
  }

  /** Keeps the run open until this work has ended. */
  waitFor(work: Promise<unknown>, onEnd?: (thrown: HandlerRun['thrown']) => void): void {
    const finish = (thrown?: HandlerRun['thrown']): void => {
      this.unfinished.delete(tracked);
      onEnd?.(thrown);
    };
    const tracked = work.then(
      () => finish(),
      (error) => finish({ error }),
    );
    this.unfinished.add(tracked);
  }

  whenWorkEnds(): Promise<unknown> {
    return Promise.all(this.unfinished);
  }

  end(): void {
    this.ended = true;
  }
}
