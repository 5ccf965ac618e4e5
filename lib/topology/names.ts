import { createHash } from 'node:crypto';

/** Service Bus ignores letter case in the names of entities and rules. */
export function isSameName(a: string, b: string | undefined): boolean {
  return a.toLowerCase() === b?.toLowerCase();
}

export function findByPath<Entity extends { path: string }>(
  entities: Entity[],
  path: string | undefined,
): Entity | undefined {
  return entities.find((entity) => isSameName(entity.path, path));
}

/** The part of a generated name that keeps it unique. Existing rules carry such names, so it must never change. */
export function shortHash(text: string, length = 12): string {
  return createHash('sha256').update(text).digest('hex').slice(0, length);
}
