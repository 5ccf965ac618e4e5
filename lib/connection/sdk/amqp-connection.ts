import type { ServiceBusClient } from '@azure/service-bus';
import { detached } from '../../common/detached.js';
import { redact } from '../../common/error-text.js';
import {
  BrokerUnavailableError,
  ClosedError,
  EntityNotFoundError,
  UnauthorizedError,
} from '../../common/errors.js';
import { Opaque } from '../../common/opaque.js';
import { ShortLivedSet } from '../../common/short-lived-map.js';
import { endsWithin, ignore } from '../../common/timers.js';
import { managementNodeOf } from '../entity.js';
import { pauseAfterFailure, retry } from '../retry.js';
import { isTransient, isUnauthorized, mayPass, translateError, type Right } from '../translate-error.js';
import { Claims } from './claims.js';
import { openManagementLink } from './internals/management.js';
import { SocketHandle, type Detach } from './internals/socket.js';
import { takeOverTokens } from './internals/tokens.js';
import { Liveness } from './liveness.js';
import { SendWindow } from './send-window.js';

// Every send and settlement is confirmed before we close, so a silent broker must not hold up the end of the process.
const CLOSE_TIMEOUT_MS = 500;
// The pauses between these retries add up to about three seconds.
const RETRIES_OF_REFUSAL = 5;

/**
 * Azure is known to answer these operations late, so each may take a multiple of `operationTimeoutMs`. Azure needs
 * over 15 s to move a send to a healthy partition and recommends 60 s. A throttled drain can take over a minute.
 */
export const TIMEOUT_FACTORS = { send: 6, sessionSettlement: 6, drain: 12 };

/** Returns the live AMQP connection at one place in the pool, and opens a new one after each loss. */
export type ConnectionProvider = () => AmqpConnection;

export type Operation<Result> = (abortSignal: AbortSignal) => Promise<Result>;

export interface RunOptions {
  /** The timeout, as a multiple of `operationTimeoutMs`. Pass Infinity for a wait that the broker itself ends. */
  timeoutFactor?: number;
  /** The size of what the operation sends. */
  bytes?: number;
  /**
   * The address or the identifier of a link that the SDK opens for the operation. If the broker ends that
   * link, the operation fails with the broker's reason, which the SDK would hide.
   */
  link?: string;
  signal?: AbortSignal;
}

interface EndListener {
  (reason: Error): void;
  /** With this, it is also called when the broker ends that link. See `RunOptions`. */
  link?: string;
}

/**
 * An AMQP connection that lasts as long as one socket. The SDK leaves operations pending when its socket dies, and can
 * hang while it reconnects. So every operation runs through here, and a lost connection is replaced, not reused.
 */
export class AmqpConnection extends Opaque {
  /** Why the connection ended, once it has. */
  ended?: Error;
  readonly sendWindow = new SendWindow();
  private readonly liveness: Liveness;
  /** A client that the user gave us has none, because the SDK looks after its tokens. */
  private readonly claims?: Claims;
  private socket?: SocketHandle;
  private readonly endListeners = new ShortLivedSet<EndListener>();

  constructor(
    readonly client: ServiceBusClient,
    private readonly ownsClient: boolean,
    readonly timeoutMs: number,
    private readonly restoreEntity: (path: string) => boolean,
    private readonly proxy?: string,
  ) {
    super();
    this.liveness = new Liveness({
      timeoutMs,
      allowanceMs: () => this.sendWindow.allowanceMs,
      ping: (onAnswer) => this.socket?.ping(onAnswer),
      onSilence: () => this.lose(this.unanswered(timeoutMs)),
    });
    if (!ownsClient) return;
    const { put, isInUse } = takeOverTokens(client, (path) => this.authorize(path));
    this.claims = new Claims({ isInUse, put: (path) => this.run((abortSignal) => put(path, abortSignal)) });
  }

  /** Returns the function that removes the listener. */
  onEnd(listener: (reason: Error) => void): () => void {
    this.endListeners.add(listener);
    return () => void this.endListeners.delete(listener);
  }

  /** Pings the broker if it has been quiet. */
  checkIfQuiet(): void {
    const { lastHeardAt } = this.liveness;
    // Until the first answer, the operation that opens the connection watches it.
    if (lastHeardAt > -Infinity && performance.now() - lastHeardAt >= this.timeoutMs) this.liveness.check();
  }

  /** Resolves when the broker has a token for the entity. */
  async authorize(path: string): Promise<void> {
    await detached(() => this.claims?.authorize(path));
  }

  /** Calls back if the broker takes too long over what was just asked. Returns the function that cancels it. */
  deadline(timeoutFactor: number, onTimeout: (reason: Error) => void): () => void {
    if (timeoutFactor === Infinity) return ignore;
    const ms = Math.min(timeoutFactor * this.timeoutMs, 2 ** 31 - 1);
    return detached(() => this.liveness.deadline(ms, () => onTimeout(this.unanswered(ms))));
  }

