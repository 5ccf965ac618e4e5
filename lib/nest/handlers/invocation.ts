import { AsyncLocalStorage } from 'node:async_hooks';
import { EMPTY, isObservable, tap, type Observable } from 'rxjs';
import { TransportError } from '../../common/errors.js';
import { ignore } from '../../common/timers.js';
import { SUCCEEDED } from '../../processing/handler-result.js';
import type { HandlerMethod, Method } from '../internals/metadata.js';
import { OBSERVER, type CallHandler, type PipelineObserver } from '../internals/pipeline.js';
import type { Binding } from './bindings.js';
import { failureIn, type PipelineTrace } from './failure.js';
import type { CallResult, HandlerCall } from './middleware.js';
import { readToEnd } from './read-to-end.js';
import { ReplyValues, fixReply } from './reply-values.js';
import { StreamInterruption } from './stream-interruption.js';

// An interceptor that retries without a limit would never stop calling the handler.
const MAX_REFUSED_REPEATS = 10;

// It holds nothing between calls, so two apps in one process share no state through it.
const storage = new AsyncLocalStorage<Invocation>();

/**
 * One call of one handler through Nest's guards, interceptors, pipes and filters. Nest's own `handleEvent` would not do:
 * it resolves before an Observable ends, and also when the handler has failed. So this watches the pipeline from the inside.
 */
export class Invocation implements PipelineObserver {
  /** False once the handler and all work that it waits for have ended. */
  isActive = true;
  private readonly trace: PipelineTrace = { passedGuards: false, reachedMethod: false, substitutes: [] };
  private readonly earlierSends: number;
  private readonly values?: ReplyValues;
  private readonly interruption?: StreamInterruption;
  private readonly unfinished = new Set<Promise<unknown>>();
  /** An Observable that the method returned inside a transaction, and that nothing has subscribed to yet. */
  private unread?: Observable<unknown>;
  /** Known only with the module, which wraps the method. */
  private hasEnteredMethod = false;
  private callsOverlapped = false;
  private refusedRepeats = 0;

  constructor(
    private readonly binding: Binding,
    readonly call: HandlerCall,
  ) {
    this.earlierSends = call.sends.length;
    this.values = call.request && new ReplyValues();
    this.interruption = call.request && new StreamInterruption(call);
  }

  static current(): Invocation | undefined {
    return storage.getStore();
  }

  /** Wraps a controller method, so that its errors can be told from those of its pipes. Other callers notice nothing. */
  static observe(this: void, method: HandlerMethod, original: Method): Method {
    return function (this: unknown, ...args: unknown[]): unknown {
      const invocation = storage.getStore();
      if (invocation?.binding.method !== method) return original.apply(this, args);
      return invocation.enterMethod(original.bind(this), args);
    };
  }

  /** Resolves when the handler has really ended. */
  async run(): Promise<CallResult> {
    const { binding, call, trace, interruption } = this;
    call.context[OBSERVER] = this;
    try {
      const result: unknown = await storage.run(this, binding.callback, call.data, call.context);
      if (isObservable(result)) {
        await storage.run(this, () => this.subscribe(interruption?.apply(result) ?? result));
        trace.escaped = interruption?.end();
      } else this.onValue(result);
    } catch (error) {
      trace.escaped = { error };
    }

    if (trace.emitted && this.isStillWorking) call.request?.replyEarlyError(trace.emitted.error);
    while (this.isStillWorking) {
      // The work behind an Observable may have begun without a subscriber, as in `from(promise)`.
      this.unread?.subscribe({ error: ignore });
      await Promise.allSettled(this.unfinished);
    }
    this.isActive = false;
    if (this.callsOverlapped && this.hasSent) this.failAsRepeated();

    // The method was skipped on purpose, so an interceptor that fails for want of its result does not count.
    if (call.guardsOnly && this.hasEnteredMethod) return SUCCEEDED;
    return trace.emitted || trace.escaped || this.hasFailed ? failureIn(trace, call) : SUCCEEDED;
  }

  /** Keeps the call open until this work has ended. */
  waitFor(work: Promise<unknown>): void {
    const finish = (): boolean => this.unfinished.delete(tracked);
    const tracked: Promise<unknown> = work.then(finish, finish);
    this.unfinished.add(tracked);
  }

