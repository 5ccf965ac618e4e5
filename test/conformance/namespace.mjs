// One emulator for one pytest worker. It prints its port, and is reset by every line on standard input.
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { pathToFileURL } from 'node:url';

const { EMULATOR_MODULE, EMULATOR_CERT, EMULATOR_CERT_KEY } = process.env;
const { ServiceBusEmulator } = await import(pathToFileURL(EMULATOR_MODULE).href);

const bus = await ServiceBusEmulator.start({
  tls: { cert: readFileSync(EMULATOR_CERT), key: readFileSync(EMULATOR_CERT_KEY) },
  keys: Object.fromEntries(
    ['Send', 'Listen', 'Manage'].map((right) => [right, { key: 'SAS_KEY_VALUE', rights: [right] }]),
  ),
  verifyBearerToken: (token) => (token === 'owner' ? ['Manage'] : undefined),
});
console.log(bus.port);

for await (const _ of createInterface({ input: process.stdin })) {
  bus.faults.dropConnections();
  bus.reset();
  console.log('ready');
}
await bus.stop();
