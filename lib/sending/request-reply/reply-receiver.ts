import { ignore, sleep } from '../../common/timers.js';
import type { Connection, ConnectionProvider } from '../../connection/connection.js';
import { acceptFreshSession } from '../../connection/fresh-session.js';
import type { SessionLink, Source } from '../../connection/links.js';
import { Outage, type OutageListener } from '../../connection/outage.js';
import { pauseAfterFailure } from '../../connection/retry.js';
import type { ReceivedMessage } from '../../message/message.js';
import { ReplySession } from './reply-session.js';
import { sharedAttempt } from './shared-attempt.js';

export interface ReplyQueue {
  name: string;
  /** It is called only at the first request, because a client that only emits may have a key for just its own entity. */
  provider(): ConnectionProvider;
}

/**
 * Receives the replies of one caller. A session that was lost may stay locked for minutes,
 * so a new one replaces it at once, and only the calls under way wait for the old one.
 */
export class ReplyReceiver {
  /** Where new requests have their replies sent. It is undefined before the first request and during an outage. */
  session?: ReplySession;
  private readonly sessions = new Set<ReplySession>();
  private readonly outage: Outage;
  private readonly closed = new AbortController();
  private madeSource?: Source;
  readonly tryToOpen = sharedAttempt(() => this.open(), this.closed.signal);

  constructor(
    private readonly connection: Connection,
    private readonly queue: ReplyQueue,
    listener: OutageListener,
    private readonly onReply: (message: ReceivedMessage) => void,
  ) {
    this.outage = new Outage(listener);
  }

  private get source(): Source {
    this.madeSource ??= this.connection.openSource(
      { entity: this.queue.name },
      'peekLock',
      this.queue.provider(),
    );
    return this.madeSource;
  }

  /** Proves that the queue exists and has sessions, without holding on to one. */
  async check(): Promise<void> {
    await (await this.acceptFresh()).close();
  }

  watchForSilence(): void {
    if (this.session) this.source.watchForSilence();
  }

  async close(): Promise<void> {
    this.closed.abort();
    await Promise.all(Array.from(this.sessions, (session) => session.close()));
  }

  private acceptFresh(): Promise<SessionLink> {
    return acceptFreshSession(this.source, 'A reply queue must be created with requiresSession.');
  }

  private async open(): Promise<void> {
    const link = await this.acceptFresh().catch((error) => {
      if (this.outage.isOn && !this.closed.signal.aborted) this.outage.failed(error);
      throw error;
    });
    if (this.closed.signal.aborted) return link.close();
    const session: ReplySession = new ReplySession(this.connection, this.source, link, {
      onReply: this.onReply,
      onLost: (reason) => void this.replaceSession(reason),
      onClosed: () => this.sessions.delete(session),
    });
    this.sessions.add(session);
    this.session = session;
    this.outage.succeeded();
  }

  /** Keeps trying even while no request waits, so that the client's status becomes `connected` again. */
  private async replaceSession(reason: Error): Promise<void> {
    const { signal } = this.closed;
    this.session = undefined;
    if (signal.aborted) return;
    let pauseMs = this.outage.failed(reason);
    for (let failures = 1; ; pauseMs = pauseAfterFailure(failures++)) {
      await sleep(pauseMs, signal);
      if (this.session || signal.aborted) return;
      await this.tryToOpen().catch(ignore);
    }
  }
}
