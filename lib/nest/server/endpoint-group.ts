import { ConfigurationError } from '../../common/errors.js';
import type { Endpoint, EndpointActivity } from '../../processing/endpoint.js';
import type { EndpointConfig } from './server-options.js';

const NOT_STARTED: EndpointActivity = {
  state: 'starting',
  running: 0,
  stuck: 0,
  waiting: 0,
  holding: 0,
  openBreakers: 0,
};

/** The endpoints of a server by name. They can be paused and resumed before they exist. */
export class EndpointGroup {
  private readonly names: string[];
  private readonly endpoints = new Map<string, Endpoint>();
  /** The endpoints that will receive at `start()`. From then on this is absent, and each endpoint knows its own state. */
  private toResume?: Set<string>;

  /** Without `mayReceive` they stay paused, whatever the app asks for. */
  constructor(
    readonly configs: EndpointConfig[],
    readonly mayReceive: boolean,
  ) {
    this.names = configs.map(({ name }) => name);
    this.toResume = new Set(
      configs.filter(({ autoStart }) => autoStart && mayReceive).map(({ name }) => name),
    );
  }

  get activity(): Record<string, EndpointActivity> {
    return Object.fromEntries(
      this.names.map((name) => [name, this.endpoints.get(name)?.activity ?? NOT_STARTED]),
    );
  }

  add(name: string, endpoint: Endpoint): void {
    this.endpoints.set(name, endpoint);
  }

  /** Returns the named endpoint, or all of them. Before `start()` it returns none. */
  select(name?: string): Endpoint[] {
    return this.namesFor(name).flatMap((chosen) => (this.toResume ? [] : (this.endpoints.get(chosen) ?? [])));
  }

  get(name: string): Endpoint {
    const [endpoint] = this.select(String(name));
    if (!endpoint)
      throw new ConfigurationError(
        `The endpoint "${name}" has not started yet. To replay dead letters from outside the app, run "npx nestjs-servicebus dead-letters replay".`,
      );
    return endpoint;
  }

  start(): void {
    const { toResume } = this;
    if (!toResume) return;
    this.toResume = undefined;
    for (const [name, endpoint] of this.endpoints) {
      if (toResume.has(name)) endpoint.resume();
      else void endpoint.pause();
    }
  }

  async pause(name?: string): Promise<void> {
    for (const chosen of this.namesFor(name)) this.toResume?.delete(chosen);
    await Promise.all(this.select(name).map((endpoint) => endpoint.pause()));
  }

  resume(name?: string): void {
    const names = this.namesFor(name);
    if (!this.mayReceive) return;
    for (const chosen of names) this.toResume?.add(chosen);
    for (const endpoint of this.select(name)) endpoint.resume();
  }

  isRunning(name?: string): boolean {
    const isOn = ({ activity: { state } }: Endpoint): boolean =>
      state === 'running' || state === 'reconnecting';
    return this.select(name).every(isOn) && !this.toResume;
  }

  async stop(): Promise<void> {
    await Promise.all(Array.from(this.endpoints.values(), (endpoint) => endpoint.stop()));
  }

  private namesFor(name: string | undefined): string[] {
    if (name === undefined) return this.names;
    if (this.names.includes(name)) return [name];
    throw unknownEndpoint(name, this.names);
  }
}

export function unknownEndpoint(name: string, names: string[]): Error {
  return new ConfigurationError(`There is no endpoint "${name}". The endpoints are: ${names.join(', ')}.`);
}
