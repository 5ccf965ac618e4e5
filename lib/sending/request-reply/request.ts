import { createHash, randomUUID } from 'node:crypto';
import type { MessageOptions, OutgoingMessage, WireMessage } from '../../message/message.js';
import type { Sender } from '../sender.js';

/** A request as it was when `send()` was called. Each subscription to its Observable sends it again. */
export class Request {
  /** A hash of the content. It is set if the app may have chosen the `messageId`, which another request may then share. */
  readonly digest?: string;
  private readonly encoded: WireMessage;
  private wasSent = false;

  constructor(
    private readonly sender: Sender,
    private readonly message: OutgoingMessage,
    readonly timeoutMs: number,
    /** The properties that the caller gave. Those of a serializer or of Nest are not hashed, since they differ between repeats. */
    ownProperties?: MessageOptions['applicationProperties'],
    /** Returns a promise while a contract still checks the payload. If that rejects, the request fails unsent. */
    readonly whenContractChecked?: () => Promise<void> | undefined,
  ) {
    const serialized = sender.serialize(message);
    this.encoded = sender.pipeline.atCall(serialized, sender.destination);
    if (message.messageId === undefined && !sender.serializer) return;
    const { subject, sessionId, body, applicationProperties = {} } = this.encoded;
    // What `hooks.outgoing` adds may name the tenant, and one tenant must never get the reply to another's request.
    const fromHook = Object.entries(applicationProperties).filter(
      ([name]) => !Object.hasOwn(serialized.applicationProperties ?? {}, name),
    );
    this.digest = createHash('sha256')
      .update(JSON.stringify([subject, sessionId, ownProperties, fromHook]))
      .update(body)
      .digest('base64url');
  }

  /** Returns the message for one subscription. */
  nextMessage(): WireMessage {
    const messageId = this.wasSent ? this.nextId() : this.encoded.messageId;
    this.wasSent = true;
    return { ...this.encoded, messageId };
  }

  /** A random id is drawn again. An id that follows from the data is kept, even if the data has changed since. */
  private nextId(): string {
    const drawId = (): string =>
      (this.sender.serializer?.serialize(this.message) ?? this.message).messageId ?? randomUUID();
    const drawn = drawId();
    return drawn === drawId() ? this.encoded.messageId : drawn;
  }
}
