import { describeError, printable, redact, summarizeError } from '../../common/error-text.js';
import { TransportError } from '../../common/errors.js';
import type { Log } from '../../common/log.js';
import { originalIdOf } from '../../message/message.js';
import type { Delivery } from '../../processing/delivery.js';
import type { Failure } from '../../processing/handler-result.js';
import type { EndpointObserver } from '../../processing/observer.js';
import type { BreakerChange } from '../../processing/settling/breaker.js';
import type { Outcome, SettlementDecision } from '../../processing/settling/retry-policy.js';
import type { EndpointMetrics } from '../../telemetry/endpoint-metrics.js';
import { inContextOfHook } from '../handlers/incoming-hook.js';
import type { CallResult } from '../handlers/middleware.js';
import { withFields } from '../internals/structured-log.js';
import type { ServerEvents } from './events.js';

const GUARD_REFUSALS_IN_A_ROW = 5;
const UNSETTLED_LOG_EVERY_MS = 10_000;
const MAX_CAUSES = 5;
/** The warning for these errors has no stack, since there is no fault in the code to find. */
const RETRIED_WITHOUT_FAULT = ['NoHandlerError', 'RetryLaterException'];

/** Turns what happens at one endpoint into log lines and events. It never logs a body. */
export class EndpointLogger implements EndpointObserver {
  private quietUntil = 0;
  private guardRefusals = 0;
  private readonly log: Log;

  constructor(
    private readonly endpoint: string,
    private readonly serverLog: Log,
    private readonly events: ServerEvents,
    private readonly onStateChange: () => void,
    private readonly metrics?: EndpointMetrics,
  ) {
    this.log = withFields(serverLog, { endpoint });
  }

  onOutcome(delivery: Delivery, decision: SettlementDecision): void {
    const { outcome, delayMs, settlement } = decision;
    const failure = decision.failure as (CallResult & Failure) | undefined;
    this.metrics?.onOutcome(delivery, outcome);
    if (failure) this.logFailure(delivery, decision, failure);
    else if (settlement.kind === 'dead-letter') this.logOwnDeadLetter(delivery, outcome, settlement.reason);
    this.guardRefusals = failure?.wasStoppedByGuard ? this.guardRefusals + 1 : 0;
    if (this.guardRefusals === GUARD_REFUSALS_IN_A_ROW) this.adviseOnGuards();
    if (!this.events.hasListener('outcome')) return;
    const { pattern, message, attempt } = delivery;
    const { endpoint } = this;
    this.events.emit('outcome', {
      endpoint,
      pattern,
      message,
      attempt,
      outcome,
      delayMs,
      error: failure?.error,
    });
  }

  onUnsettled(delivery: Delivery, error: Error): void {
    const line = `could not be settled, and may be delivered again. ${summarizeError(error)}`;
    // An outage fails the settlement of every locked message at once, and one warning is enough.
    if (performance.now() < this.quietUntil) return this.logAbout(delivery, 'debug', line);
    this.quietUntil = performance.now() + UNSETTLED_LOG_EVERY_MS;
    this.logAbout(delivery, 'warn', line);
    this.events.emit('error', error, this.endpoint);
  }

  onTrouble(delivery: Delivery, what: string, error?: unknown): void {
    this.logAbout(delivery, 'warn', `${what}.${error === undefined ? '' : ` ${summarizeError(error)}`}`);
    if (error instanceof TransportError) this.events.emit('error', error, this.endpoint);
  }

  onFailureWithoutOutcome(delivery: Delivery, what: string, failure: CallResult & Failure): void {
    const { error, invalidFields } = failure;
    this.logWithStacks(delivery, 'warn', `${what}. ${describeCause(error, invalidFields)}`, failure);
    if (error instanceof TransportError) this.events.emit('error', error, this.endpoint);
  }

  onBreaker(change: BreakerChange): void {
    const pattern = printable(change.pattern ?? '', 200);
    const log = withFields(this.serverLog, { endpoint: this.endpoint, pattern });
    const about = `The breaker for the pattern "${pattern}" of the endpoint "${this.endpoint}"`;
    if (change.state === 'open') {
      log.error(
        `${about} is open: its messages keep failing, so they wait and are not dead-lettered. ${summarizeError(change.error)}`,
      );
    } else if ('error' in change) {
      log.error(
        `${about} has given up: its messages are dead-lettered again until one succeeds. ${summarizeError(change.error)}`,
      );
    } else log.log(`${about} is closed: a message has succeeded.`);
    this.events.emit('breaker', { endpoint: this.endpoint, ...change });
  }

  onOutage(reason: Error): void {
    this.log.error(
      `The endpoint "${this.endpoint}" cannot receive, and keeps trying. ${summarizeError(reason)}`,
    );
    this.events.emit('error', reason, this.endpoint);
    this.onStateChange();
  }

  onRecovery(): void {
    this.log.log(`The endpoint "${this.endpoint}" receives again.`);
    this.metrics?.onRecovery();
    this.onStateChange();
  }

  /** A global guard that was written for HTTP stops every message. This is said once, until a message gets through. */
  private adviseOnGuards(): void {
    this.log.error(
      `Guards have stopped the last ${this.guardRefusals} messages of the endpoint "${this.endpoint}". If a global guard is meant for HTTP, have it return true when isServiceBusContext(context) does.`,
    );
  }

