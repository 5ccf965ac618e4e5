import { ProxyTracer, SpanKind, context, isSpanContextValid, trace } from '@opentelemetry/api';
import type { Attributes, Span } from '@opentelemetry/api';
import { idToText, originalIdOf } from '../message/message.js';
import type { Delivery } from '../processing/delivery.js';
import type { HandlerResult } from '../processing/handler-result.js';
import type { Middleware } from '../processing/middleware.js';
import { Attribute, SCOPE, markFailed } from './conventions.js';
import { contextOf } from './propagation.js';

/**
 * Gives each attempt a span in its message's trace, around decoding, Nest's pipeline, the handlers and the reply.
 * Returns undefined unless the app has registered a tracer provider.
 */
export function processTracing(entity: string, attributes: Attributes): Middleware<Delivery> | undefined {
  const tracer = trace.getTracer(SCOPE);
  if (tracer instanceof ProxyTracer) return undefined;
  const name = `process ${entity}`;
  return (delivery, next) => {
    const parent = contextOf(delivery.message.applicationProperties);
    const origin = trace.getSpanContext(parent);
    const links = origin && [{ context: origin }];
    const span = tracer.startSpan(name, { kind: SpanKind.CONSUMER, attributes, links }, parent);
    if (!isSpanContextValid(span.spanContext())) return next(delivery);
    // A span that is not sampled must be active too, or the handler's own spans would start new traces.
    const running = context.with(trace.setSpan(parent, span), next, undefined, delivery);
    return span.isRecording() ? endWith(span, delivery, running) : running;
  };
}

async function endWith(
  span: Span,
  delivery: Delivery,
  running: Promise<HandlerResult>,
): Promise<HandlerResult> {
  try {
    const result = await running;
    if ('error' in result) markFailed(span, result.error);
    return result;
  } catch (error) {
    markFailed(span, error);
    throw error;
  } finally {
    // The attributes are set at the end, since a deserializer may have changed the pattern.
    span.setAttributes(describe(delivery)).end();
  }
}

function describe({ message, pattern, attempt }: Delivery): Attributes {
  const { correlationId, deliveryCount = 0, enqueuedTimeUtc, sessionId } = message;
  return {
    [Attribute.messageId]: originalIdOf(message),
    [Attribute.conversationId]: idToText(correlationId) || undefined,
    // The JS SDK counts from 0, the conventions from 1.
    [Attribute.deliveryCount]: deliveryCount + 1,
    [Attribute.enqueuedTime]: enqueuedTimeUtc && Math.floor(enqueuedTimeUtc.getTime() / 1000),
    [Attribute.pattern]: pattern,
    [Attribute.sessionId]: sessionId,
    [Attribute.attempt]: attempt,
  };
}
