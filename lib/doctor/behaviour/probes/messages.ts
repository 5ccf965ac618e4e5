import { randomBytes } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import rhea from 'rhea';
import { isAboutSize } from '../../../connection/translate-error.js';
import { rawMessageOf } from '../../../message/amqp/raw-message.js';
import { valueSection } from '../../../message/amqp/sections.js';
import { copyOf } from '../../../message/copy.js';
import { bytesOf, decodeBody } from '../../../message/decode.js';
import type { ReceivedMessage, WireMessage } from '../../../message/message.js';
import { differs, fails, ok, type Verdict } from '../../result.js';
import type { Probe } from '../context.js';

/** This leaves room for the header of a message. */
const SIZE_MARGIN = 2_048;
/** The AMQP string "hi", as the whole body of a message. */
const VALUE_BODY = valueSection(Buffer.from([0xa1, 2, ...Buffer.from('hi')]));

const encoding: Probe = {
  id: 'messages.encoding',
  expected: 'A message arrives with its body, its fields and its properties as they were sent.',
  guarantee: 6,
  async run(context) {
    const queue = await context.queue('plain');
    const body = { order: 'é☃', items: [1, null] };
    const fields = {
      messageId: 'id',
      correlationId: 'correlation',
      to: 'to',
      replyTo: 'replies',
      replyToSessionId: 'reply-session',
      contentType: 'application/json',
    };
    const properties = {
      text: 'é☃',
      whole: 7,
      large: 2 ** 40,
      negative: -7,
      fraction: 0.5,
      flag: false,
      date: new Date(86_400_000),
    };
    await queue.send([body], { ...fields, applicationProperties: properties });
    const message = await queue.consume();

    const changed = [
      ...(JSON.stringify(decodeBody(message)) === JSON.stringify(body) ? [] : ['body']),
      ...changedKeys(fields, message),
      ...changedKeys(properties, message.applicationProperties),
    ];
    return verdictOn(changed, 'Nothing had changed.');
  },
};

function verdictOn(changed: string[], seenIfNone: string): Verdict {
  return changed.length === 0 ? ok(seenIfNone) : fails(`These had changed: ${changed.join(', ')}.`);
}

function changedKeys(sent: object, received: object = {}): string[] {
  return Object.entries(sent)
    .filter(([key, value]) => !isDeepStrictEqual(value.valueOf(), Reflect.get(received, key)?.valueOf()))
    .map(([key]) => key);
}

const sizeLimit: Probe = {
  id: 'messages.size-limit',
  expected:
    'A message just under the size limit that the broker states arrives whole, and one over it is refused.',
  guarantee: 6,
  async run(context) {
    const queue = await context.queue('plain');
    const limit = (await queue.sendLink()).sizeLimit;
    const body = randomBytes(limit - SIZE_MARGIN);
    await queue.send([body]);
    const message = await queue.consume();
    if (!bytesOf(message)?.equals(body)) return fails(`A body of ${body.length} bytes had changed.`);

    try {
      await queue.send([Buffer.alloc(limit + SIZE_MARGIN)]);
    } catch (error) {
      if (!isAboutSize(error)) throw error;
      return ok(`The limit is ${limit} bytes, and it holds.`);
    }
    return differs(`The broker states a limit of ${limit} bytes, but took a larger message.`);
  },
};

const peekWithoutBodies: Probe = {
  id: 'messages.peek-without-bodies',
  expected: 'A peek can leave out the bodies, so that a large one does not cut its answer short.',
  guarantee: 1,
  async run(context) {
    const queue = await context.queue('plain', ['a body']);
    const [{ sequenceNumber }] = await queue.peekAtLeast(1);
    const [peeked] = await queue.source.peek(sequenceNumber!, 1, { omitBodies: true });
    if (!peeked?.sequenceNumber!.equals(sequenceNumber!)) return fails('The peek did not give the message.');
    return bytesOf(peeked)?.length
      ? fails('The message came with its body.')
      : ok('It came without its body.');
  },
};

const copy: Probe = {
  id: 'messages.copy',
  expected:
    "The copy of another program's message, as a retry queue gets it, keeps the AMQP types of its body and properties.",
  guarantee: 6,
  async run(context) {
    const { types } = rhea;
    const properties = {
      double: types.wrap_double(1),
      float: types.wrap_float(0.5),
      short: types.wrap_short(7),
      unsigned: types.wrap_uint(70_000),
      long: types.wrap_long(2 ** 40),
      uuid: types.wrap_uuid(randomBytes(16)),
    };
    const queue = await context.queue('plain');
    const foreign = { ...queue.message(null), encodedBody: VALUE_BODY, applicationProperties: properties };
    await queue.sendEncoded(foreign as unknown as WireMessage);
    const receiver = await queue.receiver({ forCopies: true });
    const original = await receiver.next();
    await queue.sendEncoded(copyOf(original, queue.name));
    const copied = await receiver.next();
    await receiver.complete(original, copied);

    const changed = changedKeys(
      typesOf(Object.entries(properties)),
      typesOf(rawMessageOf(copied)?.properties),
    );
    if (!isStringValue(copied)) changed.push('body');
    return verdictOn(changed, 'Every type was kept.');
  },
};

function typesOf(properties: [string, unknown][] = []): object {
  const typeOf = (value: unknown): string | undefined => (value as { type?: { name: string } }).type?.name;
  return Object.fromEntries(properties.map(([name, value]) => [name, typeOf(value)]));
}

function isStringValue({ body, _rawAmqpMessage }: ReceivedMessage): boolean {
  return _rawAmqpMessage.bodyType === 'value' && body === 'hi';
}

export const MESSAGE_PROBES = [encoding, sizeLimit, peekWithoutBodies, copy];
