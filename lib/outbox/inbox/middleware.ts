import { describeError } from '../../common/error-text.js';
import { ConfigurationError } from '../../common/errors.js';
import type { Log } from '../../common/log.js';
import { originalIdOf } from '../../message/message.js';
import { describeHandler, type Binding } from '../../nest/handlers/bindings.js';
import { DeadLetterException } from '../../nest/handlers/exceptions.js';
import { requiredMiddlewareOf } from '../../nest/handlers/middleware.js';
import type { CallMiddleware, HandlerCall, IncomingMiddleware } from '../../nest/handlers/middleware.js';
import type { OutboxSettings } from '../options.js';
import { inboxKeyOf } from '../stored-format.js';
import { InboxAttempt } from './attempt.js';
import { INBOX, INBOX_MIDDLEWARE, type InboxOptions } from './decorators.js';
import { InboxPermits } from './permits.js';

const optionsOf = ({ extras }: Binding): InboxOptions<unknown> | undefined =>
  extras[INBOX] as InboxOptions<unknown> | undefined;

/** Wraps each `@Inbox()` handler in its transaction. */
export class InboxMiddleware implements IncomingMiddleware {
  readonly name = INBOX_MIDDLEWARE.name;
  private permits?: InboxPermits;

  constructor(
    private readonly settings: OutboxSettings,
    private readonly log: Log,
    private readonly onFirstHandler: () => void,
  ) {}

  aroundHandler(binding: Binding, siblings: readonly Binding[]): CallMiddleware | undefined {
    const options = optionsOf(binding);
    if (!options) {
      if (requiredMiddlewareOf(binding)?.name !== this.name) return undefined;
      throw new ConfigurationError(`${describeHandler(binding)} has @InboxTransaction() but no @Inbox().`);
    }
    if (binding.isBroadcast) {
      throw new ConfigurationError(
        `${describeHandler(binding)} has @Inbox() on a broadcast endpoint, where every replica is meant to run it. For work that must happen once, use an endpoint with a "subscription".`,
      );
    }
    const { name = '' } = options;
    const twin = siblings.find(
      (other) => other !== binding && optionsOf(other) && (optionsOf(other)?.name ?? '') === name,
    );
    if (twin) {
      throw new ConfigurationError(
        `${describeHandler(binding)} and ${twin.method?.label} would share their inbox keys, and one would never run. Tell them apart with @Inbox({ name }).`,
      );
    }
    const permits = (this.permits ??= this.begin());

    return (call, next) => {
      // The key has the message's pattern and not the handler's, since a "key" may be the same for all events of a wildcard.
      const key = inboxKeyOf(binding.entityPath, call.context.getPattern(), name, idOf(options, call));
      return permits.run(call.delivery, () => new InboxAttempt(this.settings, key, call, next).run());
    };
  }

  private begin(): InboxPermits {
    this.onFirstHandler();
    const { poolSize } = this.settings.store;
    if (poolSize === undefined) {
      this.log.warn(
        'The size of the database pool is unknown, so @Inbox() handlers run one at a time. Tell the adapter, as in fromPrisma(prisma, { pool }).',
      );
    }
    return new InboxPermits(poolSize ?? 2);
  }
}

function idOf({ key }: InboxOptions<unknown>, call: HandlerCall): string {
  let problem = key ? 'The "key" of @Inbox() gave no string, number or bigint.' : 'The message has no id.';
  try {
    const id = key ? key(call.data, call.context) : originalIdOf(call.context.getMessage());
    if ((typeof id === 'string' && id !== '') || typeof id === 'bigint' || Number.isFinite(id))
      return String(id);
  } catch (error) {
    problem = `The "key" of @Inbox() threw: ${describeError(error).message}`;
  }
  throw new DeadLetterException({ reason: 'MissingInboxKey', description: problem });
}