  onGuardsPassed(callHandler: CallHandler): CallHandler {
    this.trace.passedGuards = true;
    this.trace.reachedMethod ||= !this.binding.method;
    return () => this.callPipesAndMethod(callHandler);
  }

  /** The wrapper of `observe` calls this once the pipes have passed the message. */
  enterMethod(method: Method, args: unknown[]): unknown {
    if (this.hasFailed && !this.hasEnteredMethod) {
      throw new Error(`${this.binding.method?.label} was not run, because its attempt had already failed.`);
    }
    this.hasEnteredMethod = this.trace.reachedMethod = true;
    if (this.call.guardsOnly) return EMPTY;
    const { standIn } = this.call;
    return standIn ? standIn.callInstead(method, args) : method(...args);
  }

  onError(error: unknown): boolean {
    if (!this.isActive) return false;
    this.trace.filtered = { error };
    // We log only the method's error. If an interceptor has replaced it with another, Nest must log that one.
    return !this.trace.thrown || this.trace.thrown.error === error;
  }

  private get hasFailed(): boolean {
    return this.trace.thrown !== undefined || this.trace.filtered !== undefined;
  }

  private get hasSent(): boolean {
    return this.call.sends.length > this.earlierSends;
  }

  /** An interceptor such as `timeout()` can end the stream while the method runs on. */
  private get isStillWorking(): boolean {
    return this.unfinished.size > 0 || this.unread !== undefined;
  }

  /** Subscribes exactly once, because with an interceptor each subscription runs the handler. */
  private subscribe(stream: Observable<unknown>): Promise<unknown> {
    return new Promise((resolve) => {
      stream.subscribe({
        next: (value) => this.onValue(value),
        error: (error) => resolve((this.trace.emitted = { error })),
        complete: () => resolve(undefined),
      });
    });
  }

  private onValue(value: unknown): void {
    if (value === undefined || !this.values) return;
    if (this.hasFailed) this.trace.substitutes.push(fixReply(value));
    else if (!this.call.guardsOnly) this.call.request?.reply(this.values.wrap(value));
  }

  /** An interceptor may call this more than once, and from the async context of another message. */
  private callPipesAndMethod(callHandler: CallHandler): Promise<unknown> {
    if (!this.isActive) return storage.run(this, callHandler);
    if (this.hasEnteredMethod) {
      if (this.call.transaction || this.hasSent) return this.refuseRepeat();
      this.callsOverlapped ||= this.isStillWorking;
    }
    const { trace } = this;
    trace.thrown = undefined;
    const running: Promise<unknown> = storage.run(this, callHandler).then(
      (value) => {
        this.unfinished.delete(running);
        if (this.refusedRepeats === 0) trace.thrown = undefined;
        return this.watch(value);
      },
      (error) => {
        this.unfinished.delete(running);
        // An interceptor may recover from the error of a pipe, but not from that of the method.
        if (trace.reachedMethod) trace.thrown = { error };
        throw error;
      },
    );
    this.unfinished.add(running);
    return running;
  }

  /** Takes what the method has returned or resolved to, and gives what the interceptors get. */
  private watch(returned: unknown): unknown {
    if (isObservable(returned)) this.interruption?.arm();
    const result = this.values ? this.values.unwrap(returned) : returned;
    if (!isObservable(result)) return result;
    const watched = result.pipe(tap({ error: (error) => (this.trace.thrown = { error }) }));
    if (!this.call.transaction) return watched;
    return (this.unread = readToEnd(watched, (end) => {
      this.unread = undefined;
      this.waitFor(end);
    }));
  }

  /** A second call would add its writes or sends to those of the first, and both would take effect. */
  private async refuseRepeat(): Promise<Observable<never>> {
    const error = this.failAsRepeated();
    if (++this.refusedRepeats > MAX_REFUSED_REPEATS) return EMPTY;
    throw error;
  }

  private failAsRepeated(): unknown {
    const message = `${this.binding.method?.label} was called again within one attempt, as by an interceptor's retry(). With @Inbox() or context.send(), that would repeat its effects.`;
    return (this.trace.thrown ??= { error: new TransportError(message) }).error;
  }
}
