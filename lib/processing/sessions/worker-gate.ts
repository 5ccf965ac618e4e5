import { Condition } from '../../common/condition.js';
import type { EndpointServices } from '../consumer.js';

/**
 * Keeps workers from accepting sessions whose messages the admission would not let start soon. A worker that has a
 * session goes on as usual, since more messages of a locked session keep nothing from other replicas.
 */
export class WorkerGate {
  private readonly condition = new Condition();
  private waiting = 0;

  constructor(
    private readonly services: EndpointServices,
    private readonly workers: { readonly size: number },
  ) {}

  /** The permits that are left when each worker past the gate has one for its next message. It may be negative. */
  get spare(): number {
    const { admission, pool } = this.services;
    if (!admission) return Infinity;
    return admission.permits(Infinity) - Math.max(this.workers.size - this.waiting - pool.running.size, 0);
  }

  /** Resolves when there is a permit for one more worker, or once the endpoint has stopped receiving. */
  async wait(): Promise<void> {
    const mayPass = (): boolean => this.spare > 0 || !this.services.isReceiving();
    this.waiting++;
    // All waiters are woken by the same permit, and only the first gets it.
    while (!mayPass()) await this.condition.until(mayPass);
    this.waiting--;
  }

  review(): void {
    this.condition.changed();
  }
}
