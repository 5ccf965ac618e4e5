import { z } from 'zod';
import { entityName } from '../../connection/entity.js';
import { findDeadLetters, type Found } from '../../operations/dead-letters/find.js';
import { purge } from '../../operations/dead-letters/purge.js';
import { readSaved, restore } from '../../operations/dead-letters/restore.js';
import { resubmit, type ResubmitOptions, type Resubmitted } from '../../operations/dead-letters/resubmit.js';
import { explainError, type OperationContext } from '../../operations/operation.js';
import { findActive, purgeActive } from '../../operations/purge-active.js';
import { cancelScheduled } from '../../operations/scheduled.js';
import { MAX_LOCKED } from '../../processing/reprocessing/dead-letter-scan.js';
import { defineCall } from '../call.js';
import type { Applied } from '../plans.js';
import { address, deadLetters, sequenceNumber } from './inputs.js';

const SHOWN_NOTICES = 5;

/** What a change would do. `apply` carries it out by the id in `plan`. */
export interface Preview extends Partial<Pick<Resubmitted, 'recipients' | 'mayHaveOtherRecipients'>> {
  plan: string;
  total: number;
  /** How many of them cannot be sent, and why. */
  refused?: number;
  notices?: string[];
  /** The other dead letters that must be locked on the way, and how many of those one run can hold. */
  ahead?: { count: number; limit: number };
}

export const changing = {
  previewResubmit: defineCall({
    input: deadLetters.extend({ to: entityName, body: z.string().optional() }),
    writes: true,
    async run({ entity, to, body, ...selection }, context): Promise<Preview> {
      const found = await findDeadLetters(context, entity, selection);
      const options = {
        // If they go back to the topic, their own subscription must be among those that take them.
        to: to.toLowerCase() === entity.entity.toLowerCase() ? entity : { entity: to },
        body: body === undefined ? undefined : Buffer.from(body),
      };
      const dryRun = await resubmitWithNotices(context, found, { ...options, dryRun: true });
      const { error, done: _, ...prediction } = dryRun;
      if (error) throw error;
      const title = `Resubmit from ${found.source.path} to ${to}${body === undefined ? '' : ', with a corrected body'}`;
      const plan = context.plans.add(title, found.keys.size, (run) =>
        resubmitWithNotices(run, found, options),
      );
      return { ...plan, ...prediction, ahead: aheadOf(found) };
    },
  }),

  previewPurge: defineCall({
    input: deadLetters,
    writes: true,
    async run({ entity, ...selection }, context): Promise<Preview> {
      const found = await findDeadLetters(context, entity, selection);
      const title = `Purge from ${found.source.path}`;
      return {
        ...context.plans.add(title, found.keys.size, (run) => purge(run, found)),
        ahead: aheadOf(found),
      };
    },
  }),

  previewPurgeActive: defineCall({
    input: z.object({ entity: address }),
    writes: true,
    async run({ entity }, context): Promise<Preview> {
      const found = await findActive(context, entity);
      const title = `Purge the active messages of ${found.source.path}`;
      return context.plans.add(title, found.count, (run) => purgeActive(run, found));
    },
  }),

  previewRestore: defineCall({
    input: z.object({ to: entityName, json: z.string() }),
    writes: true,
    async run({ to, json }, context): Promise<Preview> {
      const copies = readSaved(json);
      await restore(context, to, copies, { dryRun: true });
      return context.plans.add(`Send saved messages to ${to}`, copies.length, (run) =>
        restore(run, to, copies),
      );
    },
  }),

  apply: defineCall({
    input: z.object({ plan: z.string() }),
    writes: true,
    run: ({ plan: id }, context) =>
      context.plans.run(id, async ({ title, total, apply }, stopped) => {
        const signal = AbortSignal.any([context.signal, stopped]);
        context.log(`${title}: ${total} selected.`);
        const applied: Applied = await apply({ ...context, signal }).catch((error) => ({ done: 0, error }));
        context.overview.forget();
        const { done, notices = [] } = applied;
        const wasStopped = signal.aborted && done < total;
        const error =
          applied.error && applied.error !== signal.reason ? explainError(applied.error) : undefined;
        context.log(
          `${title}: ${done} of ${total} done.${wasStopped ? ' Stopped.' : ''}${error ? ` ${error}` : ''}`,
        );
        return { done, total, wasStopped, notices, error };
      }),
  }),

  stop: defineCall({
    input: z.object({ plan: z.string() }),
    writes: true,
    run: ({ plan }, { plans }) => plans.stop(plan),
  }),

  cancelScheduled: defineCall({
    input: z.object({ entity: entityName, sequenceNumber }),
    writes: true,
    async run({ entity, sequenceNumber }, context) {
      await cancelScheduled(context, entity, sequenceNumber);
      context.overview.forget();
      context.log(`Cancelled the scheduled message ${sequenceNumber.toString()} of ${entity}.`);
    },
  }),
};

function aheadOf({ ahead }: Found): Preview['ahead'] {
  return { count: ahead, limit: MAX_LOCKED };
}

async function resubmitWithNotices(
  context: OperationContext,
  found: Found,
  options: Omit<ResubmitOptions, 'onNotice'>,
): Promise<Resubmitted & Applied> {
  const notices: string[] = [];
  const onNotice = (notice: string): unknown => notices.length < SHOWN_NOTICES && notices.push(notice);
  return { ...(await resubmit(context, found, { ...options, onNotice })), notices };
}
