import { ignore } from '../connection/timing.js';
import { deliveryOf } from '../nest/context.js';
import type { HandlerCall, Invoker } from '../nest/handler-hook.js';
import { describeError } from '../processing/verdict.js';
import { TransactionError } from './errors.js';
import { TRANSACTION } from './inbox-decorators.js';
import type { OutboxSettings } from './options.js';
import { writeReplies } from './stored-format.js';

/** What a handler may ask of its context. */
type Wish = 'complete' | 'abandon' | 'defer' | 'deadLetter';

/** How the work inside the transaction ended. */
type Ending =
  | { kind: 'done'; replies: string | null }
  /** The handler threw. */
  | { kind: 'thrown'; error: unknown }
  /** The handler succeeded or never ran, and its work cannot be kept. */
  | { kind: 'spoilt'; error: unknown }
  /** The handler settled the message in a way that may bring it back, and then it has to run. */
  | { kind: 'given up'; error: unknown };

/** One delivery to one inbox handler: claim the key, run the handler, commit. */
export class InboxAttempt {
  /** It has failed, but the work may have been committed, or may yet be. */
  isUndecided = false;
  private wish?: Wish;

  constructor(
    private readonly settings: OutboxSettings,
    private readonly key: string,
    private readonly invoke: Invoker,
    private readonly call: HandlerCall,
  ) {}

  /** Resolves after the commit, to the replies of this run or of the first. */
  async run(): Promise<string | null> {
    const { context, reply } = this.call;
    const ending = await this.transact();
    // If this fails, the transport reports it when it concludes the attempt.
    if (this.wish === 'complete' && ending.kind !== 'spoilt') await context.complete().catch(ignore);
    if (ending.kind === 'done') return ending.replies;

    if (ending.kind === 'given up' && deliveryOf(context).settlement) {
      if (!reply) return null;
      this.isUndecided = this.wish !== 'deadLetter';
    }
    throw ending.error;
  }

  private async transact(): Promise<Ending> {
    let ending: Ending | undefined;
    try {
      await this.inTransaction(async (transaction) => {
        // An ambient library may run the work again after a serialization failure.
        ending = this.wish = undefined;
        const earlier = await this.settings.store.claim(transaction, this.key);
        ending = earlier ? { kind: 'done', ...earlier } : await this.handle(transaction);
        if (ending.kind !== 'done') throw new TransactionError('Rolled back.', { cause: ending.error });
      });
    } catch (error) {
      this.isUndecided = ending === undefined || ending.kind === 'done';
      if (this.isUndecided) throw error;
    }
    return ending as Ending;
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

  private async handle(transaction: unknown): Promise<Ending> {
    const signal = this.call.context.getSignal();
    if (signal.aborted) return { kind: 'spoilt', error: signal.reason };

    const values: unknown[] = [];
    const reply = this.call.reply && ((value: unknown) => void values.push(value));
    try {
      await this.lendContext(transaction, () => this.invoke({ ...this.call, reply, inTransaction: true }));
    } catch (error) {
      return { kind: 'thrown', error };
    }
    if (this.wish && this.wish !== 'complete') {
      const error = new TransactionError(
        `The handler called ${this.wish}(), so its transaction was rolled back.`,
      );
      return { kind: 'given up', error };
    }
    // A handler whose signal aborted may have stopped halfway without an error.
    if (signal.aborted) return { kind: 'spoilt', error: signal.reason };

    try {
      const replies = reply ? writeReplies(values) : null;
      await this.confirm(transaction, replies);
      return { kind: 'done', replies };
    } catch (error) {
      return { kind: 'spoilt', error };
    }
  }

  private confirm(transaction: unknown, replies: string | null): Promise<void> {
    return this.settings.store.confirm(transaction, this.key, replies).catch((cause) => {
      throw new TransactionError(
        `The handler succeeded, but its transaction cannot commit: it caught a database error, or the connection is lost. ${describeError(cause).message}`,
        { cause },
      );
    });
  }

  /** While the handler runs, its context carries the transaction and puts `complete()` off until that has ended. */
  private async lendContext(transaction: unknown, handler: () => Promise<void>): Promise<void> {
    const { context } = this.call;
    const noting = (wish: Wish): ((...args: unknown[]) => Promise<void>) => {
      const settle = context[wish];
      return async (...args) => {
        if ((this.wish ??= wish) !== wish)
          throw new TransactionError(`The message is already settled (${this.wish}).`);
        if (wish !== 'complete') await Reflect.apply(settle, context, args);
      };
    };
    const overrides = {
      [TRANSACTION]: transaction,
      send(): never {
        // After a crash between the commit and the send, the handler would be skipped and the message lost.
        throw new TransactionError(
          'An @Inbox() handler cannot use context.send(). Use outbox.add() with its transaction.',
        );
      },
      complete: noting('complete'),
      abandon: noting('abandon'),
      defer: noting('defer'),
      deadLetter: noting('deadLetter'),
    };
    Object.assign(context, overrides);
    try {
      await handler();
    } finally {
      for (const name of Reflect.ownKeys(overrides)) Reflect.deleteProperty(context, name);
    }
  }
}
