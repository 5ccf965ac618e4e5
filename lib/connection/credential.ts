import type { AccessToken, GetTokenOptions, TokenCredential } from '@azure/identity';
import { BrokerUnavailableError, UnauthorizedError } from './errors.js';
import { redact } from './translate-error.js';

/** `AzureNamedKeyCredential`, or an object like it. It is read anew for each token. */
export interface NamedKeyCredential {
  readonly name: string;
  readonly key: string;
}

/** `AzureSASCredential`, or an object like it. It is read anew for each link. */
export interface SasCredential {
  readonly signature: string;
}

export type Credential = TokenCredential | NamedKeyCredential | SasCredential;

// The SDK renews 2 minutes before expiry, and must get a new token then.
const REFRESH_MARGIN_MS = 5 * 60_000;

/** `@azure/identity` is slow to load, so only apps that use it pay for it. */
export function defaultCredential(): TokenCredential {
  let credential: Promise<TokenCredential> | undefined;
  return {
    async getToken(scopes, options) {
      credential ??= import('@azure/identity').then((identity) => new identity.DefaultAzureCredential());
      return (await credential).getToken(scopes, options);
    },
  };
}

/** The SDK asks for a token before every link, so for every session, and some credentials start a process each time. */
export class CachingCredential implements TokenCredential {
  readonly #credential: TokenCredential;
  #token?: AccessToken;
  #fetching?: Promise<AccessToken>;

  constructor(credential: TokenCredential) {
    this.#credential = credential;
  }

  async getToken(scopes: string | string[], options?: GetTokenOptions): Promise<AccessToken> {
    if (this.#token && this.#token.expiresOnTimestamp - Date.now() > REFRESH_MARGIN_MS) return this.#token;
    this.#fetching ??= this.fetch(scopes, options).finally(() => (this.#fetching = undefined));
    return this.#fetching;
  }

  private async fetch(scopes: string | string[], options?: GetTokenOptions): Promise<AccessToken> {
    let token: AccessToken | null;
    try {
      token = await this.#credential.getToken(scopes, options);
    } catch (cause) {
      const { name, message } = cause as Error;
      const Failure = /Authentication|Credential/.test(name) ? UnauthorizedError : BrokerUnavailableError;
      throw new Failure(`The credential gave no token: ${redact(String(message))}`, { cause });
    }
    if (!token) throw new UnauthorizedError('The credential gave no token.');
    return (this.#token = token);
  }
}
