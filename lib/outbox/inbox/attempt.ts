import { describeError } from '../../common/error-text.js';
import { backoff, ignore } from '../../common/timers.js';
import type { Settlement } from '../../connection/settlement.js';
import { ACTIONS } from '../../nest/handlers/context.js';
import { failureOf } from '../../nest/handlers/failure.js';
import type { CallResult, HandlerCall, NextCall } from '../../nest/handlers/middleware.js';
import { SUCCEEDED } from '../../processing/handler-result.js';
import { TransactionError } from '../errors.js';
import type { OutboxSettings } from '../options.js';
import { readReplies, writeReplies } from '../stored-format.js';
import { onWritableConnection, transact } from '../transact.js';

/** How the work inside the transaction ended. Only `done` is committed. */
type AttemptResult =
  | { kind: 'done'; replies: string | null }
  /** The key was recorded already. */
  | { kind: 'repeated'; replies: string | null }
  /** The handler threw, or a guard refused the repeat of a request. */
  | { kind: 'failed'; error: unknown; result: CallResult }
  /** The handler succeeded or never ran, but its work cannot be kept. */
  | { kind: 'uncommittable'; error: unknown }
  /** The handler abandoned, deferred or dead-lettered the message. If that comes back, the handler must run again. */
  | { kind: 'settled'; error: unknown };

/** One delivery to one inbox handler: claim the key, run the handler, commit. */
export class InboxAttempt {
  private requested?: Settlement['kind'];

  constructor(
    private readonly settings: OutboxSettings,
    private readonly key: string,
    private readonly call: HandlerCall,
    private readonly next: NextCall,
  ) {}

  /** After the commit, a caller gets the replies of this run, or those of the first run if this is a repeat. */
  async run(): Promise<CallResult> {
    const { context, request, delivery } = this.call;
    let attempt: AttemptResult | undefined;
    try {
      await this.inTransaction(async (handle) => {
        // An ambient library may run the work again after a serialization failure.
        attempt = this.requested = undefined;
        const earlier = await this.settings.store.claim(handle, this.key);
        attempt = await (earlier ? this.repeat(handle, earlier.replies) : this.handle(handle));
        if (attempt.kind === 'done') return;
        throw new TransactionError('Rolled back.', { cause: 'error' in attempt ? attempt.error : undefined });
      });
    } catch (error) {
      if (attempt === undefined || attempt.kind === 'done') return this.undecided(error);
    }
    const ended = attempt as AttemptResult;

    // If the completion fails, the endpoint reports that when it settles the message.
    if (this.requested === 'complete' && ended.kind !== 'uncommittable')
      await context.complete().catch(ignore);
    if ('replies' in ended) {
      if (request && ended.replies !== null)
        for (const value of readReplies(ended.replies)) request.reply(value);
      return { kind: 'succeeded', ranNoHandler: ended.kind === 'repeated' };
    }
    if (ended.kind === 'failed') return ended.result;
    if (ended.kind === 'settled' && delivery.settlement) {
      if (!request) return SUCCEEDED;
      if (this.requested !== 'dead-letter') return this.undecided(ended.error);
    }
    return failureOf(this.call, ended.error);
  }

  /** The work may have been committed, or may yet be. An error reply could prove untrue, so a request is retried too. */
  private undecided(error: unknown): CallResult {
    const { request, delivery } = this.call;
    return { kind: 'failed', error, delayMs: request && backoff(delivery.attempt, 200, 5_000) };
  }

  private inTransaction(work: (transaction: unknown) => Promise<void>): Promise<unknown> {
    const { store, transactions } = this.settings;
    return onWritableConnection(store.poolSize, () => {
      if (!transactions) return store.transaction(work);
      return transact(
        (guarded: typeof work) => transactions.run(() => guarded(transactions.current())),
        async (transaction) => {
          if (transaction && (await store.isTransaction(transaction))) return work(transaction);
          throw new TransactionError(
            'Inside transactions.run(), transactions.current() must give an open transaction.',
          );
        },
      );
    });
  }

