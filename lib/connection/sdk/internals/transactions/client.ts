import { randomUUID } from 'node:crypto';
import type { ServiceBusClient } from '@azure/service-bus';
import { ignore } from '../../../../common/timers.js';
import type { ReceivedMessage } from '../../../../message/message.js';
import { demand } from '../probe.js';
import { inside, replace } from '../shapes.js';
import type {
  ConnectionContext,
  LinkWrapper,
  RheaDelivery,
  RheaLink,
  RheaSession,
  SdkMessage,
  SessionWrapper,
} from '../shapes.js';
import { DeliveryStates } from './delivery-states.js';
import { lockTokens } from './protocol.js';
import { SharedSession } from './shared-session.js';

/** Returns the delivery of a message whose link is still open. One that was fetched by its sequence number has none. */
export function openDeliveryOf({ delivery }: SdkMessage): RheaDelivery | undefined {
  return delivery?.link?.is_open() ? delivery : undefined;
}

/** A message's lock outlives its link, and a session's does not. */
export function hasLostSession({ delivery }: SdkMessage): boolean {
  const link = delivery?.link;
  return !!link && !link.is_open() && 'com.microsoft:session-filter' in (link.source?.filter ?? {});
}

/** Adapts an SDK client to transactions. Its connection must serve nothing else. */
export class TransactionalClient {
  private readonly context: ConnectionContext;
  private session!: SessionWrapper;
  private readonly managementStates = new WeakMap<RheaSession, DeliveryStates>();

  constructor(client: ServiceBusClient) {
    this.context = inside(client)._connectionContext;
  }

  /** Puts every link on the shared AMQP session. The SDK would give each link its own, and end it with the link. */
  shareSession(
    whenReady: (attach: () => Promise<LinkWrapper>) => Promise<LinkWrapper>,
    onAttached: (link: RheaLink, sendsTo: string | undefined) => void,
  ): void {
    for (const factory of ['createReceiver', 'createAwaitableSender'] as const) {
      replace(this.context.connection, factory, (create) => async (options) => {
        const link = await whenReady(() => {
          const { session } = this;
          const attaching = create({ ...options, session });
          // rhea-promise adds these listeners for each link and never removes them.
          session.removeAllListeners('session_error').removeAllListeners('session_close');
          return attaching;
        });
        demand('link', link, '_link');
        replace(link, 'close', (close) => (given) => close({ ...given, closeSession: false }));
        // This method would remove the shared session too. rhea removes a detached link by itself.
        link.remove = ignore;
        onAttached(link._link, factory === 'createReceiver' ? undefined : options.target?.address);
        return link;
      });
    }
  }

  async beginSession(onEnd: (error: unknown) => void): Promise<SharedSession> {
    this.session = await this.context.connection.createSession();
    demand('session', this.session, '_session');
    return new SharedSession(this.session._session, onEnd);
  }

  /** Completes a message through the entity's management node, inside a transaction. */
  async completeByToken(
    path: string,
    { lockToken, sessionId }: ReceivedMessage,
    transactionId: Buffer,
    abortSignal: AbortSignal,
  ): Promise<void> {
    const management = this.context.getManagementClient(path);
    const options = await management.initWithUniqueReplyTo({ abortSignal });
    const held = Object.values(this.context.messageSessions).find((each) => each.sessionId === sessionId);
    const inSession = sessionId !== undefined && held;
    const request = {
      message_id: randomUUID(),
      reply_to: management.replyTo,
      application_properties: {
        operation: 'com.microsoft:update-disposition',
        ...(inSession && { 'associated-link-name': held.name }),
      },
      body: {
        'lock-tokens': lockTokens(lockToken as string),
        'disposition-status': 'completed',
        ...(inSession && { 'session-id': sessionId }),
      },
    };
    demand('management', management, 'link.sender._link', 'link.sendRequest');
    const link = management.link!;
    const { session } = link.sender._link;
    const states = this.managementStates.get(session) ?? new DeliveryStates(session);
    this.managementStates.set(session, states);
    let onSent!: (response: Promise<unknown>) => void;
    const response = new Promise((resolve) => (onSent = resolve));
    const send = (): void => onSent(link.sendRequest(request, options));
    await Promise.all([states.transfer(link.sender._link, send, transactionId), response]);
  }
}
