import { createHook } from 'node:async_hooks';
import { setImmediate } from 'node:timers/promises';
import { Connection } from '../../lib/connection/connection.js';
import { COMPLETE } from '../../lib/connection/settlement.js';
import { eventually } from '../support/eventually.js';
import { events } from '../support/handlers.js';
import { cleanUp, sdkClient, sendRaw, startBus } from '../support/harness.js';
import { startProxy } from '../support/proxy.js';

/** Counts the timers of the SDK's one-minute timeouts that are set from now on, and still keep the process alive. */
function watchSdkTimers() {
  const timers: any[] = [];
  const init = (_id, type, _trigger, timer) => {
    if (type === 'Timeout' && timer._idleTimeout === 60_000) timers.push(timer);
  };
  const hook = createHook({ init }).enable();
  cleanUp(() => hook.disable());
  return () => timers.filter((timer) => !timer._destroyed && timer.hasRef()).length;
}

it('leaves no timer behind if the socket dies while settlements wait for a management link to close', async () => {
  const bus = await startBus({ queues: { q: {} } });
  await sendRaw(bus, 'q', ...events('e', 1));
  const [message] = await sdkClient(bus).createReceiver('q').receiveMessages(1);
  const proxy = await startProxy(bus);
  const connection = new Connection({ connection: proxy.connection });
  const provider = connection.providerFor('q');
  const source = connection.openSource({ entity: 'q' }, 'peekLock', provider);
  await source.probe();

  const liveTimers = watchSdkTimers();
  proxy.holdUploads();
  // This is what follows when a throttled broker has refused the link.
  void (provider().client as any)._connectionContext.getManagementClient('q').close();
  await setImmediate();
  const settled = Promise.allSettled([1, 2].map(() => source.settleByToken(message as any, COMPLETE)));
  await eventually(() => liveTimers() > 2);
  proxy.cutForGood();
  await connection.close();
  await settled;
  expect(liveTimers()).toBe(0);
});
