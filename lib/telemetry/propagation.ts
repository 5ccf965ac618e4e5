import { ROOT_CONTEXT, isSpanContextValid, propagation, trace } from '@opentelemetry/api';
import type { Context, SpanContext, TextMapGetter } from '@opentelemetry/api';
import { MAX_HEADER_BYTES, headerSizeOf } from '../message/limits.js';
import type { WireMessage } from '../message/message.js';

/** Microsoft's SDKs keep the `traceparent` in this property. */
const DIAGNOSTIC_ID = 'Diagnostic-Id';
const TRACEPARENT = /^00-([\da-f]{32})-([\da-f]{16})-([\da-f]{2})$/;

type Properties = Record<string, unknown>;

// Propagators are written for HTTP headers, and throw on a number or a Date.
const textProperties: TextMapGetter<Properties> = {
  keys: Object.keys,
  get: (properties, name) => (typeof properties[name] === 'string' ? properties[name] : undefined),
};

/** Reads the context in which a message was made. The context that is active here plays no part. */
export function contextOf(properties: Properties | undefined): Context {
  if (!properties) return ROOT_CONTEXT;
  const extracted = propagation.extract(ROOT_CONTEXT, properties, textProperties);
  if (trace.getSpan(extracted)) return extracted;
  const origin = originIn(properties);
  return origin ? trace.setSpanContext(extracted, origin) : extracted;
}

/** Returns what the app's propagator writes, plus the W3C context under both its names, whichever propagator that is. */
export function propertiesOf(context: Context, origin: SpanContext): Record<string, string> {
  const properties = bothNames(origin);
  propagation.inject(context, properties);
  return properties;
}

/** A trace that the caller has put on the message is kept. Tracing never makes a valid message too large. */
export function withTrace(message: WireMessage, properties: Record<string, string>): WireMessage {
  const own = message.applicationProperties;
  const chosen = own && originIn(own);
  const stamped = {
    ...message,
    applicationProperties: { ...(chosen ? bothNames(chosen) : properties), ...own },
  };
  return headerSizeOf(stamped) > MAX_HEADER_BYTES ? message : stamped;
}

function bothNames({ traceId, spanId, traceFlags }: SpanContext): Record<string, string> {
  const traceparent = `00-${traceId}-${spanId}-${traceFlags.toString(16).padStart(2, '0')}`;
  return { traceparent, [DIAGNOSTIC_ID]: traceparent };
}

function originIn(properties: Properties): SpanContext | undefined {
  return parse(properties.traceparent) ?? parse(properties[DIAGNOSTIC_ID]);
}

function parse(traceparent: unknown): SpanContext | undefined {
  const match = typeof traceparent === 'string' && TRACEPARENT.exec(traceparent);
  if (!match) return undefined;
  const origin = { traceId: match[1], spanId: match[2], traceFlags: parseInt(match[3], 16), isRemote: true };
  return isSpanContextValid(origin) ? origin : undefined;
}
