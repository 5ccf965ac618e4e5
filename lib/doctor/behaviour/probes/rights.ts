import { UnauthorizedError } from '../../../common/errors.js';
import { summarizeError } from '../../../common/error-text.js';
import { openSendLink, type Connection } from '../../../connection/connection.js';
import { retry } from '../../../connection/retry.js';
import { differs, EarlyVerdict, fails, ok, skipped } from '../../result.js';
import type { Probe, ProbeContext } from '../context.js';
import { TransactionalEndpoint } from './transactions.js';

/** A new key may need a moment to reach every node of the namespace. */
const KEY_PAUSES_MS = [1_000, 2_000];

const listenOnly: Probe = {
  id: 'rights.listen-only',
  expected: 'The Listen right is enough to peek and to renew a lock.',
  guarantee: 4,
  async run(context) {
    const queue = await context.queue('listenOnly', [1]);
    const source = (await connectWithKey(context, queue.name)).openSource({ entity: queue.name });
    const receiver = await queue.through(source).receiver();
    const message = await receiver.next();
    const steps = { peek: () => source.probe(), renewal: () => source.renewLock(message) };
    const refused: string[] = [];
    for (const [name, step] of Object.entries(steps)) {
      await step().catch((error) => {
        if (!(error instanceof UnauthorizedError)) throw error;
        refused.push(name);
      });
    }
    await receiver.complete(message);
    return refused.length === 0
      ? ok('A key with only Listen could do both.')
      : fails(`The broker refused the ${refused.join(' and the ')}. Give receivers the Send right too.`);
  },
};

const passingThrough: Probe = {
  id: 'rights.passing-through',
  expected:
    'A transaction needs only Listen on the queue that it reads, although its sends pass through that queue.',
  guarantee: 4,
  async run(context) {
    // The same key has Send on the output, and Listen on the input.
    const [output, input] = [await context.queue('results'), await context.queue('listenOnly', [1])];
    const connection = await connectWithKey(context, input.name, output.name);
    const endpoint = new TransactionalEndpoint(connection, input, output);
    const receiver = await endpoint.input.receiver();
    try {
      await endpoint.commit(receiver, await receiver.next(), ['result']);
    } catch (error) {
      if (!(error instanceof UnauthorizedError)) throw error;
      return differs(
        'The send was refused, so a transactional endpoint needs Send on its own queue or topic too.',
      );
    }
    await output.peekAtLeast(1);
    return ok('The transaction was committed with Listen on its input and Send on its output.');
  },
};

/** Proves first that the key works at all, so that a later refusal is about the right in question. */
async function connectWithKey(context: ProbeContext, listenTo: string, sendTo?: string): Promise<Connection> {
  const connection = context.connect(context.entities.key);
  const attach = async (): Promise<void> => {
    await (await connection.openSource({ entity: listenTo }).openLink()).close();
    if (sendTo) await (await openSendLink(connection.providerFor(sendTo), sendTo)).close();
  };
  const pauseAfter = (error: unknown, failures: number): number | undefined =>
    error instanceof UnauthorizedError ? KEY_PAUSES_MS[failures - 1] : undefined;
  await retry(attach, pauseAfter, context.stopped).catch((error) => {
    if (!(error instanceof UnauthorizedError)) throw error;
    const seen = 'The namespace refused the key that was made for this probe. It may have keys turned off.';
    throw new EarlyVerdict(skipped(seen, summarizeError(error)));
  });
  return connection;
}

export const RIGHT_PROBES = [listenOnly, passingThrough];
