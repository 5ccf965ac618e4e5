import { once } from 'node:events';
import { connect, createServer } from 'node:net';

/** Holds every chunk for half a round trip, each way. It does not delay TCP's own acknowledgements. */
export async function startDelayProxy(port, roundTripMs) {
  const later = (action) => setTimeout(() => action(), roundTripMs / 2);
  const forward = (from, to) => {
    from.on('data', (chunk) => later(() => to.write(chunk)));
    from.on('error', () => to.destroy());
    from.on('close', () => later(() => to.end()));
  };
  const server = createServer({ noDelay: true }, (client) => {
    const broker = connect({ host: '127.0.0.1', port, noDelay: true });
    forward(client, broker);
    forward(broker, client);
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return server.address().port;
}
