import { inspect } from 'node:util';
import type { Type } from '@nestjs/common';
import type { MessageHandler } from '@nestjs/microservices';
import { describeError } from '../../common/error-text.js';
import { ConfigurationError } from '../../common/errors.js';
import { pathOf } from '../../connection/entity.js';
import type { Pattern } from '../../message/message.js';
import { normalizePattern } from '../../message/pattern.js';
import { hasWildcard } from '../../message/wildcard.js';
import { METHOD, methodsWithPattern, patternsOf, replacedPatternsIn } from '../internals/metadata.js';
import type { HandlerExtras, HandlerMethod } from '../internals/metadata.js';
import { DEFAULT_NAME } from '../module/tokens.js';
import type { EndpointConfig } from '../server/server-options.js';
import { wildcardProblem } from './wildcard-problem.js';

/** One handler of one pattern on one endpoint. */
export interface Binding {
  readonly pattern: string;
  /** Whether `*` and `#` in the pattern stand for other words. */
  readonly isWildcard: boolean;
  readonly endpoint: string;
  readonly entityPath: string;
  /** Whether every replica of the app gets each message. */
  readonly isBroadcast: boolean;
  readonly isEventHandler: boolean;
  /** Undefined on a server that was made without `ServiceBusModule`. */
  readonly method: HandlerMethod | undefined;
  readonly extras: Record<string | symbol, unknown>;
  readonly callback: MessageHandler;
}

type Handler = Pick<Binding, 'pattern' | 'isEventHandler' | 'method' | 'extras' | 'callback'>;

export function describeHandler({ method, pattern }: Pick<Binding, 'method' | 'pattern'>): string {
  return `${method?.label ?? 'The handler'} (${JSON.stringify(pattern)})`;
}

/**
 * The handlers by endpoint and pattern. Nest's own table has one chain per pattern, so a pattern
 * on two subscriptions would run both handlers for each copy.
 */
export class Bindings {
  private readonly byEndpoint = new Map<string, Map<string, Binding[]>>();
  /** Nest cannot report an error while it adds handlers, so these are thrown by `listen`. */
  private readonly problems: string[] = [];
  private controllers: Type[] = [];

  constructor(
    private readonly connectionName: string,
    readonly endpoints: EndpointConfig[],
  ) {
    for (const { name } of endpoints) this.byEndpoint.set(name, new Map());
  }

  of(endpoint: string): Map<string, Binding[]> {
    return this.byEndpoint.get(endpoint) ?? new Map();
  }

  /** Call it before the handlers of these controllers are added. */
  inspect(controllers: Iterable<Type>): void {
    this.controllers = [...controllers];
    for (const { label, decorator } of this.controllers.flatMap(replacedPatternsIn)) {
      this.problems.push(
        `${label} has a pattern decorator above ${decorator}, which replaces its pattern. Write one method for each.`,
      );
    }
  }

  /** These bindings or, if Nest has not added the handlers yet, new ones with the handlers that it will add. */
  orThoseOf(controllers: Type[]): Bindings {
    if (this.all.length > 0 || this.problems.length > 0 || this.endpoints.length === 0) return this;
    const bindings = new Bindings(this.connectionName, this.endpoints);
    bindings.inspect(controllers);
    for (const { pattern, isEventHandler, extras } of controllers.flatMap(patternsOf))
      bindings.add(pattern, async () => {}, isEventHandler, extras);
    return bindings;
  }

  /** Returns the pattern as text, unless it has no such form. */
  add(
    given: Pattern,
    callback: MessageHandler,
    isEventHandler: boolean,
    extras: Binding['extras'],
  ): string | undefined {
    const { connectionName = DEFAULT_NAME } = extras as HandlerExtras;
    const isOurs = connectionName === this.connectionName;
    const method = extras[METHOD] as HandlerMethod | undefined;
    let pattern: string;
    try {
      pattern = normalizePattern(given);
    } catch (error) {
      // Without the module, Nest does not say whose pattern it passes, so we look for it among the controllers.
      const label = method?.label ?? methodsWithPattern(this.controllers, given).join(' and ');
      if (isOurs) this.problems.push(unusablePattern(given, label || 'A handler', error));
      return undefined;
    }
    // The text of an object pattern may have a * between two dots too.
    const mayBeWildcard = typeof given === 'string' && hasWildcard(given);
    if (isOurs) this.bind({ pattern, isEventHandler, method, extras, callback }, mayBeWildcard);
    return pattern;
  }

