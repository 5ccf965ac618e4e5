import { SessionLockedError } from '../common/errors.js';
import { pathOf, type SourceAddress } from '../connection/entity.js';
import type { ReceivedMessage } from '../message/message.js';
import { parkedSessionsAmong, type ParkedSession } from '../processing/parking/parked-sessions.js';
import { browse, type Coverage } from './browse.js';
import { jsonOf } from './message-view.js';
import type { OperationContext } from './operation.js';

export interface SessionSummary {
  sessionId: string;
  messages: number;
  /** The message that is next in the session: when it was enqueued, its pattern, and its earlier deliveries. */
  oldest: string;
  pattern?: string;
  deliveryCount: number;
}

/** Finds the sessions that have messages, by peeking. It can be asked for them while it is still reading. */
export class SessionCount {
  readonly coverage: Coverage = { read: 0 };
  /** The parked sessions among those. They are known once the reading has ended. */
  parked: ParkedSession[] = [];
  private readonly byId = new Map<string, SessionSummary>();

  /** The session that has waited longest comes first. */
  get sessions(): SessionSummary[] {
    return [...this.byId.values()].sort((a, b) => Date.parse(a.oldest) - Date.parse(b.oldest));
  }

  async read(context: OperationContext, address: SourceAddress, limit: number): Promise<this> {
    const messages = this.counting(browse(context, address, { limit }, this.coverage));
    this.parked = await parkedSessionsAmong(messages, context.connection.clock.now());
    return this;
  }

  private async *counting(messages: AsyncIterable<ReceivedMessage>): AsyncIterable<ReceivedMessage> {
    for await (const message of messages) {
      yield message;
      const { sessionId, subject: pattern, deliveryCount = 0, state } = message;
      if (sessionId === undefined || state === 'scheduled') continue;
      const oldest = message.enqueuedTimeUtc!.toISOString();
      const session = this.byId.get(sessionId) ?? { sessionId, messages: 0, oldest, pattern, deliveryCount };
      this.byId.set(sessionId, session);
      session.messages++;
    }
  }
}

/** Reads the state as JSON. Service Bus gives it only to the holder of the session, so this takes its lock for a moment. */
export async function readSessionState(
  { connection }: OperationContext,
  address: SourceAddress,
  sessionId: string,
): Promise<string | undefined> {
  const link = await connection
    .openSource(address)
    .acceptSession(sessionId)
    .catch((cause) => {
      if (!(cause instanceof SessionLockedError)) throw cause;
      throw new Error(
        `A consumer holds the session ${JSON.stringify(sessionId)} of "${pathOf(address)}", and only the holder can read its state. Try again later.`,
        { cause },
      );
    });
  const state = await link.getState().finally(() => link.close());
  return state === undefined ? undefined : jsonOf(state);
}
