import { Condition } from '../../common/condition.js';
import { LockLostError } from '../../common/errors.js';
import { ShortLivedMap } from '../../common/short-lived-map.js';
import { endsWithin } from '../../common/timers.js';
import type { Link, LinkOptions, Source } from '../../connection/links.js';
import type { Outage } from '../../connection/outage.js';
import type { Settlement } from '../../connection/settlement.js';
import type { ReceivedMessage } from '../../message/message.js';
import type { Origin } from '../delivery.js';

// Under throttling, Azure can take over a minute to answer a drain.
const SLOW_DRAIN_MS = 1_000;
// rhea tracks 2,048 deliveries on a link and forgets them oldest first, so one unsettled message
// stops the link 2,047 messages later.
const MAX_UNSETTLED_SPAN = 2_000;
const REPLACE_AT_SPAN = 1_024;

export interface LinkSupervisorListener {
  onMessage(message: ReceivedMessage, link: TrackedLink): void;
  onLinkOpened?(): void;
  onLinkLost(link: TrackedLink, reason: Error): void;
  /** A link has opened, or one has given up its credit. */
  onRoomForCredit(): void;
}

interface LinkSupervisorOptions extends LinkOptions {
  source: Source;
  outage: Outage;
  isRetryQueue: boolean;
}

/** Keeps one link open for new messages, replacing it when it is lost or about to stall. */
export class LinkSupervisor {
  private current?: TrackedLink;
  private readonly links = new Set<TrackedLink>();
  /** This is set from `start()` to `stop()`, which aborts any attempt to open a link. */
  private active?: AbortController;
  private wasStopped = false;
  private isOpening = false;

  constructor(
    private readonly options: LinkSupervisorOptions,
    private readonly listener: LinkSupervisorListener,
  ) {}

  /** How many messages were asked for and have not arrived yet. */
  get credit(): number {
    let credit = 0;
    for (const tracked of this.links) if (!tracked.isDrainOverdue) credit += tracked.link.credit;
    return credit;
  }

  /** Opens the first link, or throws why not. */
  async attach(): Promise<void> {
    const link = await this.options.source.openLink(this.options);
    if (this.wasStopped) await link.close();
    else this.makeCurrent(link);
  }

  start(): void {
    this.active ??= new AbortController();
    if (!this.current) this.replaceLink();
  }

  grant(count: number): void {
    if (this.current?.needsReplacement) this.replaceLink();
    this.current?.grant(count);
  }

  /** Takes the credit back. If the broker is slow to give it, a new link takes over. */
  async drain(): Promise<void> {
    await Promise.all(Array.from(this.links, (link) => this.drainOrReplace(link)));
  }

  /** Whether the message can still be settled on the link that brought it. */
  hasLink(origin: Origin): boolean {
    return this.links.has(origin as TrackedLink);
  }

  /** Each link stays open until its messages are settled. */
  async stop(): Promise<void> {
    this.wasStopped = true;
    this.active?.abort();
    this.active = undefined;
    this.isOpening = false;
    if (this.current) void this.drainAndClose(this.current);
    this.current = undefined;
    await Promise.all(Array.from(this.links, ({ link }) => link.drain()));
  }

  async whenClosed(): Promise<void> {
    await Promise.all(Array.from(this.links, (link) => link.closeWhenSettled()));
  }

  async closeNow(): Promise<void> {
    await Promise.all(Array.from(this.links, ({ link }) => link.close()));
  }

  private async drainOrReplace(tracked: TrackedLink): Promise<void> {
    if (tracked.isDrainOverdue) return;
    if ((await endsWithin(SLOW_DRAIN_MS, tracked.link.drain())) && tracked.link.takesCredit) return;
    tracked.isDrainOverdue = true;
    if (tracked === this.current) this.replaceLink();
  }

