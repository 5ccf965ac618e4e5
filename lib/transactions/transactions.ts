import { LockLostError } from '../common/errors.js';
import { ignore, sleep } from '../common/timers.js';
import type { Connection, ConnectionProvider } from '../connection/connection.js';
import type { SourceAddress } from '../connection/entity.js';
import type { Link, Source } from '../connection/links.js';
import type { Settlement } from '../connection/settlement.js';
import type { ReceivedMessage } from '../message/message.js';
import { LinkGroup } from './link-group.js';
import { Transaction, type Outgoing, type Incoming } from './transaction.js';

/** A session that is released after a failed commit delivers the same message again at once, and uncounted, so we pause first. */
const SESSION_PAUSE_MS = 500;

/** The transactions of one endpoint. Each queue or topic that it reads has a connection to itself. */
export class Transactions {
  /** Why the endpoint has stopped for good. */
  halted?: Error;
  private readonly providers = new Map<string, ConnectionProvider>();
  private readonly groups = new Map<string, LinkGroup>();
  /** The queue or topic behind the path of each source. */
  private readonly entities = new Map<string, string>();
  private readonly staged = new WeakMap<ReceivedMessage, Promise<Transaction>>();

  constructor(private readonly connection: Connection) {}

  /** The source receives like any other, but on the links of a group, and it settles through the transactions. */
  openSource(address: SourceAddress): Source {
    const { entity } = address;
    if (!this.providers.has(entity))
      this.providers.set(entity, this.connection.dedicatedProviderFor(entity, address.subscription));
    const plain = this.connection.openSource(address, 'peekLock', () => this.groupOf(entity).connection);
    const { groups } = this;
    this.entities.set(plain.path, entity);
    return {
      path: plain.path,
      receiveMode: plain.receiveMode,
      get maxSessions() {
        return groups.get(entity)?.maxSessions ?? Infinity;
      },
      openLink: (options) => this.attach(() => plain.openLink(options)),
      acceptSession: (sessionId) => this.attach(() => plain.acceptSession(sessionId)),
      acceptNextSession: () => this.attach(() => plain.acceptNextSession()),
      settleByToken: (message, settlement) =>
        this.settle(message, settlement, () => plain.settleByToken(message, settlement)),
      receiveDeferred: async (sequenceNumber) => {
        // A transaction needs a receiver to have attached, and a paused endpoint has none on a new connection.
        if (!this.groupOf(entity).hasReceiver) await (await this.attach(() => plain.openLink())).close();
        return plain.receiveDeferred(sequenceNumber);
      },
      renewLock: (message) => plain.renewLock(message),
      peek: (from, count, options) => plain.peek(from, count, options),
      probe: () => plain.probe(),
      watchForSilence: () => plain.watchForSilence(),
    };
  }

  /** Hands the messages to the broker, which holds them until the incoming message is completed. */
  async stage(incoming: Incoming, outgoing: readonly Outgoing[]): Promise<void> {
    if (this.halted) throw this.halted;
    const group = this.groupOf(this.entities.get(incoming.path) as string);
    const beginning = Transaction.begin(group, incoming, outgoing, (reason) => this.halt(reason));
    this.staged.set(incoming.message, beginning);
    await beginning.catch((error) => {
      this.staged.delete(incoming.message);
      throw error;
    });
  }

  /** A message with staged sends is completed only by committing them, whether it is settled on its link or by its token. */
  private async settle(
    message: ReceivedMessage,
    settlement: Settlement,
    plainly: () => Promise<void>,
  ): Promise<void> {
    const staged = this.staged.get(message);
    if (!staged) return plainly();
    if (settlement.kind === 'complete') return (await staged).commit();
    staged.then((transaction) => transaction.rollBack(), ignore);
    return plainly();
  }

  private groupOf(entity: string): LinkGroup {
    const connection = (this.providers.get(entity) as ConnectionProvider)();
    const group = this.groups.get(entity);
    if (group?.connection === connection) return group;
    const fresh = new LinkGroup(connection, entity);
    this.groups.set(entity, fresh);
    return fresh;
  }

  private halt(reason: Error): void {
    this.halted ??= reason;
    for (const { connection } of this.groups.values()) connection.lose(reason);
  }

  private async attach<Opened extends Link | undefined>(open: () => Promise<Opened>): Promise<Opened> {
    if (this.halted) throw this.halted;
    const link = await open();
    if (!link) return link;
    const settlePlainly = link.settle.bind(link);
    link.settle = (message, settlement) =>
      this.settle(message, settlement, () => settlePlainly(message, settlement)).catch(async (error) => {
        if ('sessionId' in link && !(error instanceof LockLostError)) await sleep(SESSION_PAUSE_MS);
        throw error;
      });
    return link;
  }
}
