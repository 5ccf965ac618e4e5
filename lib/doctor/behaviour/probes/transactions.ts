import { isDeepStrictEqual } from 'node:util';
import type { Connection } from '../../../connection/connection.js';
import type { ReceivedMessage } from '../../../message/message.js';
import { LinkGroup } from '../../../transactions/link-group.js';
import { Transaction, type Outgoing } from '../../../transactions/transaction.js';
import { Transactions } from '../../../transactions/transactions.js';
import { EarlyVerdict, fails, ok, okIf } from '../../result.js';
import { bodiesOf, numbers, type Probe } from '../context.js';
import type { ProbeQueue } from '../queue.js';
import type { ProbeReceiver } from '../receiver.js';

const INPUTS = 10;
const RESULTS_PER_INPUT = 3;

const NOT_NAMED = fails('The broker confirmed a send or a completion without naming its transaction.');

/** Receives from one queue and sends results to another, as a transactional endpoint does. */
export class TransactionalEndpoint {
  readonly input: ProbeQueue;
  private readonly transactions: Transactions;

  constructor(
    connection: Connection,
    input: ProbeQueue,
    private readonly output: ProbeQueue,
  ) {
    this.transactions = new Transactions(connection);
    this.input = input.through(this.transactions.openSource({ entity: input.name }));
  }

  /** The broker holds the results until the message is completed. */
  async stage(message: ReceivedMessage, bodies: unknown[]): Promise<void> {
    const results = resultsOf(this.output, bodies);
    await this.transactions
      .stage({ path: this.input.name, message }, results)
      .finally(() => this.checkNamed());
  }

  async commit(receiver: ProbeReceiver, message: ReceivedMessage, bodies: unknown[]): Promise<void> {
    await this.stage(message, bodies);
    await receiver.complete(message).finally(() => this.checkNamed());
  }

  private checkNamed(): void {
    if (this.transactions.halted) throw new EarlyVerdict(NOT_NAMED);
  }
}

function resultsOf(output: ProbeQueue, bodies: unknown[]): Outgoing[] {
  return bodies.map((body) => ({ path: output.name, message: output.message(body) }));
}

const commit: Probe = {
  id: 'transactions.commit',
  expected:
    'The broker names the transaction when it confirms a send or a completion, and a commit applies both.',
  guarantee: 5,
  async run(context) {
    const [output, input] = [await context.queue('results'), await context.queue('plain', [1])];
    const endpoint = new TransactionalEndpoint(context.connection, input, output);
    const receiver = await endpoint.input.receiver();
    await endpoint.commit(receiver, await receiver.next(), ['result']);
    await output.peekAtLeast(1);
    const { length } = await input.peek(0);
    return length === 0
      ? ok('The result arrived, and the handled message was gone.')
      : fails('The result arrived, but the handled message was still there.');
  },
};

const rollback: Probe = {
  id: 'transactions.rollback',
  expected: 'The sends of a transaction that is rolled back never arrive.',
  guarantee: 1,
  async run(context) {
    const [output, input] = [await context.queue('results'), await context.queue('plain', [1])];
    const endpoint = new TransactionalEndpoint(context.connection, input, output);
    const receiver = await endpoint.input.receiver();
    const message = await receiver.next();
    await endpoint.stage(message, ['rolled back']);
    await receiver.link.settle(message, { kind: 'abandon' });
    await endpoint.commit(receiver, await receiver.next(), ['committed']);
    return bodiesOf(await output.peekAtLeast(1)).includes('rolled back')
      ? fails('The result of the failed attempt arrived.')
      : ok('Only the result of the second attempt arrived.');
  },
};

const order: Probe = {
  id: 'transactions.order',
  expected: "The results of a session's transactions reach their destination in order.",
  guarantee: 2,
  async run(context) {
    const [output, input] = [await context.queue('results'), await context.queue('sessions')];
    await input.send(numbers(INPUTS));
    const endpoint = new TransactionalEndpoint(context.connection, input, output);
    const session = await endpoint.input.session();
    const all = numbers(INPUTS * RESULTS_PER_INPUT);
    for (let start = 0; start < all.length; start += RESULTS_PER_INPUT) {
      await endpoint.commit(session, await session.next(), all.slice(start, start + RESULTS_PER_INPUT));
    }
    const bodies = bodiesOf(await output.peekAtLeast(all.length));
    const inPlace = bodies.filter((body, index) => body === index).length;
    return okIf(
      isDeepStrictEqual(bodies, all),
      `${inPlace} of ${bodies.length} results were in their place.`,
    );
  },
};

/** A deferred message is completed by a request, whose answer need not name the transaction. So we test its effect. */
const deferred: Probe = {
  id: 'transactions.deferred',
  expected:
    'The completion of a deferred message is part of its transaction: a rollback undoes it, and a commit applies it.',
  guarantee: 1,
  async run(context) {
    const [output, input] = [await context.queue('results'), await context.queue('plain', [1])];
    const group = new LinkGroup(context.connection.dedicatedProviderFor(input.name)(), input.name);
    const source = context.connection.openSource({ entity: input.name }, 'peekLock', () => group.connection);
    const receiver = await input.through(source).receiver();
    const delivered = await receiver.next();
    await receiver.link.settle(delivered, { kind: 'defer' });
    const message = await source.receiveDeferred(delivered.sequenceNumber!);
    if (!message) return fails('The deferred message was not found.');

    const declared = await group.declare();
    await group.complete(declared, input.name, message);
    await group.discharge(declared, true);
    if ((await input.peek(1)).length === 0) {
      return fails('The message was gone after a rollback, so it was completed outside the transaction.');
    }

    const results = resultsOf(output, ['result']);
    const halt = (): never => {
      throw new EarlyVerdict(NOT_NAMED);
    };
    await (await Transaction.begin(group, { path: input.name, message }, results, halt)).commit();
    await output.peekAtLeast(1);
    return (await input.peek(0)).length === 0
      ? ok('The message was still there after a rollback, and gone after a commit.')
      : fails('The message was still there after a commit.');
  },
};

export const TRANSACTION_PROBES = [commit, rollback, order, deferred];
