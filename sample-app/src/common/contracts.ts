/** The body of every event on the topic `order-events`. Its session is the order's id. */
export interface Order {
  id: string;
  sku: string;
  quantity: number;
}

/** The reply to the request `stock.reserve`. */
export interface Reservation {
  reserved: boolean;
  available: number;
}
