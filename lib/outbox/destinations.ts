import type { ModulesContainer } from '@nestjs/core';
import { ConfigurationError } from '../connection/errors.js';
import { getSenderToken } from '../nest/tokens.js';
import type { Sender } from '../sending/sender.js';
import { destinationOf, readDestination } from './stored-format.js';

/** Finds the app's senders, whichever module has registered them. A name stands for one entity in the whole app. */
export class Destinations {
  private readonly byName = new Map<string, Sender>();

  constructor(private readonly modules: ModulesContainer) {}

  senderNamed(name: string): Sender {
    const sender = this.find(name);
    if (sender) return sender;
    throw new ConfigurationError(
      `No sender is named ${JSON.stringify(name)}. Register it with ServiceBusModule.forFeature({ senders }).`,
    );
  }

  senderFor(destination: string): Sender | undefined {
    const name = readDestination(destination).sender;
    const sender = this.find(name);
    return sender && destinationOf(name, sender.entityPath) === destination ? sender : undefined;
  }

  private find(name: string): Sender | undefined {
    if (!this.byName.has(name)) {
      for (const { providers } of this.modules.values()) {
        const sender = providers.get(getSenderToken(name))?.instance as Sender | undefined;
        if (sender) this.byName.set(name, sender);
      }
    }
    return this.byName.get(name);
  }
}
