import { detached } from '../../common/detached.js';
import { printable } from '../../common/error-text.js';
import { CallerLeftError, ClosedError, RequestTimeoutError, StreamLimitError } from '../../common/errors.js';
import type { Log } from '../../common/log.js';
import type { Connection } from '../../connection/connection.js';
import { isTransient } from '../../connection/translate-error.js';
import { writeStreamCheck, type Reply, type ReturnAddress } from '../../message/reply.js';
import type { ReplyConnections, ReplyLink } from './reply-connections.js';
import { Request } from './request.js';
import { Requester } from './requester.js';

// Most streams end before this time, and so never cost a check.
const FIRST_CHECK_MS = 500;
const MAX_CHECK_INTERVAL_MS = 10_000;
// An answer gets this much extra time, because the caller may have to open a link or wait for a throttled broker.
const ANSWER_ALLOWANCE_MS = 5_000;
// A check waits behind the values that came before it, so its timeout is long: a late answer still shows that they are read.
const CHECK_TIMEOUT_FACTOR = 10;
const MAX_SILENCE_MS = 24 * 3_600_000;
// The session stays open this long after its last stream, or a late answer would remain in the reply queue.
const LINGER_MS = 10_000;

/** The server's own session on one reply queue, where the answers to its checks arrive. */
interface Checker {
  link: ReplyLink;
  requester: Requester;
  streams: number;
  linger?: NodeJS.Timeout;
}

/**
 * The server's side of stream checks. The broker does not tell a sender whether anyone reads, so
 * the server asks the caller, by a request through the reply queue. The endpoint's own queue would
 * not do: an answer would wait behind the backlog, and reach any replica.
 */
export class StreamChecks {
  private readonly checkers = new Map<string, Checker>();
  private hasWarned = false;
  private closed = false;

  constructor(
    private readonly connection: Connection,
    private readonly connections: ReplyConnections,
    private readonly log: Log,
  ) {}

  /**
   * Calls `end` when the caller has left, or after `limitMs` if it cannot be asked.
   * Returns the function that stops watching.
   */
  watch(address: ReturnAddress, limitMs: number, end: (reason: Error) => void): () => void {
    let stopAsking: (() => void) | undefined;
    const startLimit = (): void => {
      const reason = `The stream has run for ${limitMs} ms ("uncheckedStreamMs"), and its caller cannot be asked whether it still reads.`;
      timer = setTimeout(() => end(new StreamLimitError(reason)), limitMs);
    };
    const onRefused = (error: Error): void => {
      stopAsking?.();
      stopAsking = undefined;
      this.warnOnce(address.queue, error);
      startLimit();
    };
    const start = (): void => {
      const { sessionId, streamTimeoutMs } = address;
      if (sessionId === undefined || streamTimeoutMs === undefined) return startLimit();
      const maxSilenceMs = Math.round(Math.min(streamTimeoutMs + ANSWER_ALLOWANCE_MS, MAX_SILENCE_MS));
      try {
        if (!this.closed) stopAsking = this.keepAsking(address, maxSilenceMs, end, onRefused);
      } catch (error) {
        onRefused(error as Error);
      }
    };
    let timer = detached(() => setTimeout(start, FIRST_CHECK_MS));
    return () => {
      clearTimeout(timer);
      if (stopAsking) detached(stopAsking);
    };
  }

  async close(): Promise<void> {
    this.closed = true;
    await Promise.all(Array.from(this.checkers.keys(), (key) => this.closeChecker(key)));
  }

  /** Checks overlap, so that one which is lost with its connection does not end a stream that is read. */
  private keepAsking(
    address: ReturnAddress,
    maxSilenceMs: number,
    end: (reason: Error) => void,
    onRefused: (error: Error) => void,
  ): () => void {
    const key = address.queue.toLowerCase();
    const checker = this.checkerFor(key, address.queue);
    const check = new Request(
      checker.link.sender,
      writeStreamCheck(address),
      CHECK_TIMEOUT_FACTOR * maxSilenceMs,
    );
    const everyMs = Math.min(maxSilenceMs / 3, MAX_CHECK_INTERVAL_MS);
    const waiting = new Set<() => void>();
    let silence: NodeJS.Timeout | undefined;

    // The silence is timed only once a check has been sent, since our own trouble with the broker says nothing about the caller.
    const onSent = (): void => {
      silence ??= setTimeout(
        () => end(new CallerLeftError(`The caller has not answered for ${maxSilenceMs} ms.`)),
        maxSilenceMs,
      );
    };
    const ask = (): void => {
      if (this.closed) return;
      const onAnswer = (answer: Reply): void => {
        if (answer.kind === 'value' && answer.value === true) {
          clearTimeout(silence);
          silence = undefined;
          return;
        }
        waiting.delete(stopWaiting);
        if (answer.kind !== 'error') end(new CallerLeftError('The caller no longer reads the stream.'));
        else if (!isTemporary(answer.error)) onRefused(answer.error as Error);
      };
      const stopWaiting = checker.requester.request(check, onAnswer, onSent);
      waiting.add(stopWaiting);
    };
    const asking = setInterval(ask, everyMs);
    checker.streams++;
    clearTimeout(checker.linger);
    ask();

    return () => {
      clearTimeout(silence);
      clearInterval(asking);
      for (const stopWaiting of waiting) stopWaiting();
      if (--checker.streams > 0) return;
      checker.linger = setTimeout(() => void this.closeChecker(key), LINGER_MS).unref();
    };
  }

  private checkerFor(key: string, queue: string): Checker {
    const known = this.checkers.get(key);
    if (known) return known;
    const link = this.connections.linkTo(queue);
    const replyQueue = { name: queue, provider: () => link.provider };
    const requester = new Requester(this.connection, link.sender, replyQueue);
    const checker = { link, requester, streams: 0 };
    this.checkers.set(key, checker);
    return checker;
  }

  private async closeChecker(key: string): Promise<void> {
    const checker = this.checkers.get(key);
    this.checkers.delete(key);
    await checker?.requester.close();
    await checker?.link.close();
  }

  private warnOnce(queue: string, error: Error): void {
    if (this.hasWarned) return;
    this.hasWarned = true;
    this.log.warn(
      printable(
        `The server cannot ask callers on ${JSON.stringify(queue)} whether they still read a stream, so such streams run until "uncheckedStreamMs". ${error.message}`,
      ),
    );
  }
}

function isTemporary(error: unknown): boolean {
  return isTransient(error) || error instanceof RequestTimeoutError || error instanceof ClosedError;
}
