import Long from 'long';
import { BrokerRefusedError } from '../../../common/errors.js';
import { acceptFreshSession } from '../../../connection/fresh-session.js';
import type { Source } from '../../../connection/links.js';
import type { ReceivedMessage } from '../../../message/message.js';
import { differs, ok, okIf } from '../../result.js';
import { bodiesOf, numbers, type Probe, type ProbeContext } from '../context.js';
import { NOT_PARTITIONED } from '../entities.js';

/** That is three for each of the 16 partitions that an entity can have. */
const DEAD_LETTERS = 48;
const PEEK_EVERY_MS = 40;

const partitionOf = ({ sequenceNumber }: ReceivedMessage): number => sequenceNumber!.high >>> 16;

const peekBeyond: Probe = {
  id: 'partitions.peek-beyond',
  expected:
    "On a partitioned queue with sessions, the transport's checks at start work, and a peek into a partition that does not exist is refused.",
  guarantee: 5,
  async run(context) {
    const queue = await context.queue('partitionedSessions', [1]);
    const { source } = queue;
    await source.probe();
    await (await acceptFreshSession(source, '')).close();
    if (partitionOf(await (await queue.session()).next()) === 0) return NOT_PARTITIONED;
    try {
      // The transport's own peeks take a refusal and an empty answer alike.
      const { length } = await source.peek(Long.MAX_VALUE, 1);
      return differs(`The checks worked, and the peek was answered with ${length} messages.`);
    } catch (error) {
      if (!(error instanceof BrokerRefusedError)) throw error;
      return ok('The checks worked, and the peek was refused.');
    }
  },
};

const paging: Probe = {
  id: 'partitions.paging',
  expected: 'Paging through the dead letters of a partitioned queue finds those of every partition.',
  guarantee: 1,
  async run(context) {
    const queue = await context.queue('partitioned');
    // The turn on this queue keeps the other probe that uses many credits from running at the same time.
    await context.queue('bulk');
    // Messages without a key are spread over the partitions, but only if each is sent by itself.
    await Promise.all(numbers(DEAD_LETTERS).map((body) => queue.send([body], { partitionKey: undefined })));
    const receiver = await queue.receiver();
    const messages = await receiver.take(DEAD_LETTERS);
    const partitions = new Set(messages.map(partitionOf));
    if (partitions.size === 1 && partitions.has(0)) return NOT_PARTITIONED;
    const settlement = { kind: 'dead-letter', reason: 'Probe', description: 'Probe' } as const;
    await Promise.all(messages.map((message) => receiver.link.settle(message, settlement)));

    const found = await queue.through(paced(queue.deadLetters.source, context)).peek(DEAD_LETTERS);
    const { size } = new Set(bodiesOf(found));
    return okIf(
      size === DEAD_LETTERS && found.length === size,
      `Paging gave ${found.length} of ${DEAD_LETTERS} dead letters, which lay in ${partitions.size} partitions.`,
    );
  },
};

/** Paging through 16 partitions takes over a thousand peeks, which would use up the credits on a fast network. */
function paced(source: Source, context: ProbeContext): Source {
  const peek = source.peek.bind(source);
  source.peek = async (from, count) =>
    (await Promise.all([peek(from, count), context.wait(PEEK_EVERY_MS)]))[0];
  return source;
}

export const PARTITION_PROBES = [peekBeyond, paging];
