import { skipped, verdictOnError, type Question, type Result, type Verdict } from '../result.js';
import type { Target } from '../target.js';
import { checkEntities, type App } from './entities.js';
import { AMQP_PORT, DNS, HTTPS_PORT, NetworkChecks, TLS } from './network.js';
import { checkSignIn, SIGN_IN } from './sign-in.js';
import { checkTier, TIER } from './tier.js';
import { checkClock, checkLatency, CLOCK, LATENCY } from './timing.js';

interface CheckOptions {
  /** With this, the app's entities, rules and rights are checked too. */
  app?: App;
  /** When this aborts, the call rejects. */
  signal: AbortSignal;
}

interface CheckOutcome {
  results: Result[];
  isSignedIn: boolean;
}

const BLOCKED = skipped('It needs an earlier check to succeed.');

/** Checks the way to the namespace and the sign-in, and changes nothing. One fault is reported once, and not by every later check. */
export async function checkNamespace(target: Target, { app, signal }: CheckOptions): Promise<CheckOutcome> {
  const ask = async (
    question: Question,
    isPossible: boolean,
    check: () => Promise<Verdict>,
  ): Promise<Result> => {
    const verdict = isPossible ? await check().catch(verdictOnError) : BLOCKED;
    signal.throwIfAborted();
    return { ...question, ...verdict };
  };
  const isOk = ({ status }: Result): boolean => status === 'ok';

  const network = new NetworkChecks(target, signal);
  const dns = await ask(DNS, true, () => network.checkDns());
  const hasAddress = dns.status !== 'fails';
  const [amqpPort, httpsPort] = await Promise.all([
    ask(AMQP_PORT, hasAddress, () => network.checkAmqpPort()),
    ask(HTTPS_PORT, hasAddress, () => network.checkHttpsPort()),
  ]);
  const tls = await ask(TLS, isOk(amqpPort), () => network.checkTls());
  const isReachable = isOk(amqpPort) && tls.status !== 'fails';

  const connection = target.connect();
  // Closing the connection ends whatever a check is waiting for.
  const close = (): void => void connection.close();
  signal.addEventListener('abort', close);
  const paths = app?.topology.entities.map(({ path }) => path) ?? [];
  try {
    const signIn = await ask(SIGN_IN, isReachable, () => checkSignIn(target, connection, paths, signal));
    const isSignedIn = isOk(signIn);
    const latency = await ask(LATENCY, isSignedIn, () =>
      checkLatency(connection, target.onlyEntity ?? '', signal),
    );
    const tier = await ask(TIER, isSignedIn && isOk(httpsPort), () => checkTier(connection, signal));
    // A refused key can still read the time, and a wrong clock may be why it was refused.
    const canAskTime = isReachable && isOk(httpsPort) && (isSignedIn || !target.tokenCredential);
    const clock = await ask(CLOCK, canAskTime, () => checkClock(connection, signal));
    const entities = app && isSignedIn ? await checkEntities(connection, app, isOk(httpsPort)) : [];
    signal.throwIfAborted();
    return {
      results: [dns, amqpPort, httpsPort, tls, signIn, tier, clock, latency, ...entities],
      isSignedIn,
    };
  } finally {
    signal.removeEventListener('abort', close);
    await connection.close();
  }
}
