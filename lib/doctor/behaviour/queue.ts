import Long from 'long';
import { SessionLockedError } from '../../common/errors.js';
import { openSendLink } from '../../connection/connection.js';
import type { LinkOptions, SendLink, SessionLink, Source } from '../../connection/links.js';
import { retry } from '../../connection/retry.js';
import { encodeMessage } from '../../message/encode.js';
import { sizeOf } from '../../message/limits.js';
import type { MessageOptions, ReceivedMessage, WireMessage } from '../../message/message.js';
import { peekAll } from '../../processing/reprocessing/peek-all.js';
import { cutSocket } from '../socket.js';
import type { ProbeContext } from './context.js';
import { ProbeReceiver, tooFewMessages } from './receiver.js';

const PEEK_PAGE = 250;
const POLL_MS = 500;
/** A peek may show a change a moment after the broker has confirmed it. */
const PEEK_LAG_MS = 3_000;

/**
 * A queue as one probe sees it. The probe's id is the subject of its messages, which tells them from those of other
 * probes, and is also the id of its session.
 */
export class ProbeQueue {
  private link?: Promise<SendLink>;

  constructor(
    private readonly context: ProbeContext,
    readonly name: string,
    private readonly hasSessions: boolean,
    readonly source = context.connection.openSource({ entity: name }),
  ) {}

  /** The same queue, received and peeked through another source. */
  through(source: Source): ProbeQueue {
    return new ProbeQueue(this.context, this.name, this.hasSessions, source);
  }

  get deadLetters(): ProbeQueue {
    return this.through(this.context.connection.openSource({ entity: this.name, subQueue: 'deadLetter' }));
  }

  /** The key keeps messages in order in a namespace where every entity is partitioned. */
  message(body: unknown, options: MessageOptions = {}): WireMessage {
    const { id } = this.context;
    const { sessionId = this.hasSessions ? id : undefined } = options;
    return encodeMessage({ subject: id, sessionId, partitionKey: sessionId ?? 'doctor', ...options, body });
  }

  sendLink(): Promise<SendLink> {
    return (this.link ??= openSendLink(this.context.connection.providerFor(this.name), this.name));
  }

  /** Sends one message for each body, all in one transfer. */
  send(bodies: unknown[], options?: MessageOptions): Promise<void> {
    return this.sendEncoded(...bodies.map((body) => this.message(body, options)));
  }

  async sendEncoded(...messages: WireMessage[]): Promise<void> {
    const bytes = messages.reduce((sum, message) => sum + sizeOf(message), 0);
    await (await this.sendLink()).send(messages, bytes);
  }

  async receiver(options?: LinkOptions): Promise<ProbeReceiver> {
    return new ProbeReceiver(await this.source.openLink(options), this.context);
  }

  /** Accepts the probe's session, as soon as the broker has taken it from its last holder. */
  async session(): Promise<ProbeReceiver<SessionLink>> {
    const { id, patienceMs, stopped } = this.context;
    const deadline = performance.now() + patienceMs;
    const pauseAfter = (error: unknown): number | undefined =>
      error instanceof SessionLockedError && performance.now() < deadline ? POLL_MS : undefined;
    return new ProbeReceiver(
      await retry(() => this.source.acceptSession(id), pauseAfter, stopped),
      this.context,
    );
  }

  /** Receives and completes the next message. */
  async consume(): Promise<ReceivedMessage> {
    const receiver = await this.receiver();
    const message = await receiver.next();
    await receiver.complete(message);
    await receiver.link.close();
    return message;
  }

  /** Reads the broker's time off a message, because our own clock may be minutes off. */
  async brokerTime(): Promise<number> {
    await this.send(['time']);
    return Number((await this.consume()).enqueuedTimeUtc);
  }

  /** Peeks until there are as many messages as expected, or a peek has had time to catch up. Returns the last view. */
  peek(expected: number): Promise<ReceivedMessage[]> {
    return this.peekUntil((count) => count === expected, PEEK_LAG_MS);
  }

  /** Ends the probe as inconclusive if the messages do not come in time. */
  async peekAtLeast(least: number): Promise<ReceivedMessage[]> {
    const messages = await this.peekUntil((count) => count >= least, this.context.patienceMs);
    if (messages.length < least) throw tooFewMessages(messages.length, least, this.context.patienceMs);
    return messages;
  }

  /** The next call connects again. */
  dropConnection(): void {
    this.link = undefined;
    cutSocket(this.context.connection.providerFor(this.name)());
  }

  private async peekUntil(isEnough: (count: number) => boolean, ms: number): Promise<ReceivedMessage[]> {
    const deadline = performance.now() + ms;
    for (;;) {
      const messages: ReceivedMessage[] = [];
      for await (const page of peekAll(this.source, Long.ZERO, PEEK_PAGE)) {
        messages.push(...page.filter(({ subject }) => subject === this.context.id));
      }
      if (isEnough(messages.length) || performance.now() > deadline) return messages;
      await this.context.wait(POLL_MS);
    }
  }
}
