import type { Duplex } from 'node:stream';
import { Connection, type ConnectionHandler } from '../amqp/connection.js';
import type { IncomingLink } from '../amqp/incoming-link.js';
import type { OutgoingLink } from '../amqp/outgoing-link.js';
import { textOf } from '../amqp/values.js';
import { parseAddress, pathOf } from '../broker/address.js';
import type { Entity } from '../broker/entities/entity.js';
import type { Right } from '../broker/entities/settings.js';
import type { Timer } from '../broker/environment.js';
import { BrokerError, entityNotFound, notAllowed, serverBusy, unauthorized } from '../broker/errors.js';
import { MINUTE, SECOND } from '../broker/limits.js';
import { spansEntities } from '../broker/transaction.js';
import { Claims } from './claims.js';
import { ManagementNode } from './management/node.js';
import { openProducer } from './producer.js';
import { Receiver, SESSION_FILTER } from './receiver.js';
import { RequestLinks } from './requests.js';
import type { Services } from './services.js';
import { Transactions } from './transactions.js';

const DEADLINES = { token: 20 * SECOND, firstLink: MINUTE, nextLink: 5 * MINUTE, linkUse: 10 * MINUTE };

/** A link to an entity or to its `$management` node. */
export interface EntityLink {
  readonly link: IncomingLink | OutgoingLink;
  /** The path in the letter case with which the entity was created. */
  readonly path: string;
  readonly isManagement: boolean;
  readonly rights: readonly Right[];
  receiver?: Receiver;
}

/** One AMQP connection as Service Bus sees it: its tokens, its links and its timers. */
export class Client implements ConnectionHandler {
  readonly connection: Connection;
  readonly links = new Set<EntityLink>();
  readonly transactions: Transactions;
  private readonly claims: Claims;
  private readonly requestLinks: RequestLinks;
  private readonly tokenDeadline: Timer;
  private linkDeadline: Timer;

  constructor(
    readonly id: number,
    stream: Duplex,
    private readonly services: Services,
    private readonly onClosed: () => void,
  ) {
    this.connection = new Connection(stream, this);
    this.transactions = new Transactions(services.namespace);
    this.requestLinks = new RequestLinks(services.namespace.assumptions);
    this.claims = new Claims(services, {
      granted: () => this.tokenDeadline.cancel(),
      expired: () => this.dropUnauthorizedLinks(),
    });
    this.tokenDeadline = this.closeAfter(DEADLINES.token, 'presented no valid token');
    this.linkDeadline = this.closeAfter(DEADLINES.firstLink, 'did not have any active links');
  }

  authenticate(name: string, password: string): boolean {
    const grant = this.services.access.verifyKey(name, password);
    if (grant) this.claims.add(grant);
    return grant !== undefined;
  }

  accept(link: IncomingLink | OutgoingLink): void {
    if (link.role === 'receiver' && link.hasCoordinator) return this.transactions.openCoordinator(link);
    const address = pathOf((link.role === 'sender' ? link.sourceAddress : link.targetAddress) ?? '');
    if (address === '$cbs') {
      if (link.role === 'sender') this.requestLinks.openReplies(link, address);
      else this.requestLinks.openRequests(link, address, this.claims);
      return;
    }
    const delay = !parseAddress(address).isManagement && this.services.slowAnswers.delayOf('attach', address);
    if (!delay) return this.attach(link, address);
    delay
      .then(() => link.state === 'attaching' && this.attach(link, address))
      .catch((error) => link.close(BrokerError.from(error)));
  }

  closed(): void {
    this.tokenDeadline.cancel();
    this.linkDeadline.cancel();
    this.claims.close();
    this.onClosed();
  }

