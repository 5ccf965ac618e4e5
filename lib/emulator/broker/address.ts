export interface Address {
  /** The path of the queue, topic or subscription. */
  readonly entity: string;
  readonly store: 'messages' | 'deadLetters' | 'transferDeadLetters';
  readonly isManagement: boolean;
}

/** The path in an address, which clients write bare, with a leading slash or as a URI. */
export function pathOf(address: string): string {
  const path = address.replace(/^[a-z]+:\/\/[^/]*/i, '').split('?', 1)[0];
  return path.split('/').filter(Boolean).join('/');
}

export function parseAddress(address: string): Address {
  let entity = pathOf(address);
  const strip = (suffix: string): boolean => {
    const isThere = `/${entity}`.toLowerCase().endsWith(suffix);
    if (isThere) entity = entity.slice(0, -suffix.length);
    return isThere;
  };
  const isManagement = strip('/$management');
  let store: Address['store'] = 'messages';
  if (strip('/$deadletterqueue')) store = strip('/$transfer') ? 'transferDeadLetters' : 'deadLetters';
  return { entity, store, isManagement };
}

/** Whether `path` is `scope` or lies below it. */
export const isWithin = (path: string, scope: string): boolean =>
  scope === '' || `${path}/`.toLowerCase().startsWith(`${scope}/`.toLowerCase());
