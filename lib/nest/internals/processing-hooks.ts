import type { CallMiddleware, IncomingMiddleware } from '../handlers/middleware.js';

/** The members of Nest's `Server` for its processing hooks. Nest 11.0 has none of them. */
interface HookedServer {
  transportId: symbol;
  onProcessingStartHook?(transportId: symbol, context: unknown, done: () => Promise<void>): void;
  onProcessingEndHook?(transportId: symbol, context: unknown): void;
  setOnProcessingStartHook?(hook: unknown): void;
  setOnProcessingEndHook?(hook: unknown): void;
}

/** Runs the handlers inside Nest's processing hooks. Call it while the server is constructed, before any hook can be set. */
export function processingHooks(strategy: object): IncomingMiddleware {
  const server = strategy as HookedServer;
  const listeners: (() => void)[] = [];
  let isOn = false;
  for (const setter of ['setOnProcessingStartHook', 'setOnProcessingEndHook'] as const) {
    const set = server[setter]?.bind(server);
    server[setter] &&= (hook) => {
      set?.(hook);
      isOn = true;
      for (const listener of listeners) listener();
    };
  }
  // The start hook returns nothing, so the result has to pass around it.
  const around: CallMiddleware = (call, next) =>
    new Promise((resolve, reject) => {
      server.onProcessingStartHook?.(server.transportId, call.context, async () => {
        await next(call).then(resolve, reject);
        server.onProcessingEndHook?.(server.transportId, call.context);
      });
    });
  return {
    aroundPattern: () => (isOn ? around : undefined),
    onSwitchedOn: (listener) => listeners.push(listener),
  };
}
