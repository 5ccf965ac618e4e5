import { Controller, Logger } from '@nestjs/common';
import { MessagePattern, Payload } from '@nestjs/microservices';
import { Inbox, InboxTransaction } from 'nestjs-servicebus/outbox';
import type { Order, Reservation } from '../common/contracts.js';
import type { Sql } from '../common/database.js';

const OPENING_STOCK = 1_000;

@Controller()
export class InventoryController {
  private readonly logger = new Logger('inventory');

  /** With the inbox, a request that is delivered twice reserves once and gets the same reply. */
  @Inbox()
  @MessagePattern('stock.reserve')
  async reserve(@Payload() { id, sku, quantity }: Order, @InboxTransaction() tx: Sql): Promise<Reservation> {
    await tx.query('INSERT INTO stock VALUES ($1, $2) ON CONFLICT DO NOTHING', [sku, OPENING_STOCK]);
    const { rows } = await tx.query<{ available: number }>(
      'SELECT available FROM stock WHERE sku = $1 FOR UPDATE',
      [sku],
    );
    const { available } = rows[0];
    if (available < quantity) {
      this.logger.log(`${id} refused: wants ${quantity} × ${sku}, and ${available} are left`);
      return { reserved: false, available };
    }
    await tx.query('UPDATE stock SET available = available - $2 WHERE sku = $1', [sku, quantity]);
    this.logger.log(`${id} reserved ${quantity} × ${sku}`);
    return { reserved: true, available: available - quantity };
  }
}
