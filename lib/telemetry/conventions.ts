import { SpanStatusCode, type Attributes, type Span } from '@opentelemetry/api';
import { describeError, redact } from '../common/error-text.js';

/** The name of our tracer and meter. */
export const SCOPE = 'nestjs-servicebus';

/** The conventions' value for whatever is not among the known ones. */
export const OTHER = '_OTHER';

/** OpenTelemetry's messaging conventions, and our own under a prefix. */
export const Attribute = {
  operationName: 'messaging.operation.name',
  operationType: 'messaging.operation.type',
  subscription: 'messaging.destination.subscription.name',
  messageId: 'messaging.message.id',
  conversationId: 'messaging.message.conversation_id',
  batchSize: 'messaging.batch.message_count',
  deliveryCount: 'azure.servicebus.message.delivery_count',
  enqueuedTime: 'azure.servicebus.message.enqueued_time',
  errorType: 'error.type',
  endpoint: 'nestjs_servicebus.endpoint',
  pattern: 'nestjs_servicebus.pattern',
  sessionId: 'nestjs_servicebus.session.id',
  attempt: 'nestjs_servicebus.attempt',
  outcome: 'nestjs_servicebus.outcome',
  state: 'nestjs_servicebus.state',
} as const;

/** `host` may have a port. */
export function destinationAttributes(host: string, entity: string | undefined): Attributes {
  const [, address, port] = /^(.*?)(?::(\d+))?$/.exec(host) as RegExpExecArray;
  return {
    'messaging.system': 'servicebus',
    ...(entity && { 'messaging.destination.name': entity }),
    'server.address': address,
    ...(port && { 'server.port': Number(port) }),
  };
}

/** Only the name of an Error becomes a label. Any other thrown value, such as an error reply, may hold a user's data. */
export function errorTypeOf(error: unknown): string {
  const { name, stack } = describeError(error);
  return stack === undefined ? OTHER : name;
}

export function markFailed(span: Span, error: unknown): void {
  if (!span.isRecording()) return;
  const { name, message, stack } = describeError(error);
  span.setAttribute(Attribute.errorType, errorTypeOf(error));
  span.setStatus({ code: SpanStatusCode.ERROR, message: stack && redact(message) });
  if (stack !== undefined) span.recordException({ name, message: redact(message), stack: redact(stack) });
}
