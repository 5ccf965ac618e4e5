import { isObservable, lastValueFrom } from 'rxjs';
import { TransportError } from '../../common/errors.js';
import { ignore } from '../../common/timers.js';
import type { BatchResult } from '../../processing/batches/batch-run.js';
import type { Binding } from '../handlers/bindings.js';
import { Invocation } from '../handlers/invocation.js';
import { BatchContext } from './batch-context.js';
import type { BatchItem } from './batch-item.js';
import type { BatchDeclaration } from './batch-pattern.js';
import type { Member } from './member.js';

/** One call of a batch handler, inside its interceptors. */
export class BatchCall {
  private readonly items: BatchItem[];
  private readonly context: BatchContext;
  private readonly failed = new Map<Member, unknown>();
  private latestRun: Promise<unknown> = Promise.resolve();
  private hasEnded = false;

  constructor(
    private readonly binding: Binding,
    private readonly parameters: BatchDeclaration['parameters'],
    private readonly members: Member[],
  ) {
    const deliveries = members.map(({ delivery }) => delivery);
    this.context = new BatchContext(deliveries, binding.pattern, binding.endpoint);
    this.items = members.map((member) => this.itemOf(member));
  }

  async run(): Promise<BatchResult<Member>> {
    const { binding, items, context, members } = this;
    const [{ intercept, delivery }] = members;
    // An interceptor may call again before the method has ended, and the two runs must not share their items.
    const callMethod = (): Promise<unknown> =>
      (this.latestRun = this.latestRun.catch(ignore).then(() => this.runMethod()));
    const callback = async (): Promise<unknown> => intercept([items, context], callMethod);
    const call = { delivery, data: items, context, sends: [] };
    // The method is already known, so the wrapper that reports it to an invocation has no part in this one.
    const result = await new Invocation({ ...binding, method: undefined, callback }, call).run();
    this.hasEnded = true;
    if (result.kind !== 'succeeded') this.forgetEffects();
    return { result, failed: this.failed };
  }

  private async runMethod(): Promise<unknown> {
    this.forgetEffects();
    const args = this.parameters.map((kind) => (kind === 'payload' ? this.items : this.context));
    const returned = await this.members[0].method(...args);
    return isObservable(returned) ? lastValueFrom(returned, { defaultValue: undefined }) : returned;
  }

  private forgetEffects(): void {
    this.failed.clear();
    for (const member of this.members) member.forgetSends();
  }

  private itemOf(member: Member): BatchItem {
    return {
      data: member.data,
      context: member.context,
      fail: (error) => {
        if (this.hasEnded) throw new TransportError('item.fail() came too late: the handler has ended.');
        this.failed.set(member, error);
      },
      runInContext: (work) => member.runInContext(work),
    };
  }
}
