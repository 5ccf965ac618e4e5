import { z } from 'zod';
import { destinationShape, type DestinationOptions } from '../../sending/options.js';
import type { Sender } from '../../sending/sender.js';
import type { EntityOptions } from '../../topology/declarations.js';
import { entityPropertiesSchema } from '../../topology/options.js';
import type { Namespace } from './namespace.js';

export interface SenderOptions extends DestinationOptions, EntityOptions {
  /** True opens the link at the first send. By default it opens at start, so a missing entity or right fails the start. */
  lazy?: boolean;
}

export const senderShape = {
  ...destinationShape,
  entity: entityPropertiesSchema.optional(),
  lazy: z.boolean().default(false),
};

export function registerSender(namespace: Namespace, options: SenderOptions, owner: string): Sender {
  const sender = namespace.senders.create(options);
  const kind = options.queue === undefined ? 'topic' : 'queue';
  namespace.require({ use: 'send', owner, kind, name: sender.entityPath, properties: options.entity });
  if (!options.lazy) namespace.checkAtStart(() => namespace.senders.check(sender.entityPath));
  return sender;
}
