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
// While it has this long to live, the old token stands in for one that could not be fetched.
const USABLE_MARGIN_MS = 2.5 * 60_000;
// A fetch that hangs must not hold up every later one.
const SHARE_FETCH_MS = 30_000;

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
  #fetching?: { since: number; token: Promise<AccessToken> };

  constructor(credential: TokenCredential) {
    this.#credential = credential;
  }

  async getToken(scopes: string | string[], options?: GetTokenOptions): Promise<AccessToken> {
    // A challenge asks for a token other than the one that was refused.
    if (options?.claims) return this.fetch(scopes, options);
    const token = this.#token;
    const lifeLeft = (): number => (token?.expiresOnTimestamp ?? 0) - Date.now();
    if (token && lifeLeft() > REFRESH_MARGIN_MS) return token;

    if (!this.#fetching || performance.now() - this.#fetching.since > SHARE_FETCH_MS) {
      // Without the caller's signal, since others wait for the same token.
      const fetching = {
        since: performance.now(),
        token: this.fetch(scopes, { ...options, abortSignal: undefined }),
      };
      this.#fetching = fetching;
      const forget = (): void => {
        if (this.#fetching === fetching) this.#fetching = undefined;
      };
      fetching.token.then(forget, forget);
    }
    return this.#fetching.token.catch((error) => {
      if (token && lifeLeft() > USABLE_MARGIN_MS) return token;
      throw error;
    });
  }

  private async fetch(scopes: string | string[], options?: GetTokenOptions): Promise<AccessToken> {
    let token: AccessToken | null;
    try {
      token = await this.#credential.getToken(scopes, options);
    } catch (cause) {
      const { name = '', message = cause } = Object(cause) as Partial<Error>;
      const Failure = /Authentication|Credential/.test(name) ? UnauthorizedError : BrokerUnavailableError;
      throw new Failure(`The credential gave no token: ${redact(String(message))}`, { cause });
    }
    if (!token) throw new UnauthorizedError('The credential gave no token.');
    return (this.#token = token);
  }
}
