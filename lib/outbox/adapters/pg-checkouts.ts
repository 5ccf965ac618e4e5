// A pg pool hands out the same client object again and again. Code that kept a client after releasing it would write
// into the next holder's transaction, so each checkout gets a proxy of its own.
import { TransactionError } from '../errors.js';
import { onceForEach } from './once.js';

interface Client {
  query(...args: never[]): unknown;
  release(destroy?: boolean): void;
}

type OnConnect = (error: unknown, client?: Client, release?: Client['release']) => void;

interface Checkout {
  isOver: boolean;
  /** The number of unanswered statements that end the transaction or roll back to a savepoint. */
  endings: number;
}

const ENDING = /^\s*(COMMIT|END|ROLLBACK|ABORT)\b/i;

const checkouts = new WeakMap<object, Checkout>();

/** Patches `pool.connect()` so that each caller gets its own proxy of the client. */
export const distinguishCheckouts = onceForEach((pool: { connect(callback?: OnConnect): unknown }) => {
  const connect = pool.connect.bind(pool);
  pool.connect = (callback) => {
    if (!callback) return (connect() as Promise<Client>).then((client) => handleFor(client));
    return connect((error, client, release) => {
      const handle = client && handleFor(client);
      callback(error, handle, handle?.release.bind(handle) ?? release);
    });
  };
});

/** Whether the handle has been released, or its transaction or savepoint is about to end. */
export function isEnding(handle: unknown): boolean {
  const checkout = checkouts.get(handle as object);
  return checkout !== undefined && (checkout.isOver || checkout.endings > 0);
}

/** Gives the work a handle that refuses every query once the work has ended. */
export async function withHandle<Handle extends Client, Result>(
  client: Handle,
  work: (handle: Handle) => Promise<Result>,
): Promise<Result> {
  const handle = handleFor(client);
  try {
    return await work(handle);
  } finally {
    (checkouts.get(handle) as Checkout).isOver = true;
    handle.query = () => Promise.reject(new TransactionError('The transaction has ended.'));
  }
}

function handleFor<Handle extends Client>(client: Handle): Handle {
  const checkout: Checkout = { isOver: false, endings: 0 };
  const release = client.release.bind(client);
  const methods = {
    query(...args: never[]): unknown {
      const result = client.query(...args);
      const statement = args[0] as string | { text?: string };
      const text = typeof statement === 'string' ? statement : (statement.text ?? '');
      if (!ENDING.test(text) || !(result as Partial<Promise<unknown>> | undefined)?.finally) return result;
      checkout.endings++;
      return (result as Promise<unknown>).finally(() => checkout.endings--);
    },
    release(destroy?: boolean): void {
      checkout.isOver = true;
      release(destroy);
    },
  };
  // Apps wrap these two methods, as pg's own guide shows. Such a wrapper is stored on the proxy, not the client.
  const ownerOf = (name: PropertyKey): object => (Object.hasOwn(methods, name) ? methods : client);
  const handle = new Proxy(client, {
    get: (_, name) => Reflect.get(ownerOf(name), name),
    set: (_, name, value) => Reflect.set(ownerOf(name), name, value),
  });
  checkouts.set(handle, checkout);
  return handle;
}
