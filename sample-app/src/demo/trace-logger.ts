import type { LoggerService } from '@nestjs/common';

const SERVICES = ['orders', 'inventory', 'billing', 'shipping', 'checkout'];

/** Prints what the services say, and of Nest and the transport only warnings and errors. */
export const traceLogger: LoggerService = {
  log(message, context) {
    if (SERVICES.includes(context)) print(context, message);
  },
  // The stack trace follows the first line of a warning.
  warn: (message) => print('warning', String(message).split('\n')[0]),
  error: (message) => print('error', message),
};

function print(source: string, message: unknown): void {
  console.log(`  ${source.padEnd(10)} ${String(message)}`);
}
