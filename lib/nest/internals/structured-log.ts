/**
 * Nest has no one way to give fields to a logger. A logger that expects a line of text would print an object badly,
 * or break on it, so only those that are known to take fields get them. Every other logger gets the line alone.
 */
import type { Log } from '../../common/log.js';

type LogFields = Record<string, string | number>;

/** The members by which we recognise the logger that the app has installed. */
interface AppLogger {
  /** The two loggers of nestjs-pino keep their `PinoLogger` here. */
  logger?: { assign?: unknown };
  /** Only the `NativeLogger` of nestjs-pino has it. */
  structuredParams?: boolean;
  /** The `ConsoleLogger` has this method since Nest 12, where it takes an object after the line. */
  stringifyParams?: unknown;
  options?: { json?: boolean; structuredParams?: boolean };
}

type NestLogger = Record<keyof Log, (...args: unknown[]) => void> & { localInstance?: AppLogger };

/** A log that takes a stack trace at every level. */
type StackLog = Record<keyof Log, (line: string, stack?: string) => void>;

/** Returns a log that adds the fields to each line. The app may install another logger at any time. */
export function withFields(log: Log, fields: LogFields): StackLog {
  const logger = log as NestLogger;
  const at = (level: keyof Log) => (line: string, stack?: string) =>
    logger[level](...argumentsFor(logger.localInstance ?? {}, level, line, fields, stack));
  return { debug: at('debug'), log: at('log'), warn: at('warn'), error: at('error') };
}

function argumentsFor(
  logger: AppLogger,
  level: keyof Log,
  line: string,
  fields: LogFields,
  stack?: string,
): unknown[] {
  const isPino = typeof logger.logger?.assign === 'function';
  if (isPino && logger.structuredParams === undefined) return [{ ...fields, stack }, line];

  const { options, stringifyParams } = logger;
  const takesParams = isPino
    ? logger.structuredParams
    : stringifyParams && options?.json && options.structuredParams !== false;
  if (stack === undefined) return takesParams ? [line, fields] : [line];
  // Only `error` has a parameter for the stack. The other levels would log it as a second entry.
  if (level === 'error') return takesParams ? [line, fields, stack] : [line, stack];
  return takesParams ? [line, { ...fields, stack }] : [`${line}\n${stack}`];
}