  /** `loss` is the error that has ended the current link, if one has. */
  private replaceLink(loss?: Error): void {
    if (!this.active) return;
    if (!this.isOpening) void this.openReplacement(this.active.signal, loss);
    else if (loss) this.options.outage.failed(loss);
  }

  private async openReplacement(stopped: AbortSignal, loss?: Error): Promise<void> {
    const { source, outage } = this.options;
    this.isOpening = true;
    const link = await outage.retryForever(() => source.openLink(this.options), stopped, loss);
    if (!link || stopped.aborted) return link?.close();
    this.isOpening = false;
    this.makeCurrent(link);
  }

  private makeCurrent(link: Link): void {
    const tracked = new TrackedLink(link, this.options.source, this.options.isRetryQueue);
    if (this.current) void this.drainAndClose(this.current);
    this.current = tracked;
    this.links.add(tracked);
    link.listen({
      onMessage: (message) => {
        tracked.track(message);
        this.listener.onMessage(message, tracked);
      },
      onLost: (reason) => this.onLost(tracked, reason),
    });
    this.listener.onLinkOpened?.();
    this.listener.onRoomForCredit();
  }

  private onLost(link: TrackedLink, reason: Error): void {
    this.links.delete(link);
    if (link === this.current) {
      this.current = undefined;
      this.replaceLink(reason);
    }
    this.listener.onLinkLost(link, reason);
  }

  private async drainAndClose(link: TrackedLink): Promise<void> {
    const closed = link.closeWhenSettled();
    // The credit that this link gives up can go to the new one.
    await this.drainOrReplace(link);
    this.listener.onRoomForCredit();
    await closed;
    this.links.delete(link);
  }
}

/** A link that knows which of its messages are unsettled, and closes only when none is. */
export class TrackedLink implements Origin {
  readonly path: string;
  readonly settle: Origin['settle'];
  /** The broker did not answer a drain in time, so the link's credit no longer counts. */
  isDrainOverdue = false;
  private received = 0;
  /** Each unsettled message with its position on the link, oldest first. */
  private readonly unsettled = new ShortLivedMap<ReceivedMessage, number>();
  private readonly condition = new Condition();
  private closing?: Promise<void>;

  constructor(
    readonly link: Link,
    private readonly source: Source,
    readonly isRetryQueue: boolean,
  ) {
    this.path = source.path;
    if (source.receiveMode === 'peekLock') this.settle = this.settleOnLinkOrByToken.bind(this);
  }

  /** Whether an old unsettled message is about to stall the link. */
  get needsReplacement(): boolean {
    return this.unsettledSpan > REPLACE_AT_SPAN;
  }

  /** The credit is capped, because messages that arrive after a stall would be locked and never handled. */
  grant(count: number): void {
    const allowed = Math.min(count, MAX_UNSETTLED_SPAN - this.unsettledSpan - this.link.credit);
    if (allowed > 0) this.link.grant(allowed);
  }

  track(message: ReceivedMessage): void {
    if (this.settle) this.unsettled.set(message, this.received++);
  }

  /** Takes no more messages, and closes once those it has are settled. */
  closeWhenSettled(): Promise<void> {
    this.closing ??= (async () => {
      await this.link.drain();
      await this.condition.until(() => this.unsettled.size === 0);
      await this.link.close();
    })();
    return this.closing;
  }

  /** How many messages have arrived since the oldest unsettled one. */
  private get unsettledSpan(): number {
    const [oldest = this.received] = this.unsettled.values();
    return this.received - oldest;
  }

  private async settleOnLinkOrByToken(message: ReceivedMessage, settlement: Settlement): Promise<void> {
    try {
      await this.link.settle(message, settlement);
    } catch (error) {
      if (error instanceof LockLostError) throw error;
      // A lock can outlive its link.
      await this.source.settleByToken(message, settlement);
    } finally {
      this.unsettled.delete(message);
      if (this.unsettled.size === 0) this.condition.changed();
    }
  }
}
