import type {
  MessageEvent,
  MessageEventType,
  MessageSnapshot,
  ServiceBusEmulator,
} from '../emulator/index.js';
import { Property } from '../message/message.js';

const KEPT_MESSAGES = 500;
const KEPT_BODY_BYTES = 2_000;

export type CopyState =
  'scheduled' | 'waiting' | 'locked' | 'retrying' | 'completed' | 'deferred' | 'dead-lettered' | 'expired';

const STATE_AFTER: Partial<Record<MessageEventType, CopyState>> = {
  scheduled: 'scheduled',
  enqueued: 'waiting',
  released: 'waiting',
  delivered: 'locked',
  abandoned: 'retrying',
  'lock-expired': 'retrying',
  completed: 'completed',
  deferred: 'deferred',
  'dead-lettered': 'dead-lettered',
  expired: 'expired',
};

/** A message in one queue or subscription. */
export interface Copy {
  path: string;
  sequenceNumber: string;
  state: CopyState;
  deliveries: number;
  error?: string;
}

export interface FlowMessage {
  /** It counts the messages from 1. */
  number: number;
  /** The flow's version when this message last changed. */
  version: number;
  sentAt: number;
  dueAt?: number;
  sentTo: string;
  kind: 'event' | 'request' | 'reply';
  messageId: string;
  pattern?: string;
  sessionId?: string;
  /** Messages of one trace share it. Without tracing, a request shares it with its replies. */
  group: string;
  body: string;
  /** It is empty if the topic has dropped the message. */
  copies: Copy[];
}

/** Follows the latest messages of an emulator through its events, and so without receiving any. */
export class MessageFlow {
  version = 0;
  private sent = 0;
  private messages: FlowMessage[] = [];
  /** Senders may reuse an id, so this has the latest message with each. */
  private readonly byId = new Map<string, FlowMessage>();
  private readonly byPlace = new Map<string, { message: FlowMessage; copy: Copy }>();

  /** `onChange` gets no copy if nobody has received the message. */
  constructor(
    private readonly bus: ServiceBusEmulator,
    private readonly onChange?: (message: FlowMessage, copy?: Copy) => void,
  ) {
    bus.on('accepted', this.onAccepted).on('message', this.onEvent);
  }

  /** Messages with a lower number have been forgotten. */
  get firstNumber(): number {
    return this.messages[0]?.number ?? this.sent + 1;
  }

  changedSince(version: number): FlowMessage[] {
    return this.messages.filter((message) => message.version > version);
  }

  clear(): void {
    this.messages = [];
    this.byId.clear();
    this.byPlace.clear();
  }

  close(): void {
    this.bus.off('accepted', this.onAccepted).off('message', this.onEvent);
  }

  private readonly onAccepted = ({ path, message: snapshot }: Omit<MessageEvent, 'type'>): void => {
    const message = {
      ...summaryOf(snapshot),
      number: ++this.sent,
      version: ++this.version,
      sentTo: path,
      copies: [],
    };
    this.byId.set(message.messageId, message);
    if (this.messages.push(message) > KEPT_MESSAGES) this.forget(this.messages.shift()!);
    // The emulator reports the copies of a message in the same step as the message itself.
    if (this.onChange) queueMicrotask(() => message.copies.length === 0 && this.onChange!(message));
  };

  private readonly onEvent = ({ type, path, message: snapshot }: MessageEvent): void => {
    const state = STATE_AFTER[type];
    if (!state) return;
    const known = this.byPlace.get(placeOf(path, snapshot.sequenceNumber));
    // An entity that is deleted and created again gives out the same numbers.
    const found =
      known?.message.messageId === snapshot.messageId ? known : this.addCopy(type, path, snapshot);
    if (!found) return;
    const { message, copy } = found;
    // A receiver that takes no lock deletes the message as it gets it.
    copy.state = state === 'locked' && !snapshot.lockedUntilUtc ? 'completed' : state;
    if (type === 'delivered') copy.deliveries++;
    copy.error = (
      snapshot.deadLetterReason ?? snapshot.applicationProperties[Property.lastError]
    )?.toString();
    message.version = ++this.version;
    this.onChange?.(message, copy);
  };

  private addCopy(
    type: MessageEventType,
    path: string,
    { messageId, sequenceNumber }: MessageSnapshot,
  ): { message: FlowMessage; copy: Copy } | undefined {
    const message = this.byId.get(messageId);
    if (!message || !['enqueued', 'scheduled', 'dead-lettered'].includes(type)) return undefined;
    // A scheduled message gets a new number when it comes due.
    if (message.copies[0]?.state === 'scheduled') {
      const [scheduled] = message.copies.splice(0, 1);
      this.byPlace.delete(placeOf(scheduled.path, scheduled.sequenceNumber));
    }
    const copy: Copy = { path, sequenceNumber: String(sequenceNumber), state: 'waiting', deliveries: 0 };
    message.copies.push(copy);
    this.byPlace.set(placeOf(path, sequenceNumber), { message, copy });
    return { message, copy };
  }

  private forget(message: FlowMessage): void {
    if (this.byId.get(message.messageId) === message) this.byId.delete(message.messageId);
    for (const { path, sequenceNumber } of message.copies) this.byPlace.delete(placeOf(path, sequenceNumber));
  }
}

function placeOf(path: string, sequenceNumber: MessageSnapshot['sequenceNumber'] | string): string {
  return `${path} ${String(sequenceNumber)}`;
}

function summaryOf(snapshot: MessageSnapshot): Omit<FlowMessage, 'number' | 'version' | 'sentTo' | 'copies'> {
  const {
    messageId,
    correlationId,
    subject,
    sessionId,
    replyTo,
    applicationProperties: properties,
  } = snapshot;
  const kind = Property.replyIndex in properties ? 'reply' : replyTo ? 'request' : 'event';
  const traceId = String(properties.traceparent ?? properties['Diagnostic-Id'] ?? '').split('-')[1];
  return {
    kind,
    messageId,
    pattern: subject,
    sessionId,
    sentAt: snapshot.enqueuedTimeUtc.getTime(),
    dueAt: snapshot.scheduledEnqueueTimeUtc?.getTime(),
    group: traceId ?? (kind === 'reply' ? correlationId : undefined) ?? messageId,
    body:
      snapshot.body.toString('utf8', 0, KEPT_BODY_BYTES) +
      (snapshot.body.length > KEPT_BODY_BYTES ? '…' : ''),
  };
}
