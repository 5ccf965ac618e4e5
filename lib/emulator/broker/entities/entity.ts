import type { Environment, Timer } from '../environment.js';
import { BrokerError } from '../errors.js';
import { StoredMessage, type Arrival, type Content, type DeadLetterCause } from '../messages/message.js';
import { MessageStore } from '../messages/store.js';
import type { EntityKind, Settings } from './settings.js';

/** What an entity needs from the namespace it lives in. */
export interface NamespaceContext extends Environment {
  /** Forwards a message to a queue or topic. If that fails, it returns the cause for the dead letter. */
  forward(target: string, content: Content, hops: number): DeadLetterCause | undefined;
  delete(entity: Entity): void;
}

/** What queues, topics and subscriptions have in common. A topic's store holds only scheduled messages. */
export abstract class Entity {
  abstract readonly kind: EntityKind;
  readonly messages: MessageStore;
  readonly deadLetters: MessageStore;
  readonly transferDeadLetters: MessageStore;
  readonly createdAt: number;
  /** Called when the entity is deleted or its description replaced. */
  readonly watchers = new Set<() => void>();
  updatedAt: number;
  accessedAt: number;
  sizeInBytes = 0;
  receiverCount = 0;
  deleted = false;
  private idleTimer: Timer | undefined;

  constructor(
    readonly path: string,
    public settings: Settings,
    protected readonly namespace: NamespaceContext,
    /** The topic of a subscription, which shares its quotas and its activity. */
    readonly parent?: Entity,
  ) {
    this.messages = new MessageStore(this, path, false, namespace);
    this.deadLetters = new MessageStore(this, `${path}/$DeadLetterQueue`, true, namespace);
    this.transferDeadLetters = new MessageStore(this, `${path}/$Transfer/$DeadLetterQueue`, true, namespace);
    this.createdAt = this.updatedAt = this.accessedAt = namespace.clock.now();
    this.watchIdleness();
  }

  get stores(): MessageStore[] {
    return [this.messages, this.deadLetters, this.transferDeadLetters];
  }

  /** The queue or topic that this is, or belongs to. */
  get root(): Entity {
    return this.parent ?? this;
  }

  /** Why this entity refuses to send or receive, if it does. */
  refusal(action: 'Send' | 'Receive'): BrokerError | undefined {
    const { status } = this.settings;
    if (status === 'Active' || (status !== 'Disabled' && status !== `${action}Disabled`)) return undefined;
    return new BrokerError(
      'com.microsoft:entity-disabled',
      `Messaging entity '${this.path}' is currently disabled (${status}).`,
    );
  }

  checkEnabled(action: 'Send' | 'Receive'): void {
    const refusal = this.refusal(action);
    if (refusal) throw refusal;
  }

  grow(bytes: number): void {
    this.sizeInBytes += bytes;
    this.parent?.grow(bytes);
  }

  /** Records activity, which postpones auto-deletion. */
  touch(): void {
    this.accessedAt = this.namespace.clock.now();
    this.parent?.touch();
  }

  update(settings: Settings): void {
    this.settings = settings;
    this.touch();
    this.updatedAt = this.accessedAt;
    this.watchIdleness();
    for (const watcher of this.watchers) watcher();
    for (const store of this.stores) store.loseLocks();
    if (!settings.forwardTo) return;
    for (const message of this.messages.takeWhile(this.messages.queue, () => true)) {
      this.put(message.content, message.arrival);
    }
  }

  /** Dead-letters a message that is not, or no longer, in a store. */
  deadLetter(message: StoredMessage, cause: DeadLetterCause, store = this.deadLetters): void {
    const set = new Map<string, string>();
    if (cause.reason !== undefined) set.set('DeadLetterReason', cause.reason);
    if (cause.description !== undefined) set.set('DeadLetterErrorDescription', cause.description);
    const letter = new StoredMessage(message.content.with({ set }), message.arrival, message.timeToLive);
    letter.deliveryCount = message.deliveryCount;
    this.namespace.observer.message('dead-lettered', this.path, letter);

    const target = store === this.deadLetters && this.settings.forwardDeadLetteredMessagesTo;
    if (target) {
      const content = letter.content.with({ system: { deadLetterSource: this.path, timeToLive: undefined } });
      if (!this.namespace.forward(target, content, letter.arrival.hops + 1)) return;
    }
    store.add(letter);
  }

  purge(): void {
    for (const store of this.stores) store.purge();
  }

  close(): void {
    this.deleted = true;
    this.idleTimer?.cancel();
    for (const watcher of this.watchers) watcher();
    for (const store of this.stores) store.close();
    this.parent?.grow(-this.sizeInBytes);
  }

  /** Takes in a message that its queue or topic has accepted. */
  put(content: Content, arrival: Arrival): void {
    const message = this.toStored(content, arrival);
    const { forwardTo, requiresSession } = this.settings;
    if (forwardTo) {
      const failure = this.namespace.forward(forwardTo, content, arrival.hops + 1);
      if (failure) this.deadLetter(message, failure);
    } else if (requiresSession && content.fields.sessionId === undefined) {
      this.deadLetter(message, MISSING_SESSION_ID);
    } else {
      this.messages.add(message);
    }
  }

  toStored(content: Content, arrival: Arrival): StoredMessage {
    const timeToLive = Math.min(
      content.fields.timeToLive ?? Infinity,
      this.settings.defaultMessageTimeToLive,
      this.parent?.settings.defaultMessageTimeToLive ?? Infinity,
    );
    return new StoredMessage(content, arrival, timeToLive);
  }

  private watchIdleness(): void {
    const { autoDeleteOnIdle, forwardTo } = this.settings;
    const { clock } = this.namespace;
    this.idleTimer?.cancel();
    if (autoDeleteOnIdle === Infinity || forwardTo) return;
    this.idleTimer = clock.at(this.accessedAt + autoDeleteOnIdle, () => {
      if (this.hasPendingActivity()) this.touch();
      if (clock.now() >= this.accessedAt + autoDeleteOnIdle) this.namespace.delete(this);
      else this.watchIdleness();
    });
  }

  /** A scheduled message and a receive that is still waiting count as activity. */
  hasPendingActivity(): boolean {
    return this.stores.some(
      ({ counts, queue, sessions }) =>
        counts.scheduled > 0 || queue.hasCredit || sessions?.all().some((session) => session.hasCredit),
    );
  }
}

export const MISSING_SESSION_ID: DeadLetterCause = {
  reason: 'Session id is null.',
  description: "Session enabled entity doesn't allow a message whose session identifier is null.",
};
