export { ServiceBusHealthIndicator } from './health-indicator.js';
export type { OutboxCheckOptions, ReceiveCheckOptions } from './health-indicator.js';
