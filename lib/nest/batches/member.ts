import { AsyncResource } from 'node:async_hooks';
import { weightOf } from '../../message/decode.js';
import type { BatchMember } from '../../processing/batches/batch-run.js';
import type { Delivery } from '../../processing/delivery.js';
import type { HandlerResult } from '../../processing/handler-result.js';
import { checkedPayload } from '../contracts/payload-check.js';
import { ACTIONS, type ServiceBusContext } from '../handlers/context.js';
import type { CallResult, HandlerCall, MethodStandIn, NextCall } from '../handlers/middleware.js';
import type { Method } from '../internals/metadata.js';
import type { CallHandler, Intercept } from '../internals/pipeline.js';
import type { BatchDeclaration } from './batch-pattern.js';

/**
 * One message on its way through a batch handler's pipeline. Its guards and pipes run as usual. It then waits for its
 * batch in place of the method, and throws what it has failed with, so that exception filters see each message too.
 */
export class Member implements BatchMember, MethodStandIn {
  readonly delivery: Delivery;
  readonly bytes: number;
  readonly context: ServiceBusContext;
  private readonly earlierSends: number;
  // These four are known by the time that the member joins a batch.
  intercept!: Intercept;
  method!: Method;
  data: unknown;
  private scope?: AsyncResource;
  private result?: HandlerResult;

  constructor(
    private readonly call: HandlerCall,
    private readonly declaration: BatchDeclaration,
    private readonly join: (member: Member) => Promise<HandlerResult>,
  ) {
    ({ delivery: this.delivery, context: this.context } = call);
    // The context has the body as it is after a download or decompression.
    this.bytes = weightOf(call.context.getMessage().body);
    this.earlierSends = call.sends.length;
  }

  async run(next: NextCall): Promise<CallResult> {
    const { context } = this;
    const actions = context[ACTIONS];
    context[ACTIONS] = {
      send: (sender, message) => this.runInContext(() => actions.send(sender, message)),
      settle: (settlement) => this.runInContext(() => actions.settle(settlement)),
    };
    const seen = await next({ ...this.call, standIn: this }).finally(() => (context[ACTIONS] = actions));
    // The batch knows more of the result than the pipeline does, unless the error or a filter asks for a settlement.
    const isRequested = seen.kind === 'rejected' || (seen.kind === 'failed' && seen.delayMs !== undefined);
    return isRequested || !this.result || this.result.kind === 'succeeded' ? seen : this.result;
  }

  /** Takes back what an earlier call of the handler has given to this message's `context.send`. */
  forgetSends(): void {
    this.call.sends.length = this.earlierSends;
  }

  runInContext<Result>(work: () => Result): Result {
    return this.scope ? this.scope.runInAsyncScope(work) : work();
  }

  async interceptInstead(args: unknown[], callHandler: CallHandler, intercept: Intercept): Promise<unknown> {
    this.intercept = intercept;
    // As with `@Handle`, a contract is checked after the guards and before the pipes.
    const { contract } = this.declaration;
    if (contract?.schema) args[0] = await checkedPayload(contract.pattern, contract.schema, args[0]);
    return callHandler();
  }

  callInstead(method: Method, args: unknown[]): unknown {
    // The handler may call itself from `runInContext`.
    if (this.scope) return method(...args);
    return this.awaitBatch(method, args[this.declaration.parameters.indexOf('payload')]);
  }

  private async awaitBatch(method: Method, data: unknown): Promise<void> {
    this.method = method;
    this.data = data;
    this.scope = new AsyncResource('ServiceBus');
    this.result = await this.join(this);
    if ('error' in this.result) throw this.result.error;
  }
}
