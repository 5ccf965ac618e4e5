import { Injectable } from '@nestjs/common';
import type { Order } from '../common/contracts.js';

/** Plays a payment provider. It is down the first time it sees an order for a teapot. */
@Injectable()
export class PaymentGateway {
  private readonly seen = new Set<string>();

  async charge({ id, sku }: Order): Promise<void> {
    if (sku !== 'teapot' || this.seen.delete(id)) return;
    this.seen.add(id);
    throw new Error('The payment gateway timed out');
  }
}
