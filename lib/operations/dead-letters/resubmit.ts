import { createHash } from 'node:crypto';
import Long from 'long';
import { redact } from '../../common/error-text.js';
import { ConfigurationError, MessageTooLargeError, isAboutMessage } from '../../common/errors.js';
import { pathOf } from '../../connection/entity.js';
import { COMPLETE } from '../../connection/settlement.js';
import { compactCopyOf, copyOf, fitsHeader } from '../../message/copy.js';
import { keyOf } from '../../message/key.js';
import type { ReceivedMessage, WireMessage } from '../../message/message.js';
import type { LockedDelivery } from '../../processing/delivery.js';
import { DeadLetterScan } from '../../processing/reprocessing/dead-letter-scan.js';
import { allOrFirstError, bySession } from '../../processing/reprocessing/scan-matches.js';
import type { Sender } from '../../sending/sender.js';
import { withBody } from '../body.js';
import { browse } from '../browse.js';
import type { OperationContext, Outcome } from '../operation.js';
import { isKept, readRoutes, type Destination, type Recipient, type Routes } from '../routes/routes.js';
import { withSender } from '../send.js';
import type { Found } from './find.js';

const LOST_ID = 'had no room for its original id, so an inbox will take its copy for a new message.';

export interface ResubmitOptions {
  to: Destination;
  /** Sends copies, and leaves the dead letters. Nothing can be lost then, so no rule is read. */
  keep?: boolean;
  /** Only counts the dead letters that would be sent, without sending or locking any. */
  dryRun?: boolean;
  /** Replaces the body of the one dead letter that was found. */
  body?: Buffer;
  /** Gets a sentence for each dead letter that the operator must know about. */
  onNotice(notice: string): void;
}

export interface Resubmitted extends Outcome {
  /** The dead letters that cannot be sent, and those behind them in their sessions. */
  refused: number;
  /** Where the copies go, by the rules as they were at the start. */
  recipients: RecipientCount[];
  /** The topic may have further subscriptions, which only the Manage right would show. */
  mayHaveOtherRecipients: boolean;
}

interface RecipientCount extends Pick<Recipient, 'path' | 'forwardTo'> {
  /** How many copies it takes for sure, and how many more it may take. */
  yes: number;
  perhaps: number;
}

/** Sends dead letters again. Each is removed only after the broker has accepted its copy. */
export async function resubmit(
  context: OperationContext,
  found: Found,
  options: ResubmitOptions,
): Promise<Resubmitted> {
  const { to, keep, dryRun, body } = options;
  if (body && found.keys.size > 1) {
    throw new ConfigurationError(`A new body is for one dead letter, but ${found.keys.size} are selected.`);
  }
  return withSender(context, to.entity, async (sender) => {
    // A wrong destination should fail before any message is locked.
    await sender.open({ abortSignal: context.signal });
    const routes = keep || found.keys.size === 0 ? undefined : await readRoutes(context, to);
    const run = new Resubmission(context, found, options, sender, routes);
    const error = await (dryRun ? run.preview() : run.move()).catch((cause) => cause);
    return { ...run.counts, error };
  });
}

class Resubmission {
  readonly counts: Resubmitted;
  /** The sessions in which a message could not be sent. Their later messages stay too, to keep the order. */
  private readonly blockedSessions = new Set<string | undefined>();

  constructor(
    private readonly context: OperationContext,
    private readonly found: Found,
    private readonly options: ResubmitOptions,
    private readonly sender: Sender,
    private readonly routes: Routes | undefined,
  ) {
    this.counts = { done: 0, refused: 0, recipients: [], mayHaveOtherRecipients: !routes?.isComplete };
  }

  async preview(): Promise<void> {
    const { address, keys } = this.found;
    const { counts } = this;
    const [first] = keys;
    if (first === undefined) return;
    for await (const message of browse(this.context, address, { from: Long.fromString(first) })) {
      if (!keys.has(keyOf(message))) continue;
      if (await this.trySend(message, async (copy) => this.sender.checkSize(copy))) counts.done++;
      if (counts.done + counts.refused === keys.size) return;
    }
  }

