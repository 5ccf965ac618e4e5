import { inspect } from 'node:util';
import type { Type } from '@nestjs/common';
import type { MessageHandler } from '@nestjs/microservices';
import { describeError } from '../../common/error-text.js';
import { ConfigurationError } from '../../common/errors.js';
import { pathOf } from '../../connection/entity.js';
import type { Pattern } from '../../message/message.js';
import { normalizePattern } from '../../message/pattern.js';
import { hasWildcard } from '../../message/wildcard.js';
import { whyNoRuleFor } from '../../topology/rules/wildcard-rules.js';
import { METHOD, methodsWithPattern, patternsOf, replacedPatternsIn } from '../internals/metadata.js';
import type { HandlerExtras, HandlerMethod } from '../internals/metadata.js';
import { DEFAULT_NAME } from '../module/tokens.js';
import type { EndpointConfig } from '../server/server-options.js';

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

/** One binding for each pattern, since handlers of events may share one. */
export function onePerPattern(bindings: readonly Binding[]): Binding[] {
  return [...new Map(bindings.map((binding) => [binding.pattern, binding])).values()];
}

export function describeHandler({ method, pattern }: Pick<Binding, 'method' | 'pattern'>): string {
  return `${method?.label ?? 'The handler'} (${JSON.stringify(pattern)})`;
}

/**
 * The handlers of a server, each with its endpoint. Nest's own table has one chain per pattern, so a pattern
 * on two subscriptions would run both handlers for each copy.
 */
export class Bindings {
  readonly all: Binding[] = [];
  /** Nest cannot report an error while it adds handlers, so these are thrown by `listen`. */
  private readonly problems: string[] = [];
  private controllers: Type[] = [];

  constructor(
    private readonly connectionName: string,
    readonly endpoints: EndpointConfig[],
  ) {}

  of(endpoint: string): Binding[] {
    return this.all.filter((binding) => binding.endpoint === endpoint);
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
  expectedFrom(controllers: Type[]): Bindings {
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
    if (!isOurs) return pattern;
    // The text of an object pattern may have a * between two dots too.
    const mayBeWildcard = typeof given === 'string' && hasWildcard(given);
    const problem = this.bind({ pattern, isEventHandler, method, extras, callback }, mayBeWildcard);
    if (problem) this.problems.push(`${describeHandler({ method, pattern })} ${problem}`);
    return pattern;
  }

  /** Returns why the handler cannot be bound, if it cannot. The text continues a sentence that names the handler. */
  private bind(
    handler: Pick<Binding, 'pattern' | 'isEventHandler' | 'method' | 'extras' | 'callback'>,
    mayBeWildcard: boolean,
  ): string | undefined {
    const { pattern, isEventHandler } = handler;
    const { endpoint: named } = handler.extras as HandlerExtras;
    if (this.endpoints.length === 0)
      return 'has nothing to receive from. Give the server a "queue", or "endpoints".';
    const only = this.endpoints.length === 1 ? this.endpoints[0].name : DEFAULT_NAME;
    const endpoint = this.endpoints.find(({ name }) => name === (named ?? only));
    if (!endpoint) {
      const names = this.endpoints.map(({ name }) => `"${name}"`).join(', ');
      return named === undefined
        ? `must name its endpoint, as in { endpoint: ... }. The endpoints are: ${names}.`
        : `names the endpoint "${named}", which does not exist. The endpoints are: ${names}.`;
    }

    const { name, address, broadcast, wildcards } = endpoint;
    const problem = mayBeWildcard && wildcardProblem(pattern, isEventHandler, endpoint);
    if (problem) return problem;
    if (broadcast && !isEventHandler)
      return `answers requests, but on the broadcast endpoint "${name}" every replica would answer. Give it an endpoint with a queue.`;
    const sibling = this.all.find((other) => other.endpoint === name && other.pattern === pattern);
    if (sibling && !(isEventHandler && sibling.isEventHandler))
      return `shares its pattern with ${sibling.method?.label ?? 'another handler'} on the endpoint "${name}". Only event handlers may.`;

    const isWildcard = mayBeWildcard && wildcards === true;
    this.all.push({
      ...handler,
      endpoint: name,
      entityPath: pathOf(address),
      isWildcard,
      isBroadcast: broadcast,
    });
    return undefined;
  }

  /** One log line for each handler. */
  describe(): string[] {
    return this.all.map(({ pattern, isEventHandler, entityPath, endpoint, method }) => {
      const target = method ? ` to ${method.label}` : '';
      return `Bound the ${isEventHandler ? 'event' : 'request'} ${JSON.stringify(pattern)} on ${entityPath} (endpoint "${endpoint}")${target}`;
    });
  }

  assertValid(): void {
    if (this.problems.length > 0) throw new ConfigurationError(this.problems.join('\n'));
    const unserved = this.endpoints.find(
      ({ name, unhandled }) =>
        this.of(name).length === 0 && unhandled !== 'complete' && typeof unhandled !== 'function',
    );
    if (unserved) {
      throw new ConfigurationError(
        `The endpoint "${unserved.name}" has no handler, and would dead-letter every message. Handlers must be methods of a registered controller.`,
      );
    }
  }
}

function wildcardProblem(
  pattern: string,
  isEventHandler: boolean,
  { name, wildcards, address, deserializer, rules = {} }: EndpointConfig,
): string | undefined {
  if (wildcards === undefined) {
    return `has * or # as a word. Set "wildcards" on the endpoint "${name}": true to match by them, or false to take the pattern literally. If the handler is for another transport, name that transport in its decorator.`;
  }
  if (!wildcards) return undefined;
  if (!isEventHandler) return 'answers requests, and wildcards are for events only. Give it exact patterns.';
  const isReplaced = Object.values(rules).some(({ replaces }) => replaces === pattern);
  const reason = address.subscription !== undefined && !deserializer && !isReplaced && whyNoRuleFor(pattern);
  return reason
    ? `has a pattern that no rule of a subscription can match exactly: ${reason}. Write it as several patterns, or declare a rule that "replaces" it.`
    : undefined;
}

function unusablePattern(pattern: unknown, label: string, error: unknown): string {
  const hint =
    pattern === undefined ? ' Look for a constant that is missing, or that is imported in a cycle.' : '';
  return `${label} cannot be bound to ${inspect(pattern, { breakLength: Infinity })}. ${describeError(error).message}${hint}`;
}