  /** Anybody can repeat a message id, so the stored replies are only for a caller whom the guards let through. */
  private async repeat(handle: unknown, replies: string | null): Promise<AttemptResult> {
    const result = this.call.request && (await this.callNext({ transaction: { handle }, guardsOnly: true }));
    if (result && 'error' in result) return { kind: 'failed', error: result.error, result };
    return this.settledByHandler() ?? { kind: 'repeated', replies };
  }

  private async handle(handle: unknown): Promise<AttemptResult> {
    const { context, request } = this.call;
    const signal = context.getSignal();
    if (signal.aborted) return { kind: 'uncommittable', error: signal.reason };

    const values: unknown[] = [];
    const result = await this.callNext({
      transaction: { handle },
      request: request && { ...request, reply: (value) => void values.push(value) },
    });
    if ('error' in result) {
      const { error } = result;
      const hasSaidWhatToDo = result.kind === 'rejected' || 'delayMs' in result;
      if (hasSaidWhatToDo || !(await this.hasEnded(handle))) return { kind: 'failed', error, result };
      return { kind: 'uncommittable', error: endedByHandler(error) };
    }
    const settled = this.settledByHandler();
    if (settled) return settled;
    // A handler whose signal aborted may have stopped halfway without an error.
    if (signal.aborted) return { kind: 'uncommittable', error: signal.reason };

    try {
      const replies = request ? writeReplies(values) : null;
      await this.confirm(handle, replies);
      return { kind: 'done', replies };
    } catch (error) {
      return { kind: 'uncommittable', error };
    }
  }

  private settledByHandler(): AttemptResult | undefined {
    if (!this.requested || this.requested === 'complete') return undefined;
    const method = this.requested === 'dead-letter' ? 'deadLetter' : this.requested;
    const error = new TransactionError(`The handler called ${method}(), so its transaction was rolled back.`);
    return { kind: 'settled', error };
  }

  private async hasEnded(transaction: unknown): Promise<boolean> {
    return (await this.settings.store.hasEnded?.(transaction).catch(ignore)) ?? false;
  }

  private confirm(transaction: unknown, replies: string | null): Promise<void> {
    return this.settings.store.confirm(transaction, this.key, replies).catch(async (cause) => {
      if (await this.hasEnded(transaction)) throw endedByHandler(cause);
      throw new TransactionError(
        `The handler succeeded, but its transaction cannot commit: it caught a database error or ran COMMIT or ROLLBACK, or the connection is lost. ${describeError(cause).message}`,
        { cause },
      );
    });
  }

  /** While the handler runs, its `complete()` is put off until the transaction has ended. */
  private async callNext(changes: Partial<HandlerCall>): Promise<CallResult> {
    const { context } = this.call;
    const inner = context[ACTIONS];
    context[ACTIONS] = {
      send(): never {
        // After a crash between the commit and the send, the handler would be skipped and the message lost.
        throw new TransactionError(
          'An @Inbox() handler cannot use context.send(). Use outbox.add() with its transaction.',
        );
      },
      settle: async (settlement) => {
        if ((this.requested ??= settlement.kind) !== settlement.kind)
          throw new TransactionError(`The message is already settled (${this.requested}).`);
        if (settlement.kind !== 'complete') await inner.settle(settlement);
      },
    };
    try {
      return await this.next({ ...this.call, ...changes });
    } finally {
      context[ACTIONS] = inner;
    }
  }
}

function endedByHandler(cause: unknown): TransactionError {
  return new TransactionError(
    `The handler ended the transaction of @Inbox() with a COMMIT or ROLLBACK of its own, which rolled it back. Code that is given this transaction must use a savepoint in place of BEGIN and COMMIT. ${describeError(cause).message}`,
    { cause },
  );
}