  async move(): Promise<void> {
    const { connection, signal } = this.context;
    const { source, keys } = this.found;
    await new DeadLetterScan(source, connection.locks, signal, { forCopies: true, inSessionOrder: true }).run(
      (message) => keys.has(keyOf(message)),
      (page) => allOrFirstError(bySession(page).map((letters) => this.moveInOrder(letters))),
      keys.size,
    );
  }

  /** A copy is sent only when the one before it has been accepted, since that one may yet be refused. */
  private async moveInOrder(letters: LockedDelivery[]): Promise<void> {
    const removals: Promise<void>[] = [];
    const failures: unknown[] = [];
    try {
      for (const letter of letters) {
        if (this.context.signal.aborted || failures.length > 0) break;
        if (!(await this.trySend(letter.message, (copy) => this.sender.sendEncoded(copy)))) continue;
        removals.push(this.remove(letter).catch((error) => void failures.push(error)));
      }
    } finally {
      await Promise.all(removals);
    }
    if (failures.length > 0) throw failures[0];
  }

  private async remove(letter: LockedDelivery): Promise<void> {
    const { keep } = this.options;
    try {
      if (!keep) await letter.settle(COMPLETE);
    } catch (error) {
      this.notify(letter.message, 'was sent, but may not have been removed.');
      throw error;
    }
    const step = keep ? 'copied' : 'resubmitted';
    this.counts.done++;
    this.context.onProgress?.({ step, done: this.counts.done, total: this.found.keys.size });
  }

  /** Resolves with whether a copy was sent. It throws only an error that would stop every message. */
  private async trySend(
    message: ReceivedMessage,
    send: (copy: WireMessage) => Promise<void>,
  ): Promise<boolean> {
    const cause = this.blockedSessions.has(message.sessionId)
      ? 'an earlier message of its session stays.'
      : await this.sendCopy(message, send);
    if (cause === undefined) return true;
    this.counts.refused++;
    if (message.sessionId !== undefined) this.blockedSessions.add(message.sessionId);
    this.notify(message, `stays: ${cause}`);
    return false;
  }

  /** Resolves with undefined once a copy is sent, or with the reason why none could be. */
  private async sendCopy(
    message: ReceivedMessage,
    send: (copy: WireMessage) => Promise<void>,
  ): Promise<string | undefined> {
    const full = this.copyOf(message);
    let cause = 'its properties are too large to be sent.';
    for (const copy of [full, compactCopyOf(full)]) {
      const recipients = this.routes?.predict(copy);
      if (recipients && !isKept(recipients, this.options.to))
        return `no rule of "${pathOf(this.options.to)}" is sure to let it in.`;
      try {
        if (!fitsHeader(copy)) continue;
        await send(copy);
        this.count(recipients);
        if (copy !== full) this.notify(message, LOST_ID);
        return undefined;
      } catch (error) {
        if (!isAboutMessage(error)) throw error;
        cause = redact(error.message);
        if (!(error instanceof MessageTooLargeError)) break;
      }
    }
    return cause;
  }

  private copyOf(message: ReceivedMessage): WireMessage {
    const { keep, body } = this.options;
    // The copy's id follows from this text. A kept copy may have been dropped, and a corrected one is another message,
    // so duplicate detection must not take either for the plain copy.
    const place = [this.found.source.path];
    if (keep) place.push('kept');
    if (body) place.push(createHash('sha256').update(body).digest('hex'));
    const copy = copyOf(message, place.join(', '));
    return body ? withBody(copy, body) : copy;
  }

  private notify(message: ReceivedMessage, what: string): void {
    this.options.onNotice(`Message ${keyOf(message)} ${what}`);
  }

  private count(recipients: Recipient[] = []): void {
    for (const [index, { path, forwardTo, takes }] of recipients.entries()) {
      const count = (this.counts.recipients[index] ??= { path, forwardTo, yes: 0, perhaps: 0 });
      if (takes !== 'no') count[takes]++;
    }
  }
}