  private logFailure(
    delivery: Delivery,
    { outcome, delayMs, isHeld }: SettlementDecision,
    failure: CallResult & Failure,
  ): void {
    const { error, invalidFields } = failure;
    const ending = failure.kind === 'discarded' && outcome === 'dropped' ? failure.ending : undefined;
    const cause = describeCause(error, invalidFields);
    if (ending === 'refusal')
      return this.logAbout(delivery, 'log', `was refused, and its caller got an error reply. ${cause}`);
    if (ending === 'caller-left') return this.logAbout(delivery, 'warn', `has no caller any more. ${cause}`);

    const fate = outcome === 'retried' ? `retried in ${delayMs} ms` : outcome;
    const sequel = ending === 'fault' ? 'its caller got an error reply' : `is ${fate}`;
    const line = `failed, and ${sequel}. ${fateOfSession(delivery, outcome)}${cause}`;
    // A message that the breaker holds is logged at debug level, because the outage has been reported and these would fill the log.
    if (isHeld) return this.logAbout(delivery, 'debug', line);
    this.logWithStacks(delivery, outcome === 'retried' ? 'warn' : 'error', line, failure);
  }

  private logWithStacks(
    delivery: Delivery,
    level: 'warn' | 'error',
    line: string,
    { error, otherErrors = [] }: CallResult & Failure,
  ): void {
    const needsStack = level === 'error' || !RETRIED_WITHOUT_FAULT.includes(describeError(error).name);
    this.logAbout(delivery, level, line, needsStack ? stackOf(error) : undefined);
    for (const other of otherErrors)
      this.logAbout(delivery, level, `also had another error. ${describeCause(other)}`, stackOf(other));
  }

  /** A handler that calls `context.deadLetter()` knows of its message, but what becomes of the session is news. */
  private logOwnDeadLetter(delivery: Delivery, outcome: Outcome, reason: string): void {
    const fate = fateOfSession(delivery, outcome);
    if (!fate) return;
    const line = `was given up by its handler, and is ${outcome}. ${fate}Reason: ${printable(reason, 200)}`;
    this.logAbout(delivery, outcome === 'parked' ? 'error' : 'warn', line);
  }

  /** `predicate` continues a sentence that starts with the message's name. */
  private logAbout(delivery: Delivery, level: keyof Log, predicate: string, stack?: string): void {
    const { endpoint } = this;
    const { attempt } = delivery;
    const messageId = printable(originalIdOf(delivery.message), 200);
    const pattern = printable(delivery.pattern ?? '', 200);
    const line = `Message "${messageId}" (endpoint "${endpoint}", pattern "${pattern}", attempt ${attempt}) ${predicate}`;
    const log = withFields(this.serverLog, { endpoint, pattern, messageId, attempt });
    inContextOfHook(delivery, () => log[level](line, stack));
  }
}

/** What a message that has failed for good means for its session, as a sentence and a space. Otherwise it is empty. */
function fateOfSession(delivery: Delivery, outcome: Outcome): string {
  const { session } = delivery.origin;
  if (!session || (outcome !== 'parked' && outcome !== 'dead-lettered')) return '';
  const name = `Its session "${printable(session.sessionId, 200)}"`;
  if (outcome === 'parked') return `${name} is parked until resumeSession() is called. `;
  if (delivery.isReprocessed) return '';
  return `${name} goes on without it; onDeadLetter: 'park-session' would stop the session. `;
}

/** The frames of an error and of its causes. */
function stackOf(error: unknown): string | undefined {
  const lines = framesOf(error);
  if (!lines) return undefined;
  const causes = causesOf(error);
  for (let index = 0; index < Math.min(causes.length, MAX_CAUSES); index++) {
    const cause = causes[index];
    const frames = framesOf(cause);
    if (!frames) continue;
    lines.push(`Caused by: ${summarizeError(cause)}`, ...frames);
    causes.push(...causesOf(cause));
  }
  return lines.join('\n');
}

/** The first lines of a stack are left out, since they repeat the message unescaped. */
function framesOf(error: unknown): string[] | undefined {
  const lines = describeError(error).stack?.split('\n');
  return lines?.filter((line) => /^\s+at /.test(line)).map((frame) => printable(redact(frame)));
}

function causesOf(error: unknown): unknown[] {
  // Our own errors say what matters of their cause, which may quote the body.
  if (error instanceof TransportError) return [];
  // A getter is not run, since it could throw.
  const own = (name: string): unknown => Object.getOwnPropertyDescriptor(error, name)?.value;
  // Node reports a refused connection as an AggregateError with no message of its own.
  const members = describeError(error).name === 'AggregateError' ? own('errors') : undefined;
  const causes = [own('cause'), ...(Array.isArray(members) ? members.slice(0, MAX_CAUSES) : [])];
  return causes.filter((cause) => cause !== undefined);
}

function describeCause(error: unknown, invalidFields: string[] = []): string {
  // A ValidationPipe's factory may throw its array of errors as it is, and that holds the payload's values.
  const isListOfErrors = Array.isArray(error) && error.some((item) => typeof item === 'object');
  const summary = isListOfErrors ? 'A list of errors was thrown.' : summarizeError(error);
  if (invalidFields.length === 0) return summary;
  return `${summary.replace(/\.$/, '')}. Invalid fields: ${invalidFields.join(', ')}.`;
}
