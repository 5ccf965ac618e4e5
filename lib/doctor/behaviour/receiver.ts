import { Condition } from '../../common/condition.js';
import { ignore } from '../../common/timers.js';
import type { Link } from '../../connection/links.js';
import { COMPLETE } from '../../connection/settlement.js';
import type { ReceivedMessage } from '../../message/message.js';
import { EarlyVerdict, inconclusive } from '../result.js';

/** Takes the messages of one probe from a link. It completes those that an earlier probe left in the queue. */
export class ProbeReceiver<Opened extends Link = Link> {
  private readonly arrived: ReceivedMessage[] = [];
  private readonly condition = new Condition();
  private lost?: Error;

  constructor(
    readonly link: Opened,
    private readonly probe: { id: string; patienceMs: number },
  ) {
    link.listen({
      onMessage: (message) => {
        if (message.subject === probe.id) {
          this.arrived.push(message);
          return this.condition.changed();
        }
        link.settle(message, COMPLETE).catch(ignore);
        link.grant(1);
      },
      onLost: (reason) => {
        this.lost = reason;
        this.condition.changed();
      },
    });
  }

  async next(): Promise<ReceivedMessage> {
    return (await this.take(1))[0];
  }

  /** Ends the probe as inconclusive if the messages do not come in time. */
  async take(count: number): Promise<ReceivedMessage[]> {
    const messages = await this.takeUpTo(count, this.probe.patienceMs);
    if (messages.length < count) throw tooFewMessages(messages.length, count, this.probe.patienceMs);
    return messages;
  }

  async takeUpTo(count: number, ms: number): Promise<ReceivedMessage[]> {
    const missing = count - this.arrived.length - this.link.credit;
    if (missing > 0) this.link.grant(missing);
    await this.condition.until(() => this.arrived.length >= count || this.lost !== undefined, { ms });
    if (this.lost && this.arrived.length < count) throw this.lost;
    return this.arrived.splice(0, count);
  }

  async complete(...messages: ReceivedMessage[]): Promise<void> {
    await Promise.all(messages.map((message) => this.link.settle(message, COMPLETE)));
  }
}

export function tooFewMessages(count: number, wanted: number, ms: number): EarlyVerdict {
  return new EarlyVerdict(inconclusive(`${count} of ${wanted} messages came within ${ms / 1000} s.`));
}
