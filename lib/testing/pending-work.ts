import { describeError, printable } from '../common/error-text.js';
import type { MessageSnapshot, ServiceBusEmulator } from '../emulator/index.js';
import { Property } from '../message/message.js';
import type { Namespace } from '../nest/module/namespace.js';
import type { ServiceBusServer } from '../nest/server/server.js';
import { pathsOf, type EndpointConfig } from '../nest/server/server-options.js';
import type { EndpointActivity } from '../processing/endpoint.js';
import type { Recorder } from './recorder.js';

const MESSAGES_SHOWN = 5;

type EndpointNow = EndpointConfig & EndpointActivity;

/** Tells whether the app still has messages to handle or send, and describes them for a timeout's error. */
export class PendingWork {
  constructor(
    private readonly emulator: ServiceBusEmulator,
    private readonly servers: ServiceBusServer[],
    private readonly namespaces: Set<Namespace>,
    private readonly recorder: Recorder,
  ) {}

  get isEmpty(): boolean {
    return this.busySenders().length === 0 && !this.endpoints().some((each) => this.isBusy(each));
  }

  /** For as long as an endpoint holds a session, it remembers that it is parked, even if its messages are purged. */
  get holdsParkableSession(): boolean {
    return this.endpoints().some(
      ({ onDeadLetter, holding }) => onDeadLetter === 'park-session' && holding > 0,
    );
  }

  /** A line for each busy endpoint and sender, and for the first messages of each endpoint. */
  describe(): string[] {
    const busy = this.endpoints().filter((each) => this.isBusy(each));
    const endpoints = busy.flatMap((endpoint) => this.describeEndpoint(endpoint));
    return [...endpoints, ...this.busySenders().map((path) => `A send to "${path}" is under way`)];
  }

  private busySenders(): string[] {
    return [...this.namespaces].flatMap(({ senders }) => senders.busyPaths);
  }

  private endpoints(): EndpointNow[] {
    return this.servers.flatMap((server) => {
      const activity = server.getActivity();
      return server.endpointConfigs.map((config) => ({ ...config, ...activity[config.name] }));
    });
  }

  private isBusy(endpoint: EndpointNow): boolean {
    const { state, running, waiting, holding, sessions, retry } = endpoint;
    // With sessions, `holding` counts the sessions, which are kept for a moment after their last message.
    if (running + waiting + (sessions ? 0 : holding) > 0) return true;
    return pathsOf(endpoint).some((path) => {
      const { active, locked, scheduled } = this.emulator.counts(path);
      const isRead = state !== 'paused' && state !== 'stopped';
      return locked > 0 || (isRead && active + (path === retry.queue ? scheduled : 0) > 0);
    });
  }

  private describeEndpoint(endpoint: EndpointNow): string[] {
    const { name, state, cause, running, waiting, retry } = endpoint;
    const messages = pathsOf(endpoint).flatMap((path) =>
      this.emulator
        .messages(path)
        .filter(({ state }) => state === 'active' || (state === 'scheduled' && path === retry.queue)),
    );
    return [
      `The endpoint "${name}" (${cause ? `${state}: ${cause}` : state}) has ${messages.length} unsettled, ${running} in a handler, ${waiting} in a retry delay`,
      ...messages.slice(0, MESSAGES_SHOWN).map((message) => `  ${this.describeMessage(name, message)}`),
    ];
  }

  private describeMessage(endpoint: string, message: MessageSnapshot): string {
    const id = String(message.applicationProperties[Property.originalId] ?? message.messageId);
    const last = this.recorder.attempts.findLast(
      (each) => each.endpoint === endpoint && each.messageId === id,
    );
    const session = message.sessionId === undefined ? '' : `, session "${message.sessionId}"`;
    const { name, message: text } = describeError(last?.error);
    const failure = last?.error === undefined ? '' : `; attempt ${last.attempt} failed with ${name}: ${text}`;
    return printable(`"${last?.pattern ?? message.subject ?? ''}" (id "${id}"${session})${failure}`);
  }
}
