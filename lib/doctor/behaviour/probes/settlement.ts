import { setImmediate as nextTurn } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { LockLostError } from '../../../common/errors.js';
import { ignore } from '../../../common/timers.js';
import { COMPLETE, RELEASE, type Settlement } from '../../../connection/settlement.js';
import { decodeBody } from '../../../message/decode.js';
import { Property } from '../../../message/message.js';
import { abandonAfter } from '../../../processing/settling/failure-record.js';
import { differs, fails, ok, okIf } from '../../result.js';
import { bodiesOf, numbers, type Probe } from '../context.js';

const LONGEST_CAUSE = 4_096;
/** An endpoint opens a new link when one message stays unsettled behind so many later ones. */
const MESSAGES_PER_LINK = 1_024;
const RELEASED_MESSAGES = 50;
const STRAGGLER_MS = 2_000;

const lastError: Probe = {
  id: 'settlement.last-error',
  expected: `An abandon stores the property ${Property.lastError}, and keeps the message's own properties.`,
  guarantee: 1,
  async run(context) {
    const queue = await context.queue('plain');
    await queue.send([1], { applicationProperties: { own: 'kept' } });
    const receiver = await queue.receiver();
    const first = await receiver.next();
    await receiver.link.settle(first, abandonAfter(first, new RangeError('é☃')));
    const second = await receiver.next();
    await receiver.complete(second);
    const properties = second.applicationProperties ?? {};
    if (properties.own !== 'kept') return fails("The message's own property was gone.");
    return properties[Property.lastError] === 'RangeError: é☃' && properties[Property.explainedDeliveries]
      ? ok('The message came again with the error and its own property.')
      : fails('The message came again without the error.');
  },
};

const deadLetter: Probe = {
  id: 'settlement.dead-letter',
  expected:
    'A dead letter keeps its reason, a description of 4,096 characters, and the properties that were added.',
  guarantee: 1,
  async run(context) {
    const queue = await context.queue('plain', [1]);
    const receiver = await queue.receiver();
    const cause = { reason: 'Probe', description: 'é'.repeat(LONGEST_CAUSE), properties: { added: 1 } };
    await receiver.link.settle(await receiver.next(), { kind: 'dead-letter', ...cause });
    const [letter] = await queue.deadLetters.peekAtLeast(1);
    const lost = [
      letter.deadLetterReason !== cause.reason && 'reason',
      letter.deadLetterErrorDescription !== cause.description && 'description',
      letter.applicationProperties?.added !== 1 && 'properties',
    ].filter(Boolean);
    return lost.length === 0 ? ok('It kept all three.') : fails(`It did not keep its ${lost.join(' and ')}.`);
  },
};

const mixed: Probe = {
  id: 'settlement.mixed',
  expected: 'Messages that are settled in different ways in one tick each get their own outcome.',
  guarantee: 1,
  async run(context) {
    const outcomes: [Settlement, string][] = [
      [COMPLETE, 'gone'],
      [{ kind: 'abandon' }, 'active'],
      [COMPLETE, 'gone'],
      [RELEASE, 'active'],
      [{ kind: 'dead-letter', reason: 'Probe', description: 'Probe' }, 'dead letter'],
      [COMPLETE, 'gone'],
      [{ kind: 'defer' }, 'deferred'],
    ];
    const queue = await context.queue('plain', numbers(outcomes.length));
    const receiver = await queue.receiver();
    const messages = await receiver.take(outcomes.length);
    await Promise.all(
      messages.map((message) => receiver.link.settle(message, outcomes[decodeBody(message) as number][0])),
    );

    const remaining = await queue.peek(3);
    const letters = await queue.deadLetters.peek(1);
    const stateOf = (body: number): string =>
      bodiesOf(letters).includes(body)
        ? 'dead letter'
        : (remaining.find((message) => decodeBody(message) === body)?.state ?? 'gone');
    const seen = outcomes.map(([{ kind }], body) => `${kind}: ${stateOf(body)}`);
    const isRight = outcomes.every(([, state], body) => stateOf(body) === state);
    return okIf(isRight, `The outcomes were ${seen.join(', ')}.`);
  },
};

const linkReplacement: Probe = {
  id: 'settlement.link-replacement',
  expected: 'A message can be completed after 1,024 later ones, when a new link has taken over from its own.',
  guarantee: 3,
  async run(context) {
    const queue = await context.queue('bulk', ['held']);
    const first = await queue.receiver();
    const held = await first.next();
    const bodies: unknown[] = [];
    await context.inBatches(MESSAGES_PER_LINK, async (batch) => {
      await queue.send(batch);
      const messages = await first.take(batch.length);
      bodies.push(...bodiesOf(messages));
      await Promise.all([first.complete(...messages), queue.source.renewLock(held)]);
    });

    const second = await queue.receiver();
    await first.link.drain();
    await queue.send(['last']);
    const last = await second.next();
    await second.complete(last);
    const refusal = await first.complete(held).catch((error: unknown) => error);
    if (refusal instanceof LockLostError) return fails('The first message had lost its lock.');
    if (refusal) throw refusal;
    return isDeepStrictEqual([...bodies, decodeBody(last)], [...numbers(MESSAGES_PER_LINK), 'last'])
      ? ok('Each message came once, and the first could still be completed.')
      : fails('Messages came twice or out of order.');
  },
};

const releaseBeforeClose: Probe = {
  id: 'settlement.release-before-close',
  expected: 'A release takes effect even if its link closes before the broker has answered.',
  guarantee: 7,
  async run(context) {
    const queue = await context.queue('plain', numbers(RELEASED_MESSAGES));
    const hasty = await queue.receiver();
    for (const message of await hasty.take(RELEASED_MESSAGES))
      hasty.link.settle(message, RELEASE).catch(ignore);
    // Settlements leave in the next turn of the event loop.
    await nextTurn();
    await hasty.link.close();

    // A later message proves that the new link works, so that missing ones are not mistaken for a slow network.
    await queue.send(['later']);
    const receiver = await queue.receiver();
    const messages = await receiver.takeUpTo(RELEASED_MESSAGES + 1, STRAGGLER_MS);
    while (!bodiesOf(messages).includes('later')) messages.push(await receiver.next());
    messages.push(...(await receiver.takeUpTo(RELEASED_MESSAGES + 1 - messages.length, STRAGGLER_MS)));
    await receiver.complete(...messages);
    const uncounted = messages.filter((message) => decodeBody(message) !== 'later' && !message.deliveryCount);
    // The transport waits for the answer to a release, so it works either way.
    const seen = `${uncounted.length} of ${RELEASED_MESSAGES} messages came again at once, with no delivery counted.`;
    return okIf(uncounted.length === RELEASED_MESSAGES, seen, differs);
  },
};

export const SETTLEMENT_PROBES = [lastError, deadLetter, mixed, linkReplacement, releaseBeforeClose];
