import type { Attributes, Counter, Histogram, Meter } from '@opentelemetry/api';
import type { BrokerClock } from '../connection/broker-clock.js';
import type { Delivery } from '../processing/delivery.js';
import type { Endpoint, EndpointActivity } from '../processing/endpoint.js';
import type { HandlerResult } from '../processing/handler-result.js';
import type { Middleware } from '../processing/middleware.js';
import type { Outcome } from '../processing/settling/retry-policy.js';
import { Attribute, OTHER, errorTypeOf } from './conventions.js';
import { durationHistogram, observeGauges } from './instruments.js';

const WAITING_SECONDS = [0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 900, 3_600, 21_600, 86_400];
const MAX_ERROR_TYPES = 32;

export interface MeteredEndpoint {
  attributes: Attributes;
  /** Only the patterns that handlers declare become labels, since a sender could make up any number of others. */
  declaredPatternOf: (pattern: string | undefined) => string | undefined;
  clock: BrokerClock;
  activity(): EndpointActivity;
  /** It is absent without sessions. It is a function, because the metrics are set up before their endpoint exists. */
  meteredSessions?(): Pick<Endpoint, 'sessionSlots' | 'parking'>;
}

/** The metrics of one endpoint. Every label has a bounded set of values. */
export class EndpointMetrics {
  private readonly duration: Histogram;
  private readonly timeInQueue: Histogram;
  private readonly consumed: Counter;
  private readonly reconnects: Counter;
  private readonly errorTypes = new Set<string>();

  constructor(
    meter: Meter,
    private readonly endpoint: MeteredEndpoint,
    closed: AbortSignal,
  ) {
    this.duration = durationHistogram(
      meter,
      'messaging.process.duration',
      'How long an attempt at a message took.',
    );
    this.timeInQueue = durationHistogram(
      meter,
      'nestjs_servicebus.queue.duration',
      'How long a message waited for its first attempt.',
      WAITING_SECONDS,
    );
    this.consumed = meter.createCounter('messaging.client.consumed.messages', {
      description: 'Attempts at messages, by outcome.',
      unit: '{message}',
    });
    this.reconnects = meter.createCounter('nestjs_servicebus.reconnects', {
      description: 'Outages after which the endpoint received again.',
      unit: '{reconnect}',
    });
    this.reconnects.add(0, endpoint.attributes);
    closed.addEventListener('abort', observeActivity(meter, endpoint));
    if (endpoint.meteredSessions) closed.addEventListener('abort', observeSessions(meter, endpoint));
  }

  readonly aroundDelivery: Middleware<Delivery> = async (delivery, next) => {
    this.noteArrival(delivery);
    const startedAt = performance.now();
    const result = await next(delivery).catch((error): HandlerResult => ({ kind: 'failed', error }));
    const labels = this.labelsOf(delivery);
    if ('error' in result) labels[Attribute.errorType] = this.bounded(errorTypeOf(result.error));
    this.duration.record((performance.now() - startedAt) / 1000, labels);
    return result;
  };

  onOutcome(delivery: Delivery, outcome: Outcome): void {
    this.consumed.add(1, { ...this.labelsOf(delivery), [Attribute.outcome]: outcome });
  }

  onRecovery(): void {
    this.reconnects.add(1, this.endpoint.attributes);
  }

  /** The age of a retry, a dead letter or a deferred message says nothing of the backlog. */
  private noteArrival({ message, attempt }: Delivery): void {
    if (attempt > 1 || message.deadLetterReason !== undefined || message.state === 'deferred') return;
    const { clock, attributes } = this.endpoint;
    this.timeInQueue.record(Math.max(clock.ageOf(message), 0) / 1000, attributes);
  }

  private labelsOf({ pattern }: Delivery): Attributes {
    const { attributes, declaredPatternOf } = this.endpoint;
    return { ...attributes, [Attribute.pattern]: declaredPatternOf(pattern) ?? OTHER };
  }

  private bounded(errorType: string): string {
    if (this.errorTypes.size < MAX_ERROR_TYPES) this.errorTypes.add(errorType);
    return this.errorTypes.has(errorType) ? errorType : OTHER;
  }
}

function observeActivity(meter: Meter, endpoint: MeteredEndpoint): () => void {
  const { attributes } = endpoint;
  return observeGauges(
    meter,
    {
      in_flight: ['Messages in a handler, or in a retry delay under lock.', '{message}'],
      outage: ['1 while the endpoint cannot receive, else 0.'],
      open_breakers: ['Patterns whose breaker is open.', '{pattern}'],
    },
    (report) => {
      const { state, running, waiting, openBreakers } = endpoint.activity();
      report('in_flight', running, { ...attributes, [Attribute.state]: 'running' });
      report('in_flight', waiting, { ...attributes, [Attribute.state]: 'waiting' });
      report('outage', Number(state === 'reconnecting'), attributes);
      report('open_breakers', openBreakers, attributes);
    },
  );
}

function observeSessions(meter: Meter, endpoint: MeteredEndpoint): () => void {
  const { attributes } = endpoint;
  return observeGauges(
    meter,
    {
      'session_slots.used': ['Sessions that this replica works on, averaged over ten seconds.', '{session}'],
      'session_slots.limit': ['Sessions that this replica can work on at once.', '{session}'],
      parked_sessions: ['Parked sessions of the whole queue or subscription.', '{session}'],
    },
    async (report) => {
      const { sessionSlots, parking } = endpoint.meteredSessions?.() ?? {};
      if (!sessionSlots) return;
      report('session_slots.used', sessionSlots.average, attributes);
      report('session_slots.limit', sessionSlots.limit, attributes);
      if (parking) report('parked_sessions', await parking.count.read(), attributes);
    },
  );
}
