import { randomUUID } from 'node:crypto';
import type { ServiceBusClient } from '@azure/service-bus';
import { CachingCredential } from '../../credential.js';
import { isUnauthorized } from '../../translate-error.js';
import { demand } from './probe.js';
import { inside, replace, type ConnectionContext } from './shapes.js';
import { addressOf } from './socket.js';

const SCOPE = 'https://servicebus.azure.net//.default';
// A signature may be rotated at any time and need not state its expiry, so we read it again at least this often.
const LONGEST_SIGNATURE_MS = 60 * 60_000;

export interface SdkTokens {
  put: (path: string, abortSignal: AbortSignal) => Promise<number>;
  isInUse: (path: string) => boolean;
}

/**
 * Makes the SDK call `authorize` before each link, in place of its own exchange of a token. The SDK's exchange
 * opens links one at a time, and costs each of them a round trip.
 */
export function takeOverTokens(
  client: ServiceBusClient,
  authorize: (path: string) => Promise<void>,
): SdkTokens {
  const context = inside(client)._connectionContext;
  const { cbsSession: cbs, tokenCredential: credential } = context;
  const { endpoint } = context.config;
  const connection = context.connection._connection;
  const negotiate = cbs.negotiateClaim.bind(cbs);
  let opening: Promise<void> | undefined;
  replace(
    cbs,
    'init',
    (open) => (options) => (opening ??= open(options).finally(() => (opening = undefined))),
  );
  cbs.negotiateClaim = (audience) => authorize(audience.slice(endpoint.length));
  context.tokenCredential = {
    isSasTokenProvider: true,
    getToken: async () => ({ token: '', expiresOnTimestamp: 0 }),
  };
  // The SDK takes this lock around each exchange. It gets a new name each time, so that no link waits for another.
  Object.defineProperty(context, 'negotiateClaimLock', { get: () => randomUUID(), set() {} });

  return {
    async put(path, abortSignal) {
      const { token, type, expiresAt } = await fetchToken(credential, endpoint + path);
      abortSignal.throwIfAborted();
      if (!cbs.isOpen()) await cbs.init({ abortSignal });
      // The management links are of the same class as this one, so the check covers them too.
      if (cbs.isOpen()) demand('cbsSession', cbs, '_cbsSenderReceiverLink._responsesMap');
      await negotiate(endpoint + path, token, type, { abortSignal }).catch((error) => {
        if (credential instanceof CachingCredential && isUnauthorized(error)) credential.onRefusal();
        throw error;
      });
      return expiresAt;
    },
    // A transaction sends through the topic of the subscription that it reads, so it needs the topic's token too.
    isInUse: (path) =>
      !!connection.find_link((link) => {
        const address = addressOf(link);
        return address === path || !!address?.startsWith(`${path}/Subscriptions/`);
      }),
  };
}

async function fetchToken(
  credential: ConnectionContext['tokenCredential'],
  audience: string,
): Promise<{ token: string; type: string; expiresAt: number }> {
  if (!credential.isSasTokenProvider) {
    const { token, expiresOnTimestamp } = await credential.getToken(SCOPE);
    return { token, type: 'jwt', expiresAt: expiresOnTimestamp };
  }
  const { token } = await credential.getToken(audience);
  const statedExpiry = Number(/[ &]se=(\d+)/.exec(token)?.[1] ?? Infinity) * 1_000;
  const expiresAt = Math.min(statedExpiry, Date.now() + LONGEST_SIGNATURE_MS);
  return { token, type: 'servicebus.windows.net:sastoken', expiresAt };
}
