import Long from 'long';
import { BrokerRefusedError } from '../../common/errors.js';
import type { PeekOptions, Source } from '../../connection/links.js';
import type { ReceivedMessage } from '../../message/message.js';

/** A partitioned entity has at most this many partitions, whose numbers follow each other. */
const MAX_PARTITIONS = 16;
const HIGHEST_PARTITION = 0x7fff;
/** If partitions answer at random, then with this many peeks for each, one is missed once in 20,000 times. */
const PEEKS_PER_PARTITION = 10;

export type Peekable = Pick<Source, 'peek'>;

/** The top 16 bits of a sequence number. They are 0 unless the entity is partitioned. */
const partitionOf = (sequenceNumber: Long): number => sequenceNumber.high >>> 16;
const startOf = (partition: number): Long => new Long(0, partition << 16);
const isStart = (sequenceNumber: Long): boolean =>
  sequenceNumber.equals(startOf(partitionOf(sequenceNumber)));

/**
 * Peeks every message from the sequence number `from` on, in pages that are in sequence order. It ends early
 * when it is stopped, and reads no further than the page with a message that was enqueued after `untilTime`.
 *
 * On a partitioned entity, it is not enough to go on from the last number plus one. There, a peek is answered by one
 * partition, and an answer from a high one would skip all lower ones. So each partition is read by itself.
 */
export async function* peekAll(
  source: Peekable,
  from: Long,
  pageSize: number,
  stopped?: AbortSignal,
  untilTime = Infinity,
): AsyncIterable<ReceivedMessage[]> {
  const partitions = new Partitions(source, partitionOf(from), stopped);
  for (let next: Long | undefined = from; next;) {
    const page: ReceivedMessage[] = await partitions.pageFrom(next, pageSize);
    const last = page.at(-1);
    if (last) yield page;
    const isEnd = !last || Number(last.enqueuedTimeUtc) > untilTime;
    next = isEnd ? partitions.startAfter(partitionOf(next)) : last.sequenceNumber!.add(1);
  }
}

/** The message with this sequence number, if the queue, subscription or session has it. */
export async function peekOne(source: Peekable, sequenceNumber: Long): Promise<ReceivedMessage | undefined> {
  const partitions = new Partitions(source, partitionOf(sequenceNumber), undefined);
  const [message] = await partitions.pageFrom(sequenceNumber, 1);
  return message?.sequenceNumber!.equals(sequenceNumber) ? message : undefined;
}

/** Nothing tells a receiver which partitions an entity has, so they are inferred from the messages seen. */
class Partitions {
  private readonly seen = new Set<number>();
  /** Any later partition could have answered each of these peeks, so they all count against one that is still unseen. */
  private peeksFromAStart = 0;
  /** Azure has been reported to give a single message for each peek of a partitioned entity, whatever was asked for. */
  private givesSeveral = false;

  constructor(
    private readonly source: Peekable,
    private readonly first: number,
    private readonly stopped: AbortSignal | undefined,
  ) {}

  /** The start of the next partition that this entity may have. */
  startAfter(partition: number): Long | undefined {
    if (this.first === 0 && this.highestSeen === 0) return undefined;
    const lowest = this.seen.size > 0 ? Math.min(...this.seen) : this.first;
    const next = Math.max(partition + 1, this.lowestPossible);
    return next < lowest + MAX_PARTITIONS && next <= HIGHEST_PARTITION ? startOf(next) : undefined;
  }

  /** The next messages of the partition that `from` names. It is empty at the end of that partition. */
  async pageFrom(from: Long, pageSize: number): Promise<ReceivedMessage[]> {
    const page = await this.peek(from, pageSize);
    if (page) return page;
    if (!this.seen.has(partitionOf(from))) return this.peekUntilAnswered(from, 1);
    return (await this.endsBefore(from)) ? [] : this.peekUntilAnswered(from, pageSize);
  }

  private get highestSeen(): number {
    return Math.max(0, ...this.seen);
  }

  private get lowestPossible(): number {
    return this.highestSeen - MAX_PARTITIONS + 1;
  }

  /**
   * It takes many peeks to trust that a partition stays silent, and few to get its answer. So this asks for the message
   * before `from` and one more. The bodies are left out, since a large one could cut the answer short.
   */
  private async endsBefore(from: Long): Promise<boolean> {
    if (isStart(from) || !this.givesSeveral) return false;
    const answer = await this.peekUntilAnswered(from.subtract(1), 2, { omitBodies: true });
    return answer.every(({ sequenceNumber }) => sequenceNumber!.lessThan(from));
  }

  /** Gives up once it is very unlikely that the partition has a message from there on. */
  private async peekUntilAnswered(
    from: Long,
    count: number,
    options?: PeekOptions,
  ): Promise<ReceivedMessage[]> {
    const partition = partitionOf(from);
    const isUnseen = !this.seen.has(partition);
    for (let peeks = isUnseen ? this.peeksFromAStart : 0; partition >= this.lowestPossible; peeks++) {
      const rivals = [...this.seen].filter((other) => isUnseen || other > partition).length;
      if (peeks >= PEEKS_PER_PARTITION * (rivals + 1)) break;
      const page = await this.peek(from, count, options);
      if (page) return page;
    }
    return [];
  }

  /** Resolves with nothing if another partition has answered, which proves nothing about this one. */
  private async peek(
    from: Long,
    count: number,
    options?: PeekOptions,
  ): Promise<ReceivedMessage[] | undefined> {
    if (this.stopped?.aborted) return [];
    const partition = partitionOf(from);
    const answer = await this.source.peek(from, count, options).catch((error) => {
      const isRefused = error instanceof BrokerRefusedError && error.scope === 'request';
      if (isRefused && this.isGuess(partition)) return [];
      throw error;
    });
    if (answer.length === 0) return answer;
    if (isStart(from)) this.peeksFromAStart++;
    const page = answer.filter(({ sequenceNumber }) => partitionOf(sequenceNumber!) === partition);
    this.seen.add(page.length > 0 ? partition : partitionOf(answer[0].sequenceNumber!));
    this.givesSeveral ||= page.length > 1;
    return page.length > 0 ? page : undefined;
  }

  /** The broker may refuse a peek into a partition that it does not have. */
  private isGuess(partition: number): boolean {
    return partition > 0 && (partition > this.highestSeen || partition < Math.min(...this.seen));
  }
}
