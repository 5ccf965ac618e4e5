import type { ModulesContainer } from '@nestjs/core';
import { ConfigurationError } from '../connection/errors.js';
import { getSenderToken } from '../nest/tokens.js';
import type { Sender } from '../sending/sender.js';
import { destinationOf, readDestination } from './stored-format.js';

/** Finds the app's senders, whichever module has registered them. */
export class Destinations {
  private readonly byName = new Map<string, Sender[]>();

  constructor(private readonly modules: ModulesContainer) {}

  senderNamed(name: string): Sender {
    const [sender, ...others] = this.allNamed(name);
    if (!sender) {
      throw new ConfigurationError(
        `No sender is named ${JSON.stringify(name)}. Register it with ServiceBusModule.forFeature({ senders }).`,
      );
    }
    const rival = others.find(
      ({ entityPath }) => entityPath.toLowerCase() !== sender.entityPath.toLowerCase(),
    );
    if (rival) {
      throw new ConfigurationError(
        `Two senders are named "${name}", for "${sender.entityPath}" and "${rival.entityPath}". The outbox needs a name for each.`,
      );
    }
    return sender;
  }

  senderFor(destination: string): Sender | undefined {
    const name = readDestination(destination).sender;
    return this.allNamed(name).find(({ entityPath }) => destinationOf(name, entityPath) === destination);
  }

  private allNamed(name: string): Sender[] {
    const known = this.byName.get(name);
    if (known) return known;
    const senders = [...this.modules.values()].flatMap(
      ({ providers }) => (providers.get(getSenderToken(name))?.instance as Sender | undefined) ?? [],
    );
    // A lazy module may yet bring one.
    if (senders.length > 0) this.byName.set(name, senders);
    return senders;
  }
}