  /** Runs an SDK call that is sure to end: with its result, a timeout, or the end of the connection. */
  run<Result>(
    operation: Operation<Result>,
    { timeoutFactor = 1, bytes = 0, link, signal }: RunOptions = {},
  ): Promise<Result> {
    if (this.ended || signal?.aborted) return Promise.reject(this.ended ?? signal?.reason);
    this.watch();

    return new Promise((resolve, reject) => {
      const controller = new AbortController();
      let isFinished = false;
      const finish = (): void => {
        if (isFinished) return;
        isFinished = true;
        cancelTimeout();
        this.sendWindow.end(bytes);
        this.endListeners.delete(interrupt);
        signal?.removeEventListener('abort', onAbort);
      };
      const fail = (reason: unknown): void => {
        finish();
        reject(reason);
      };
      const interrupt: EndListener = (reason) => {
        fail(reason);
        controller.abort();
      };
      interrupt.link = link;
      const onAbort = (): void => interrupt(signal?.reason);
      this.sendWindow.begin(bytes);
      const cancelTimeout = this.deadline(timeoutFactor, interrupt);
      this.endListeners.add(interrupt);
      signal?.addEventListener('abort', onAbort);

      const onResult = (result: Result): void => {
        finish();
        this.liveness.heard();
        this.watch();
        resolve(result);
      };
      // The SDK opens sockets and links as it needs them, and they must not keep the caller's async context.
      detached(async () => operation(controller.signal)).then(onResult, fail);
    });
  }

  /** Like `run`, but it rejects with our own errors, which name the entity and the right that the operation needs. */
  runOn<Result>(
    path: string,
    right: Right,
    operation: Operation<Result>,
    options?: RunOptions,
  ): Promise<Result> {
    return this.run(operation, options).catch((error) => {
      throw this.translate(error, path, right);
    });
  }

  /** Runs a call that the SDK makes through the entity's management node. */
  manage<Result>(
    path: string,
    right: Right,
    operation: Operation<Result>,
    options?: RunOptions,
  ): Promise<Result> {
    const link = managementNodeOf(path);
    const onOpenLink: Operation<Result> = async (abortSignal) => {
      await openManagementLink(this.client, path, abortSignal);
      return operation(abortSignal);
    };
    return this.retryingRefusals(() => this.runOn(path, right, onOpenLink, { ...options, link }));
  }

  /** Closes a sender or receiver of the SDK, and never rejects. */
  async closeLink(link: { close(): Promise<void> }): Promise<void> {
    // On a dead connection the SDK's close() may never end.
    if (this.ended) link.close().catch(ignore);
    else await this.run(() => link.close()).catch(ignore);
  }

  /** Turns what the SDK threw into our own error. An entity that is being created again is only unavailable. */
  translate(cause: unknown, path: string, right: Right): Error {
    const error = translateError(cause, path, right);
    if (!(error instanceof EntityNotFoundError) || !this.restoreEntity(error.entityPath)) return error;
    const message = `${JSON.stringify(error.entityPath)} no longer exists, and is being created again.`;
    return new BrokerUnavailableError(message, { cause });
  }

  /**
   * Tries again after the two refusals that may not last: one over a token that we believed valid, and a
   * "not allowed" that names no lasting cause. `attempt` must reject with our own errors.
   */
  retryingRefusals<Result>(attempt: () => Promise<Result>): Promise<Result> {
    const refusalsBefore = this.claims?.refusals;
    return retry(
      () => (this.ended ? Promise.reject(this.ended) : attempt()),
      (error, failures) => {
        const tokenWasOld = error instanceof UnauthorizedError && this.claims?.refusals !== refusalsBefore;
        if (tokenWasOld && failures === 1) return 0;
        return mayPass(error) && failures <= RETRIES_OF_REFUSAL ? pauseAfterFailure(failures) : undefined;
      },
    );
  }

  async close(): Promise<void> {
    if (this.ended) return;
    const reason = new ClosedError('The Service Bus connection is closed.');
    this.end(reason);
    if (!this.ownsClient) return;
    await endsWithin(CLOSE_TIMEOUT_MS, this.client.close());
    this.socket?.destroy(reason);
  }

  /** Ends the connection and fails all that waits on it. */
  lose(reason: Error): void {
    if (this.ended) return;
    this.end(reason);
    // The SDK must see the event first, and rhea must have finished dispatching it.
    setImmediate(() => {
      this.socket?.destroy(reason);
      if (this.ownsClient) this.client.close().catch(ignore);
    });
  }

  private end(reason: Error): void {
    this.ended = reason;
    this.liveness.stop();
    this.claims?.close();
    this.socket?.stopWatching();
    if (this.ownsClient) this.socket?.forbidReconnect(reason);
    if (this.ownsClient || isTransient(reason)) this.socket?.failRequests(reason);
    for (const listener of this.endListeners) if (this.endListeners.delete(listener)) listener(reason);
  }

  /** A client that the user gave us reconnects by itself, so its socket can change under us. */
  private watch(): void {
    if (this.ended || this.socket?.isCurrent) return;
    this.socket?.stopWatching();
    this.socket = new SocketHandle(this.client, {
      onBytes: this.liveness.heard,
      onDetach: (detach) => this.onDetach(detach),
      onEnd: ({ error: cause }) => {
        const { message, code } = (cause ?? {}) as NodeJS.ErrnoException;
        const detail = redact(message || code || 'closed by the other end');
        this.lose(this.unavailable(`is not connected (${detail})`, cause));
      },
    });
  }

  private onDetach({ address, identifier, error }: Detach): void {
    if (isUnauthorized(error)) this.claims?.onRefusal();
    for (const listener of this.endListeners) {
      if (listener.link && (listener.link === address || listener.link === identifier)) listener(error);
    }
  }

  private unanswered(ms: number): Error {
    return this.unavailable(`did not answer within ${ms} ms`);
  }

  private unavailable(what: string, cause?: unknown): Error {
    const route = this.proxy ? `, through the proxy ${this.proxy},` : '';
    return new BrokerUnavailableError(`${this.client.fullyQualifiedNamespace}${route} ${what}.`, { cause });
  }
}
