import type { RuleProperties } from '@azure/service-bus';
import { ConfigurationError } from '../../common/errors.js';
import { pathOf } from '../../connection/entity.js';
import { retryWhileUnavailable } from '../../connection/retry.js';
import { isAboutSessions, isTransient } from '../../connection/translate-error.js';
import type { WireMessage } from '../../message/message.js';
import { ManagementApi, noneIfMissing, noneIfTopic } from '../../topology/admin/management-api.js';
import { targetOf } from '../../topology/properties.js';
import { readRules } from '../../topology/rules/read-rules.js';
import { hasAction } from '../../topology/rules/rules.js';
import { mayManage } from '../management.js';
import type { OperationContext } from '../operation.js';
import { compileRule, type Verdict } from './rule-match.js';

/** Service Bus forwards a message four times at most. */
const MAX_HOPS = 4;

/** A queue or topic to send to. With `subscription`, that subscription must be among those that get the message. */
export interface Destination {
  entity: string;
  subscription?: string;
}

/** What the queue itself, or one subscription of the topic, is expected to do with a message. */
export interface Recipient {
  path: string;
  /** If it forwards, this tells whether the message is stored at the end of the way. */
  takes: Verdict;
  /** The name of the rule that lets the message in. */
  rule?: string;
  forwardTo?: string;
  isDisabled?: boolean;
}

export interface Routes {
  /** Gives the same recipients, in the same order, for every message. */
  predict(message: WireMessage): Recipient[];
  /** It is false if only one subscription of a topic could be read. */
  isComplete: boolean;
}

interface Route {
  (message: WireMessage): Recipient;
  /** It is set for a queue that stores every message, or forwards it to one that does. */
  takesAll?: boolean;
}

type Onward = (message: WireMessage) => Verdict;

/** A destination whose rules cannot be read. It may accept a message and drop it. */
export class UnknownRulesError extends ConfigurationError {
  override name = 'UnknownRulesError';
}

/** Whether a message that the broker accepts is sure to end up where it should. */
export function isKept(recipients: Recipient[], to: Destination): boolean {
  const wanted = to.subscription === undefined ? undefined : pathOf(to).toLowerCase();
  return recipients.some(({ path, takes }) => takes === 'yes' && (!wanted || path.toLowerCase() === wanted));
}

/**
 * A topic accepts a message that none of its rules matches, and drops it. This reads the rules and forwards that decide
 * a message's fate: all of them with the Manage right, and otherwise those that the Listen right shows.
 */
export async function readRoutes(context: OperationContext, destination: Destination): Promise<Routes> {
  const { connection, signal } = context;
  const all = await readAllRoutes(context, destination.entity);
  if (all) return all;
  try {
    const read = (): Promise<Route> => readAsListener(context, destination);
    const route = await retryWhileUnavailable(read, connection.operationTimeoutMs, signal);
    return routesOf([route], destination.subscription === undefined);
  } catch (cause) {
    if (isTransient(cause)) throw cause;
    throw new UnknownRulesError(
      `"${pathOf(destination)}" may be a topic or forward to one, which drops a message that no rule matches. Reading the rules needs the Manage right, and the management API within reach. For a plain queue, the Listen right on it is enough. ${(cause as Error).message}`,
      { cause },
    );
  }
}

/** Resolves with undefined without the Manage right. */
export async function readAllRoutes(context: OperationContext, entity: string): Promise<Routes | undefined> {
  if (!(await mayManage(context, entity))) return undefined;
  return routesOf(await follow(new ManagementApi(context.connection, context.signal), entity), true);
}

function routesOf(routes: Route[], isComplete: boolean): Routes {
  return { predict: (message) => routes.map((route) => route(message)), isComplete };
}

/** The broker refuses a receiver on a topic or a forwarding entity, so one is opened, without credit, as a test. */
async function readAsListener({ connection }: OperationContext, destination: Destination): Promise<Route> {
  const { entity, subscription } = destination;
  try {
    await (await connection.openSource(destination).openLink()).close();
  } catch (error) {
    if (!isAboutSessions(error)) throw error;
  }
  const path = pathOf(destination);
  if (subscription === undefined) return () => ({ path, takes: 'yes' });
  return throughRules({ path }, await readRules(connection, entity, subscription), undefined);
}

function throughRules(
  recipient: Omit<Recipient, 'takes'>,
  rules: RuleProperties[],
  onward: Onward | undefined,
): Route {
  const tests = rules.map((rule) => ({ rule, judge: compileRule(rule) }));
  return (message) => {
    let best: Recipient = { ...recipient, takes: 'no' };
    for (const { rule, judge } of tests) {
      let takes = judge(message);
      if (takes === 'no') continue;
      // An action may change the message, so the rules behind a forward cannot judge it.
      const later = !onward ? 'yes' : hasAction(rule) ? 'perhaps' : onward(message);
      if (later !== 'yes') takes = later;
      if (takes === 'yes') return { ...recipient, takes, rule: rule.name };
      if (best.takes === 'no') best = { ...recipient, takes, rule: rule.name };
    }
    return best;
  };
}

/** Follows a message through topics and forwards. */
async function follow(api: ManagementApi, entity: string, hops = 0): Promise<Route[]> {
  const queue = await api.call(`read "${entity}"`, (options) =>
    api.client.getQueue(entity, options).catch(noneIfTopic),
  );
  if (queue) {
    const forwardTo = nameOf(queue.forwardTo);
    const onward = await forward(api, forwardTo, hops);
    const route: Route = (message) => ({ path: entity, forwardTo, takes: onward?.(message) ?? 'yes' });
    return [Object.assign(route, { takesAll: !onward })];
  }

  const subscriptions = await api.list(
    `list the subscriptions of "${entity}"`,
    (options) => api.client.listSubscriptions(entity, options),
    ({ subscriptionName }) => subscriptionName,
  );
  const routes: Route[] = [];
  for (const { subscriptionName: subscription, status, forwardTo: target } of subscriptions) {
    const path = pathOf({ entity, subscription });
    if (status === 'Disabled' || status === 'SendDisabled') {
      routes.push(() => ({ path, takes: 'no', isDisabled: true }));
      continue;
    }
    const rules = await api.list(
      `list the rules of "${path}"`,
      (options) => api.client.listRules(entity, subscription, options),
      ({ name }) => name,
    );
    const forwardTo = nameOf(target);
    routes.push(throughRules({ path, forwardTo }, rules, await forward(api, forwardTo, hops)));
  }
  return routes;
}

/** Resolves with undefined if the message is stored whatever it holds. */
async function forward(
  api: ManagementApi,
  target: string | undefined,
  hops: number,
): Promise<Onward | undefined> {
  if (!target) return undefined;
  const routes = (hops < MAX_HOPS && (await follow(api, target, hops + 1).catch(noneIfMissing))) || [];
  if (routes.some(({ takesAll }) => takesAll)) return undefined;
  return (message) => {
    const verdicts = routes.map((route) => route(message).takes);
    return verdicts.includes('yes') ? 'yes' : verdicts.includes('perhaps') ? 'perhaps' : 'no';
  };
}

/** The service gives the target of a forward as a URL. */
function nameOf(target: string | undefined): string | undefined {
  return target ? decodeURIComponent(targetOf(target)) : undefined;
}
