import type { EntityRequirement, ReceiveRequirement } from '../../topology/declarations.js';
import { matchesAll } from '../../topology/rules/rules.js';
import { onePerPattern, type Binding, type Bindings } from '../handlers/bindings.js';
import type { EndpointConfig } from './server-options.js';

/** What the endpoints of a server need in their namespace. It throws if a handler could not be bound. */
export function serverRequirementsOf(bindings: Bindings): EntityRequirement[] {
  bindings.assertValid();
  return bindings.endpoints.flatMap((endpoint) => requirementsOf(endpoint, bindings.of(endpoint.name)));
}

/** What an endpoint with these handlers needs in its namespace. */
export function requirementsOf(settings: EndpointConfig, handlers: Binding[]): EntityRequirement[] {
  const { address, sessions, retry, deserializer, entity, rules, broadcast } = settings;
  const bindings = onePerPattern(handlers);
  const shared = { owner: `the endpoint "${settings.name}"`, maxAttempts: retry.maxAttempts };
  const receive: EntityRequirement = {
    ...shared,
    use: 'receive',
    entity: address.entity,
    subscription: address.subscription,
    broadcast: broadcast ? { endpoint: settings.name } : undefined,
    sessions,
    subQueue: address.subQueue !== undefined,
    patterns: bindings.filter(({ isWildcard }) => !isWildcard).map(({ pattern }) => pattern),
    wildcards: bindings.filter(({ isWildcard }) => isWildcard).map(({ pattern }) => pattern),
    hasDeserializer: deserializer !== undefined,
    filters: deserializer && address.subscription !== undefined ? filtersOf(settings, bindings) : undefined,
    replyQueues: bindings.some(({ isEventHandler }) => !isEventHandler) ? replyQueuesOf(settings) : undefined,
    properties: entity,
    rules,
  };
  return retry.queue === undefined ? [receive] : [receive, { ...shared, use: 'retries', queue: retry.queue }];
}

/** A deserializer gives filters for exact patterns. So a wildcard has one only where that filter takes everything. */
function filtersOf({ deserializer }: EndpointConfig, bindings: Binding[]): ReceiveRequirement['filters'] {
  if (bindings.some(({ pattern, isWildcard }) => isWildcard && pattern === '#'))
    return [{ sqlExpression: '1=1' }];
  const filters = [];
  for (const { pattern, isWildcard } of bindings) {
    const filter = deserializer?.filterFor?.(pattern);
    if (!filter || (isWildcard && !matchesAll({ filter }))) return undefined;
    filters.push(filter);
  }
  return filters.length > 0 ? filters : undefined;
}

/** The queues that are allowed by name, and the one that a client uses by default if that is allowed. */
function replyQueuesOf({ address, allowedReplyQueues }: EndpointConfig): string[] {
  const usual = `${address.entity}.replies`;
  return allowedReplyQueues.flatMap((allowed) => {
    if (typeof allowed === 'string') return [allowed];
    return usual.search(allowed) >= 0 ? [usual] : [];
  });
}
