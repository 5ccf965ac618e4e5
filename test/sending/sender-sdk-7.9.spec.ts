import { jest } from '@jest/globals';

// The oldest SDK that is supported, itself and whole, in place of the newest.
jest.unstable_mockModule('@azure/service-bus', () => import('service-bus-7.9'));

await import('./sender.spec.js');
await import('../topology/provision.spec.js');
await import('../connection/connecting.spec.js');

test('this file runs on SDK 7.9.5', async () => {
  const { ServiceBusClient } = await import('@azure/service-bus');
  expect(ServiceBusClient.prototype).toHaveProperty('createSender');
  expect(ServiceBusClient.prototype).not.toHaveProperty('listMessageSessions');
});
