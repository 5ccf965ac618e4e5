import { z } from 'zod';
import { pathOf } from '../../connection/entity.js';
import { formatOf } from '../../message/content-type.js';
import { hasClaim } from '../../message/large-body.js';
import { unpacked } from '../../operations/body.js';
import { browse, type Coverage } from '../../operations/browse.js';
import { deadLettersOf } from '../../operations/dead-letters/find.js';
import { DeadLetterGroups } from '../../operations/dead-letters/groups.js';
import { describeEntity } from '../../operations/describe.js';
import { listEntities } from '../../operations/entities.js';
import { viewOf } from '../../operations/message-view.js';
import { placesIn, search, type Match } from '../../operations/search.js';
import { filterOf } from '../../operations/selection.js';
import { SessionCount, readSessionState } from '../../operations/sessions.js';
import { peekOne } from '../../processing/reprocessing/peek-all.js';
import { defineCall } from '../call.js';
import { address, deadLetters, sequenceNumber, subQueue } from './inputs.js';
import { rowOf, type MessageRow } from './rows.js';

const ROWS_PER_CALL = 50;
/** A call that picks some messages from many reads this far, and the page can then ask for more. */
const READ_PER_CALL = 20_000;
const SHOWN_GROUPS = 200;
const SHOWN_MATCHES = 200;
const SHOWN_BODY_LENGTH = 2 ** 20;

const limit = z.int().min(1);

/** None of these locks a message. Only `sessionState` locks a session, for a moment. */
export const reading = {
  about: defineCall({
    input: z.object({}),
    run: (_, { connection, allowWrites, emulator }) => ({
      host: connection.host,
      allowWrites,
      isEmulator: emulator !== undefined,
    }),
  }),

  overview: defineCall({
    input: z.object({}),
    async run(_, { overview, emulator }) {
      return { ...(await overview.read()), clockOffsetMs: emulator ? emulator.bus.now() - Date.now() : 0 };
    },
  }),

  describe: defineCall({
    input: z.object({ entity: address }),
    run: ({ entity }, context) => describeEntity(context, entity),
  }),

  causes: defineCall({
    input: deadLetters.pick({ entity: true, transfer: true }),
    async run({ entity, transfer }, context) {
      const [found, coverage] = [new DeadLetterGroups(), { read: 0 }];
      const snapshot = context.showPartial(() => {
        const groups = found.byCause;
        return { groups: groups.slice(0, SHOWN_GROUPS), groupCount: groups.length, coverage };
      });
      const queue = deadLettersOf(entity, transfer);
      for await (const message of browse(context, queue, {}, coverage)) found.add(message);
      return snapshot();
    },
  }),

  messages: defineCall({
    input: z.object({
      entity: address,
      subQueue: subQueue.optional(),
      from: sequenceNumber.optional(),
      cause: z.array(z.string()).optional(),
      sessionId: z.array(z.string()).optional(),
      onlyScheduled: z.boolean().optional(),
    }),
    async run({ entity, subQueue, from, onlyScheduled, ...selection }, context) {
      const page: { rows: MessageRow[]; coverage: Coverage } = { rows: [], coverage: { read: 0 } };
      const matches = filterOf(selection);
      const isFiltered = selection.cause ?? selection.sessionId ?? onlyScheduled;
      const limit = isFiltered ? READ_PER_CALL : ROWS_PER_CALL;
      context.showPartial(() => page);
      for await (const message of browse(context, { ...entity, subQueue }, { from, limit }, page.coverage)) {
        if (matches(message) && (!onlyScheduled || message.state === 'scheduled'))
          page.rows.push(rowOf(message));
        if (isFiltered && page.rows.length === ROWS_PER_CALL) break;
      }
      return page;
    },
  }),

  message: defineCall({
    input: z.object({ entity: address, subQueue: subQueue.optional(), sequenceNumber }),
    async run({ entity, subQueue, sequenceNumber }, context) {
      const message = await peekOne(context.connection.openSource({ ...entity, subQueue }), sequenceNumber);
      if (!message) return null;
      const view = viewOf(unpacked(message));
      const isUtf8 =
        view.bodyEncoding === 'utf8' && /^utf-?8$/i.test(formatOf(view.contentType ?? '').charset);
      return {
        ...view,
        body: view.body.slice(0, SHOWN_BODY_LENGTH),
        bodyBytes: Buffer.byteLength(view.body, view.bodyEncoding === 'base64' ? 'base64' : 'utf8'),
        isEditable: isUtf8 && view.body.length <= SHOWN_BODY_LENGTH && !hasClaim(message),
        isBodyCut: view.body.length > SHOWN_BODY_LENGTH,
      };
    },
  }),

  /** Sends each message as an item, in the form that `dead-letters restore` reads. */
  download: defineCall({
    input: deadLetters.extend({ isLive: z.boolean().optional() }),
    async run({ entity, isLive, ...selection }, context) {
      const matches = filterOf(selection);
      const numbers = selection.sequenceNumber;
      const range = numbers?.length === 1 ? { from: numbers[0], limit: 1 } : {};
      const source = isLive ? entity : deadLettersOf(entity, selection.transfer);
      for await (const message of browse(context, source, range)) {
        if (matches(message)) context.sendItem(viewOf(message));
      }
    },
  }),

  search: defineCall({
    input: z.object({ text: z.string().min(1).max(1000), entity: address.optional(), limit }),
    async run({ text, entity, limit }, context) {
      const places = placesIn(await listEntities(context, entity ? [entity] : context.named));
      const matches: (Pick<Match, 'field' | 'excerpt'> &
        MessageRow & { entity: string; subQueue?: z.infer<typeof subQueue> })[] = [];
      const snapshot = context.showPartial(() => ({
        matches,
        places,
        isFull: matches.length === SHOWN_MATCHES,
      }));
      await search(context, places, text, {
        count: SHOWN_MATCHES,
        limit,
        onMatch({ place, message, field, excerpt }) {
          const { subQueue, ...entity } = place.address;
          matches.push({ ...rowOf(message), entity: pathOf(entity), subQueue, field, excerpt });
        },
      });
      return snapshot();
    },
  }),

  sessions: defineCall({
    input: z.object({ entity: address, limit }),
    async run({ entity, limit }, context) {
      const count = new SessionCount();
      const snapshot = context.showPartial(() => {
        const { sessions, parked, coverage } = count;
        return { sessions: sessions.slice(0, SHOWN_GROUPS), sessionCount: sessions.length, parked, coverage };
      });
      await count.read(context, entity, limit);
      return snapshot();
    },
  }),

  sessionState: defineCall({
    input: z.object({ entity: address, sessionId: z.string().min(1) }),
    async run({ entity, sessionId }, context) {
      context.log(`Locking the session ${JSON.stringify(sessionId)} of ${pathOf(entity)} to read its state.`);
      return { json: await readSessionState(context, entity, sessionId) };
    },
  }),
};