  private bind(handler: Handler, mayBeWildcard: boolean): void {
    const { pattern, isEventHandler } = handler;
    const { endpoint: named } = handler.extras as HandlerExtras;
    const who = describeHandler(handler);

    if (this.endpoints.length === 0) {
      return void this.problems.push(
        `${who} has nothing to receive from. Give the server a "queue", or "endpoints".`,
      );
    }
    const only = this.endpoints.length === 1 ? this.endpoints[0].name : DEFAULT_NAME;
    const endpoint = this.endpoints.find(({ name }) => name === (named ?? only));
    if (!endpoint) {
      const names = this.endpoints.map(({ name }) => `"${name}"`).join(', ');
      const fault =
        named === undefined
          ? 'must name its endpoint, as in { endpoint: ... }'
          : `names the endpoint "${named}", which does not exist`;
      return void this.problems.push(`${who} ${fault}. The endpoints are: ${names}.`);
    }

    const problem = mayBeWildcard ? wildcardProblem(pattern, isEventHandler, endpoint) : undefined;
    if (problem) return void this.problems.push(`${who} ${problem}`);
    if (endpoint.broadcast && !isEventHandler) {
      return void this.problems.push(
        `${who} answers requests, but on the broadcast endpoint "${endpoint.name}" every replica would answer. Give it an endpoint with a queue.`,
      );
    }

    const siblings = this.of(endpoint.name).get(pattern) ?? [];
    if (siblings.length > 0 && !(isEventHandler && siblings[0].isEventHandler)) {
      return void this.problems.push(
        `${who} shares its pattern with ${siblings[0].method?.label ?? 'another handler'} on the endpoint "${endpoint.name}". Only event handlers may.`,
      );
    }
    const binding = {
      ...handler,
      endpoint: endpoint.name,
      entityPath: pathOf(endpoint.address),
      isWildcard: mayBeWildcard && endpoint.wildcards === true,
      isBroadcast: endpoint.broadcast,
    };
    this.of(endpoint.name).set(pattern, [...siblings, binding]);
  }

  get hasControllerMethods(): boolean {
    return this.all.some(({ method }) => method !== undefined);
  }

  private get all(): Binding[] {
    return [...this.byEndpoint.values()].flatMap((patterns) => [...patterns.values()].flat());
  }

  /** One log line for each handler. */
  describe(): string[] {
    return this.all.map(({ pattern, isEventHandler, entityPath, endpoint, method }) => {
      const target = method ? ` to ${method.label}` : '';
      return `Bound the ${isEventHandler ? 'event' : 'request'} ${JSON.stringify(pattern)} on ${entityPath} (endpoint "${endpoint}")${target}`;
    });
  }

  assertSound(): void {
    if (this.problems.length > 0) throw new ConfigurationError(this.problems.join('\n'));
    const bare = this.endpoints.find(
      ({ name, unhandled }) =>
        this.of(name).size === 0 && unhandled !== 'complete' && typeof unhandled !== 'function',
    );
    if (bare) {
      throw new ConfigurationError(
        `The endpoint "${bare.name}" has no handler, and would dead-letter every message. Handlers must be methods of a registered controller.`,
      );
    }
  }
}

function unusablePattern(pattern: unknown, label: string, error: unknown): string {
  const hint =
    pattern === undefined ? ' Look for a constant that is missing, or that is imported in a cycle.' : '';
  return `${label} cannot be bound to ${inspect(pattern, { breakLength: Infinity })}. ${describeError(error).message}${hint}`;
}
