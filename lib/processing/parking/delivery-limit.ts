import { ConfigurationError } from '../../common/errors.js';
import type { Log } from '../../common/log.js';
import { ignore } from '../../common/timers.js';
import type { Connection } from '../../connection/connection.js';
import { pathOf, type SourceAddress } from '../../connection/entity.js';
import { retryWhileUnavailable } from '../../connection/retry.js';
import { isDisabled } from '../../connection/translate-error.js';
import type { EndpointSettings } from '../options.js';

const AZURE_DEFAULT_LIMIT = 10;
// The management API may be unreachable where AMQP is not, and that must not hold up the start for long.
const READ_WITHIN_MS = 10_000;

/**
 * The broker dead-letters a message that has used up its deliveries, and the session would then go on. So no handler
 * runs on the last two. One parks a message that has crashed its process, and one allows for a crash during that.
 * A transactional endpoint keeps a third, because a resume must lock the message to commit, and may crash then.
 */
const SPARE_DELIVERIES = 2;

/** Gives an endpoint that parks sessions no more attempts than its entity leaves room for. */
export async function fitToDeliveryLimit<Settings extends EndpointSettings>(
  settings: Settings & { name: string; entity?: { maxDeliveryCount?: number } },
  connection: Connection,
  log: Log,
  start: { timeoutMs: number; closed: AbortSignal },
): Promise<Settings> {
  const { name, address, entity, retry, onDeadLetter, transactional } = settings;
  if (onDeadLetter !== 'park-session') return settings;
  // The peek waits for a broker that is not up yet, and fails if the credential could not check a session.
  const peek = (): Promise<void> => connection.openSource(address).probe();
  await retryWhileUnavailable(peek, start.timeoutMs, start.closed).catch((error) => {
    if (!isDisabled(error)) throw error;
  });
  const known = (await readLimit(connection, address).catch(ignore)) ?? entity?.maxDeliveryCount;
  const limit = known ?? AZURE_DEFAULT_LIMIT;
  const spare = SPARE_DELIVERIES + (transactional ? 1 : 0);
  const lastRunDelivery = limit - spare;
  const path = JSON.stringify(pathOf(address));
  if (lastRunDelivery < 1) {
    throw new ConfigurationError(
      `${path} has maxDeliveryCount ${limit}, so the broker could dead-letter a message before the endpoint "${name}" parks it. Raise it to at least ${spare + 1}, or remove "onDeadLetter".`,
    );
  }
  if (known === undefined) {
    log.warn(
      `The endpoint "${name}" cannot read the maxDeliveryCount of ${path}, and assumes ${limit}. If it is lower, a session may go on after a dead letter. State it with entity: { maxDeliveryCount }.`,
    );
  }
  const maxAttempts = Math.min(retry.maxAttempts, lastRunDelivery);
  if (maxAttempts < retry.maxAttempts) {
    log.log(
      `The endpoint "${name}" parks a session after ${maxAttempts} attempts instead of ${retry.maxAttempts}, because parking needs ${spare} of the ${limit} deliveries that ${path} allows.`,
    );
  }
  return { ...settings, lastRunDelivery, retry: { ...retry, maxAttempts } };
}

/** This needs the Manage right. */
async function readLimit(
  { adminClient }: Connection,
  { entity, subscription }: SourceAddress,
): Promise<number> {
  const options = { abortSignal: AbortSignal.timeout(READ_WITHIN_MS) };
  const properties = await (subscription === undefined
    ? adminClient.getQueue(entity, options)
    : adminClient.getSubscription(entity, subscription, options));
  return properties.maxDeliveryCount;
}
