import type Long from 'long';
import type { MessageTooLargeError } from '../common/errors.js';
import type { ReceivedMessage, WireMessage } from '../message/message.js';
import type { Settlement } from './settlement.js';

export type ReceiveMode = 'peekLock' | 'receiveAndDelete';

export interface LinkListener {
  onMessage(message: ReceivedMessage): void;
  /** It is called at most once, because a lost link is never resumed. */
  onLost(reason: Error): void;
}

/** A link that receives from one entity. The broker sends one message for each credit that the link has granted. */
export interface Link {
  /** The number of messages that we have asked for and that have not arrived yet. */
  readonly credit: number;
  /** It is false during a drain, and for good after one that the broker did not answer in time. */
  readonly takesCredit: boolean;
  /** Call this straight after the link is opened. */
  listen(listener: LinkListener): void;
  grant(count: number): void;
  /**
   * Takes the credit back. When it resolves, nothing more arrives, unless the broker took too long
   * to answer; such a link takes no more credit. It never rejects.
   */
  drain(): Promise<void>;
  /** Resolves when the broker has confirmed. Every message must be settled, even with its lock lost. */
  settle(message: ReceivedMessage, settlement: Settlement): Promise<void>;
  /** It never rejects. */
  close(): Promise<void>;
}

/** A link that holds the lock of a session. Closing it returns the unsettled messages to the session, in order. */
export interface SessionLink extends Link {
  readonly sessionId: string;
  readonly lockedUntil: Date;
  renewLock(): Promise<Date>;
  getState(): Promise<unknown>;
  getStateBytes(): Promise<Buffer | undefined>;
  /** Null or undefined clears the state. */
  setState(state: unknown): Promise<void>;
  /** With `receiveAndDelete`, the message is removed in one step, and is never locked. */
  receiveDeferred(sequenceNumber: Long, mode?: ReceiveMode): Promise<ReceivedMessage | undefined>;
  /** Gives the messages of this session only. */
  peek(from: Long, count: number): Promise<ReceivedMessage[]>;
}

export interface LinkOptions {
  /** Keeps what an exact copy of a message needs. A large message then takes twice the memory. */
  forCopies?: boolean;
}

export interface PeekOptions {
  /** Gives the messages of this session only, and needs no lock on it. */
  sessionId?: string;
  omitBodies?: boolean;
}

/** A way to receive from one entity and settle there. */
export interface Source {
  readonly path: string;
  readonly receiveMode: ReceiveMode;
  /** How many sessions can be held at once. It may be known only after the first accept. */
  readonly maxSessions: number;
  openLink(options?: LinkOptions): Promise<Link>;
  acceptSession(sessionId: string): Promise<SessionLink>;
  /** Resolves with nothing when no session had work for a while. */
  acceptNextSession(): Promise<SessionLink | undefined>;
  renewLock(message: ReceivedMessage): Promise<Date>;
  /** Settles a message that came without a link or has lost it. The entity must not have sessions. */
  settleByToken(message: ReceivedMessage, settlement: Settlement): Promise<void>;
  receiveDeferred(sequenceNumber: Long): Promise<ReceivedMessage | undefined>;
  peek(from: Long, count: number, options?: PeekOptions): Promise<ReceivedMessage[]>;
  /** Asks the broker something harmless, which fails on a missing entity or right. */
  probe(): Promise<void>;
  /** Call this often. A dead network looks like an empty queue, so this pings a quiet broker and ends the links if it stays silent. */
  watchForSilence(): void;
}

/** A link that sends to one queue or topic. A lost link is never reopened, so its owner opens a new one. */
export interface SendLink {
  readonly path: string;
  readonly isOpen: boolean;
  /** It is false while the connection has as many bytes under way as the network can carry. */
  readonly hasRoom: boolean;
  readonly maxBatchBytes: number;
  /** The broker need not state this limit. */
  readonly maxMessageBytes?: number;
  /** The size of the largest message that the entity is known to take. */
  readonly sizeLimit: number;
  tooLarge(bytes: number, refusal?: unknown): MessageTooLargeError;
  /** Several messages go as one batch, which the broker takes or refuses whole. */
  send(messages: WireMessage[], bytes: number): Promise<void>;
  schedule(messages: WireMessage[], at: Date, bytes: number): Promise<Long[]>;
  cancelScheduled(sequenceNumbers: Long[]): Promise<void>;
  close(): Promise<void>;
}
