import type { Channel, Connection } from '../connection/connection.js';
import { ClosedError } from '../connection/errors.js';
import { SendLink } from '../connection/send-link.js';
import { ignore } from '../connection/timing.js';

/** The link to one queue or topic: opened on demand, and again after a loss. */
export class Outlet {
  private readonly channel: Channel;
  private link?: SendLink;
  private opening?: Promise<SendLink>;
  private closed = false;

  constructor(
    connection: Connection,
    readonly path: string,
  ) {
    this.channel = connection.channelFor(path);
  }

  get openLink(): SendLink | undefined {
    return this.link?.isOpen ? this.link : undefined;
  }

  async open(): Promise<SendLink> {
    if (this.closed) throw new ClosedError(`The sender for ${JSON.stringify(this.path)} is closed.`);
    if (this.openLink) return this.openLink;
    this.opening ??= SendLink.open(this.channel(), this.path)
      .then((link) => (this.link = link))
      .finally(() => (this.opening = undefined));
    return this.opening;
  }

  async close(): Promise<void> {
    this.closed = true;
    this.opening?.then((link) => link.close(), ignore);
    await this.openLink?.close();
  }
}
