import { ROOT_CONTEXT, SpanKind, context, isSpanContextValid, trace } from '@opentelemetry/api';
import type { Attributes, Context, Span } from '@opentelemetry/api';
import type { WireMessage } from '../message/message.js';
import type { OutgoingMiddleware } from '../sending/middleware.js';
import type { CallObserver } from '../sending/observers.js';
import { Attribute, SCOPE, destinationAttributes, markFailed } from './conventions.js';
import { contextOf, propertiesOf, withTrace } from './propagation.js';

// OpenTelemetry's SDK keeps no more links than this by default.
const MAX_LINKS = 128;

const OPERATIONS = {
  send: { name: 'send', type: 'send', kind: SpanKind.PRODUCER },
  schedule: { name: 'schedule', type: 'send', kind: SpanKind.PRODUCER },
  request: { name: 'request', type: 'send', kind: SpanKind.CLIENT },
  create: { name: 'create', type: 'create', kind: SpanKind.PRODUCER },
  forward: { name: 'send', type: 'send', kind: SpanKind.CLIENT },
};

/**
 * Gives each call of a sender a span. No span is made active, because batches, timers and sockets serve
 * many callers and would keep the context of the first.
 */
export function sendTracing(host: string): OutgoingMiddleware {
  const tracer = trace.getTracer(SCOPE);
  return {
    observeCalls(entityPath) {
      const destination = destinationAttributes(host, entityPath);
      const templates: Record<string, { name: string; kind: SpanKind; attributes: Attributes }> = {};
      for (const [operation, { name, type, kind }] of Object.entries(OPERATIONS)) {
        const attributes = {
          ...destination,
          [Attribute.operationName]: name,
          [Attribute.operationType]: type,
        };
        templates[operation] = { name: `${name} ${entityPath}`, kind, attributes };
      }
      return (call) => {
        const template = templates[call.operation];
        const parent = call.operation === 'forward' ? parentOf(call.messages) : context.active();
        const span = tracer.startSpan(template.name, template, parent);
        if (!isSpanContextValid(span.spanContext())) return undefined;
        const observer = new SendSpan(span, parent);
        if (call.operation === 'forward') observer.link(call.messages);
        return observer;
      };
    },
  };
}

/** Messages that were encoded earlier have their traces already. Only a single one can be the parent of their send. */
function parentOf(messages: readonly WireMessage[]): Context {
  return messages.length === 1 ? contextOf(messages[0].applicationProperties) : ROOT_CONTEXT;
}

/** The span of one call of a sender. The messages of that call name it as their parent. */
class SendSpan implements CallObserver {
  private properties?: Record<string, string>;
  private first?: WireMessage;
  private count = 0;

  constructor(
    private readonly span: Span,
    private readonly parent: Context,
  ) {}

  stamp(message: WireMessage): WireMessage {
    this.first ??= message;
    this.count++;
    this.properties ??= propertiesOf(trace.setSpan(this.parent, this.span), this.span.spanContext());
    return withTrace(message, this.properties);
  }

  link(messages: readonly WireMessage[]): void {
    [this.first, this.count] = [messages[0], messages.length];
    if (!this.span.isRecording()) return;
    for (const { applicationProperties } of messages.slice(0, MAX_LINKS)) {
      const origin = trace.getSpanContext(contextOf(applicationProperties));
      if (origin) this.span.addLink({ context: origin });
    }
  }

  fail(error: unknown): void {
    markFailed(this.span, error);
  }

  end(): void {
    if (this.span.isRecording()) this.span.setAttributes(this.describeMessages());
    this.span.end();
  }

  private describeMessages(): Attributes {
    if (this.count !== 1) return { [Attribute.batchSize]: this.count || undefined };
    const { messageId, correlationId, subject, sessionId } = this.first as WireMessage;
    return {
      [Attribute.messageId]: messageId,
      [Attribute.conversationId]: correlationId,
      [Attribute.pattern]: subject,
      [Attribute.sessionId]: sessionId,
    };
  }
}
