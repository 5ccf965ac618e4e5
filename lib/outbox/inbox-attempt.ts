import { deliveryOf } from '../nest/context.js';
import type { HandlerCall, Invoker } from '../nest/handler-hook.js';
import { describeError } from '../processing/verdict.js';
import { TransactionError } from './errors.js';
import { TRANSACTION } from './inbox-decorators.js';
import type { OutboxSettings } from './options.js';
import { writeReplies } from './stored-format.js';

/** One delivery to one inbox handler: claim the key, run the handler, commit. */
export class InboxAttempt {
  /** It failed before the handler ran, or at the commit. */
  failedInDatabase = false;
  /** What the handler has asked of its context. */
  private wish?: 'complete' | 'give up';
  private replies: string | null = null;
  private failure?: { error: unknown };

  constructor(
    private readonly settings: OutboxSettings,
    private readonly key: string,
    private readonly invoke: Invoker,
    private readonly call: HandlerCall,
  ) {}

  /** Resolves after the commit, to the replies of this run or of the first. */
  async run(): Promise<string | null> {
    try {
      await this.inTransaction((transaction) => this.claimAndHandle(transaction));
    } catch (error) {
      if (!this.failure) {
        this.failedInDatabase = true;
        throw error;
      }
    }
    if (this.wish === 'complete') await this.call.context.complete();
    // Not the error that came through the rollback, which a client may have wrapped or replaced.
    if (this.failure) throw this.failure.error;
    return this.replies;
  }

  private inTransaction(work: (transaction: unknown) => Promise<void>): Promise<unknown> {
    const { store, transactions } = this.settings;
    if (!transactions) return store.transaction(work);
    return transactions.run(async () => {
      const transaction = transactions.current();
      if (transaction && (await store.isTransaction(transaction))) return work(transaction);
      throw new TransactionError(
        'Inside transactions.run(), transactions.current() must give an open transaction.',
      );
    });
  }

  private async claimAndHandle(transaction: unknown): Promise<void> {
    // An ambient library may run the work again after a serialization failure.
    this.failure = this.wish = undefined;
    const earlier = await this.settings.store.claim(transaction, this.key);
    if (earlier) return void (this.replies = earlier.replies);
    try {
      await this.handle(transaction);
    } catch (error) {
      this.failure = { error };
      throw new TransactionError('The handler has failed.', { cause: error });
    }
  }

  private async handle(transaction: unknown): Promise<void> {
    const values: unknown[] = [];
    const reply = this.call.reply && ((value: unknown) => void values.push(value));
    this.checkLock();
    await this.lendContext(transaction, () => this.invoke({ ...this.call, reply }));
    // Recorded, the message would be skipped when it comes back.
    if (this.wish === 'give up') {
      throw new TransactionError(
        'The handler did not complete the message, so its transaction was rolled back.',
      );
    }

    const wish = this.wish;
    // From here on a failure is not the handler's, and its `complete()` does not cover it.
    this.wish = undefined;
    this.checkLock();
    const replies = reply ? writeReplies(values) : null;
    await this.settings.store.confirm(transaction, this.key, replies).catch((cause) => {
      throw new TransactionError(
        `The handler succeeded, but its transaction cannot commit. Did it catch a database error? ${describeError(cause).message}`,
        { cause },
      );
    });
    [this.replies, this.wish] = [replies, wish];
  }

  /** A handler whose signal aborted may have stopped halfway without an error, and another may have the message now. */
  private checkLock(): void {
    const { interruption } = deliveryOf(this.call.context);
    if (interruption) throw interruption;
  }

  /** While the handler runs, its context carries the transaction and puts `complete()` off until that has ended. */
  private async lendContext(transaction: unknown, handler: () => Promise<void>): Promise<void> {
    const { context } = this.call;
    const giveUp =
      <Args extends unknown[]>(settle: (...args: Args) => Promise<void>) =>
      async (...args: Args): Promise<void> => {
        if (this.wish === 'complete')
          throw new TransactionError('The message is already settled (complete).');
        this.wish = 'give up';
        await settle(...args);
      };
    const complete = context.complete.bind(context);
    const overrides = {
      [TRANSACTION]: transaction,
      complete: async () => (this.wish === 'give up' ? complete() : void (this.wish = 'complete')),
      abandon: giveUp(context.abandon.bind(context)),
      defer: giveUp(context.defer.bind(context)),
      deadLetter: giveUp(context.deadLetter.bind(context)),
    };
    Object.assign(context, overrides);
    try {
      await handler();
    } finally {
      for (const name of Reflect.ownKeys(overrides)) Reflect.deleteProperty(context, name);
    }
  }
}
