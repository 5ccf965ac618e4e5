import { ServiceBusAdministrationClient } from '@azure/service-bus';
import type { ServiceBusAdministrationClientOptions } from '@azure/service-bus';
import { formatConnectionString } from './connection-string.js';
import { ConfigurationError } from './errors.js';
import type { Access } from './options.js';

// SDK 7.9.5 ignores UseDevelopmentEmulator here and always asks for https.
const OVER_PLAIN_HTTP: ServiceBusAdministrationClientOptions = {
  additionalPolicies: [
    {
      position: 'perCall',
      policy: {
        name: 'plainHttp',
        sendRequest(request, next) {
          request.url = request.url.replace(/^https:/, 'http:');
          request.allowInsecureConnection = true;
          return next(request);
        },
      },
    },
  ],
};

export function createAdminClient(access: Access): ServiceBusAdministrationClient {
  if (access.kind === 'connectionString' && access.parts.SharedAccessKey) {
    const options = access.parts.UseDevelopmentEmulator ? OVER_PLAIN_HTTP : {};
    return new ServiceBusAdministrationClient(formatConnectionString(access.parts), options);
  }
  if (access.kind === 'credential' && !('signature' in access.credential)) {
    return new ServiceBusAdministrationClient(access.host, access.credential);
  }
  throw new ConfigurationError(
    'Managing entities needs a key or a token credential. A signature or an existing ServiceBusClient cannot do it.',
  );
}
