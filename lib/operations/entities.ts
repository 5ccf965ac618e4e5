import { redact } from '../common/error-text.js';
import { EntityNotFoundError, UnauthorizedError } from '../common/errors.js';
import { pathOf, type SourceAddress } from '../connection/entity.js';
import { browse, type Coverage } from './browse.js';
import { deadLettersOf } from './dead-letters/find.js';
import { listAll, type Entity, type Listing } from './list-all.js';
import { mayManage } from './management.js';
import type { OperationContext } from './operation.js';

/** Each peeked message costs a credit, so counting by peeks stops here. */
const MAX_PEEKED = 100;
const MISSING = 'It does not exist.';

/** Lists the named entities, for which Listen is enough, or all of them. A topic's name includes its subscriptions. */
export async function listEntities(context: OperationContext, named: SourceAddress[] = []): Promise<Listing> {
  if (named.length === 0) return listAll(context).catch(explainRefusal);
  // The Manage right may be for the named entity alone, and listing needs it for the whole namespace.
  const mayList = await mayManage(context, named[0].entity);
  const all = mayList ? await listAll(context).catch(noneIfUnauthorized) : undefined;
  if (!all) {
    const entities = await Promise.all(named.map((address) => countByPeeking(context, address)));
    return { entities, wasThrottled: false, wasPeeked: true };
  }
  const found = named.flatMap((address) => {
    const name = pathOf(address).toLowerCase();
    const matches = all.entities.filter(
      ({ path }) => path.toLowerCase() === name || path.toLowerCase().startsWith(`${name}/subscriptions/`),
    );
    return matches.length > 0 ? matches : [{ ...uncounted(address), error: MISSING }];
  });
  return { ...all, entities: [...new Set(found)] };
}

/** Adds `growth` to each entity whose counts are exact in both listings. */
export function withGrowth(entities: Entity[], earlier: Entity[] = []): Entity[] {
  const isExact = ({ kind, error, atLeast }: Entity): boolean =>
    kind !== 'topic' && !error && !atLeast?.length;
  const before = new Map(earlier.filter(isExact).map((entity) => [entity.path, entity]));
  return entities.map((entity) => {
    const old = before.get(entity.path);
    if (!old || !isExact(entity)) return entity;
    const growth = {
      active: entity.active! - old.active!,
      deadLetters: entity.deadLetters! - old.deadLetters!,
    };
    return { ...entity, growth };
  });
}

function explainRefusal(cause: unknown): never {
  if (!(cause instanceof UnauthorizedError)) throw cause;
  throw new Error(
    'Listing was refused. Check the key, and that it has the Manage right (role: Azure Service Bus Data Owner). Without that right, name the entities on the command line.',
    { cause },
  );
}

function noneIfUnauthorized(error: unknown): undefined {
  if (!(error instanceof UnauthorizedError)) throw error;
}

function uncounted(address: SourceAddress): Entity {
  return { path: pathOf(address), kind: address.subscription === undefined ? 'queue' : 'subscription' };
}

async function countByPeeking(context: OperationContext, address: SourceAddress): Promise<Entity> {
  const messages: Coverage = { read: 0 };
  const deadLetters: Coverage = { read: 0 };
  const range = { limit: MAX_PEEKED };
  let scheduled = 0;
  try {
    for await (const { state } of browse(context, address, range, messages)) {
      if (state === 'scheduled') scheduled++;
    }
    for await (const _ of browse(context, deadLettersOf(address), range, deadLetters));
  } catch (error) {
    context.signal.throwIfAborted();
    return { ...uncounted(address), error: explainEntityError(error as Error) };
  }
  const atLeast: Entity['atLeast'] = messages.next ? ['active', 'scheduled'] : [];
  if (deadLetters.next) atLeast.push('deadLetters');
  return {
    ...uncounted(address),
    active: messages.read - scheduled,
    scheduled: address.subscription === undefined ? scheduled : undefined,
    deadLetters: deadLetters.read,
    atLeast,
  };
}

/** Says why one entity among several could not be read. */
export function explainEntityError(error: Error): string {
  return error instanceof EntityNotFoundError ? MISSING : redact(error.message);
}
