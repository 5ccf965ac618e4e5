// A replica as one would write it with the SDK alone. The checker must find fault with it.
import { setTimeout as sleep } from 'node:timers/promises';
import { ServiceBusClient } from '@azure/service-bus';
import type { ServiceBusReceivedMessage, ServiceBusReceiver } from '@azure/service-bus';
import { Journal } from '../journal.js';
import { CONCURRENCY, MAX_ATTEMPTS, PATHS, readBriefing } from '../setup.js';
import type { EndpointName } from '../setup.js';
import { reportReady } from './child.js';
import { Rejected, Work } from './work.js';

const SESSION_IDLE_MS = 200;

const briefing = readBriefing();
const journal = new Journal(briefing.journal);
const work = new Work(journal);
const client = new ServiceBusClient(briefing.connection);

/** Returns the function that tells for how long no handler has run. */
function subscribe(receiver: ServiceBusReceiver, endpoint: EndpointName, maxConcurrentCalls: number) {
  let idleSince = performance.now();
  const processMessage = async (message: ServiceBusReceivedMessage) => {
    const attempt = message.deliveryCount! + 1;
    idleSince = Infinity;
    try {
      await work.run(message.body, endpoint, attempt);
    } catch (error) {
      if (!(error instanceof Rejected) && attempt < MAX_ATTEMPTS) throw error;
      const { constructor, message: deadLetterErrorDescription } = error as Error;
      await receiver.deadLetterMessage(message, {
        deadLetterReason: constructor.name,
        deadLetterErrorDescription,
      });
    } finally {
      idleSince = performance.now();
    }
  };
  receiver.subscribe(
    { processMessage, processError: async ({ error }) => console.error(error.message) },
    { maxConcurrentCalls },
  );
  return () => performance.now() - idleSince;
}

async function serveSessions(): Promise<never> {
  for (;;) {
    try {
      const receiver = await client.acceptNextSession(PATHS.sessions);
      const idleMs = subscribe(receiver, 'sessions', 1);
      while (idleMs() < SESSION_IDLE_MS) await sleep(SESSION_IDLE_MS);
      await receiver.close();
    } catch {
      await sleep(SESSION_IDLE_MS);
    }
  }
}

subscribe(client.createReceiver(PATHS.queue), 'queue', CONCURRENCY);
subscribe(client.createReceiver('events', 'soak'), 'subscription', CONCURRENCY);
for (let worker = 0; worker < CONCURRENCY; worker++) void serveSessions();

reportReady(async () => {
  await client.close();
  journal.write('destroyed');
  // A wait for the next session cannot be cancelled.
  process.exit(0);
});