  private attach(link: IncomingLink | OutgoingLink, address: string): void {
    const { namespace } = this.services;
    const { isManagement } = parseAddress(address);
    namespace.meter.count(link.filter.has(SESSION_FILTER) ? 'accept' : 'attach');
    const rights: Right[] = isManagement ? ['Send', 'Listen'] : [link.role === 'sender' ? 'Listen' : 'Send'];
    this.claims.authorize(address, rights);
    const store = namespace.getStore(address);
    if (!isManagement) namespace.throttle.admitLockOperation('attach', store.path);
    else if (!namespace.throttle.spend(0)) throw serverBusy();
    const path = isManagement ? `${store.path}/$management` : store.path;
    const entityLink: EntityLink = { link, path, isManagement, rights };
    this.track(entityLink, store.entity);

    if (link.role === 'sender') {
      if (isManagement) return this.requestLinks.openReplies(link, path);
      this.transactions.admitReader(link, store.entity);
      entityLink.receiver = new Receiver(link, store, this.services, this.transactions);
      entityLink.receiver.start();
    } else if (isManagement) {
      const node = new ManagementNode(store, this.services, {
        authorize: (needed) => this.claims.authorize(path, needed),
        admitReader: () => this.transactions.admitReader(link, store.entity),
        transactions: this.transactions,
        receivers: () =>
          [...this.links].flatMap(({ receiver }) => (receiver?.store === store ? [receiver] : [])),
      });
      this.requestLinks.openRequests(link, path, node);
    } else {
      this.openSender(link, path);
    }
  }

  private openSender(link: IncomingLink, path: string): void {
    const { namespace } = this.services;
    const destination = namespace.getDestination(path);
    destination.checkEnabled('Send');
    const transferTo = textOf(link.properties.get('com.microsoft:transfer-destination-address'));
    const via = this.transactions.routeSender(link, destination);
    if (via && transferTo !== undefined) throw spansEntities(via, destination);
    if (via && namespace.assumptions.viaEntityRight === 'send') this.claims.authorize(via.path, ['Send']);
    link.delayAnswer = () => this.services.slowAnswers.delayOf('send', path);
    if (via) return openProducer(link, namespace, this.transactions, via, destination.path);
    if (transferTo === undefined) return openProducer(link, namespace, this.transactions, destination);
    if (namespace.tier === 'Basic') throw notAllowed('The Basic tier does not support send-via.');
    this.claims.authorize(pathOf(transferTo), ['Send']);
    openProducer(link, namespace, this.transactions, destination, namespace.getDestination(transferTo).path);
  }

  private track(entityLink: EntityLink, entity: Entity): void {
    const { link } = entityLink;
    const { networkClock, namespace } = this.services;
    const onEntityChange = (): void => {
      const refusal = entity.deleted ? entityNotFound(entity.path) : entityLink.receiver?.refusal();
      if (refusal) link.close(refusal);
    };
    let usedAt = networkClock.now();
    const watchUse = (): Timer =>
      networkClock.at(usedAt + DEADLINES.linkUse, () => {
        // A receive that is still waiting counts as use.
        if (entityLink.receiver?.link.credit) usedAt = networkClock.now();
        if (networkClock.now() < usedAt + DEADLINES.linkUse) idleTimer = watchUse();
        else link.close(idleLink(link.name));
      });
    let idleTimer = watchUse();
    link.onActivity = () => (usedAt = networkClock.now());

    this.links.add(entityLink);
    this.linkDeadline.cancel();
    entity.watchers.add(onEntityChange);
    link.onEnd.push(() => {
      this.links.delete(entityLink);
      idleTimer.cancel();
      entity.watchers.delete(onEntityChange);
      if (this.links.size === 0)
        this.linkDeadline = this.closeAfter(DEADLINES.nextLink, 'did not have any active links');
      namespace.observer.changed();
    });
    namespace.observer.changed();
  }

  private dropUnauthorizedLinks(): void {
    for (const { link, path, rights } of this.links) {
      if (!this.claims.allow(path, rights))
        link.close(unauthorized(`ExpiredToken: The token for '${path}' is expired.`));
    }
  }

  private closeAfter(ms: number, fault: string): Timer {
    const { networkClock } = this.services;
    const message = `The connection was closed because it ${fault} in the past ${ms} milliseconds.`;
    return networkClock.at(networkClock.now() + ms, () =>
      this.connection.close(new BrokerError('amqp:connection:forced', message)),
    );
  }
}

const idleLink = (name: string): BrokerError =>
  new BrokerError(
    'amqp:link:detach-forced',
    `The link '${name}' is force detached. IdleTimerExpired: Idle timeout: 00:10:00.`,
  );
