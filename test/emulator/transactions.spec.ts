import { EventEmitter, once } from 'node:events';
import { connect } from 'node:net';
import rhea from 'rhea';
import { CODES, codeOf } from '../../lib/emulator/amqp/protocol.js';
import { amqp, encode, type Field, Reader, type Typed } from '../../lib/emulator/amqp/types.js';
import { itemsOf, textOf } from '../../lib/emulator/amqp/values.js';
import { Wire } from '../../lib/emulator/amqp/wire.js';
import { ServiceBusEmulator } from '../../lib/emulator/index.js';

interface Link {
  channel: number;
  handle: number;
}

const ACCEPTED = amqp.composite(CODES.accepted, []);
const within = (id: Typed, outcome?: Typed) => amqp.composite(CODES['transactional-state'], [id, outcome]);

/** The JS SDK has no transactions, so this speaks frames. Each call waits for its answer, and throws a refusal. */
class Peer {
  readonly socket = connect(bus.port, '127.0.0.1');
  private readonly events = new EventEmitter();
  private readonly frames: { code: unknown; fields: Typed[] }[] = [];
  private readonly sessions = new Set<number>();
  private count = 0;
  private readonly wire = new Wire(this.socket, {
    protocolHeader() {},
    failed() {},
    frame: (_, body) => {
      const performative = new Reader(body).read();
      this.frames.push({ code: codeOf(performative), fields: itemsOf(performative) });
      this.events.emit('frame');
    },
  });

  constructor() {
    const [, name, key] = /KeyName=(.*?);SharedAccessKey=(.*?);/.exec(bus.connectionString)!;
    const init = [amqp.symbol('PLAIN'), amqp.binary(Buffer.from(`\0${name}\0${key}`))];
    this.socket.on('error', () => {});
    this.wire.writeHeader(Buffer.from('AMQP\x03\x01\x00\x00', 'latin1'));
    this.wire.writeFrame(0, amqp.composite(CODES['sasl-init'], init), undefined, 1);
    this.wire.writeHeader(Buffer.from('AMQP\x00\x01\x00\x00', 'latin1'));
    this.write(0, CODES.open, [amqp.string('peer')]);
  }

  coordinator(channel = 0) {
    return this.attach(channel, false, amqp.composite(CODES.coordinator, []));
  }

  sender(address: string, channel = 0) {
    return this.attach(channel, false, amqp.composite(CODES.target, [amqp.string(address)]));
  }

  /** Resolves with the way to settle the first message. */
  async receive(address: string, channel = 0) {
    const link = await this.attach(channel, true, amqp.composite(CODES.source, [amqp.string(address)]));
    this.write(channel, CODES.flow, [0, 1000, 0, 1000, link.handle, 0, 1].map(amqp.uint));
    const [, id] = await this.next(CODES.transfer);
    return (state: Typed) => {
      this.write(channel, CODES.disposition, [amqp.boolean(true), id, undefined, amqp.boolean(false), state]);
      return this.answer();
    };
  }

  async declare(coordinator: Link) {
    return itemsOf(await this.command(coordinator, CODES.declare, []))[0];
  }

  discharge(coordinator: Link, id: Typed, fail = false) {
    return this.command(coordinator, CODES.discharge, [id, amqp.boolean(fail)]);
  }

  send(link: Link, id: Typed | undefined, fields = {}) {
    return this.transfer(link, rhea.message.encode({ body: 'x', ...fields }), id && within(id));
  }

  async detach({ channel, handle }: Link) {
    this.write(channel, CODES.detach, [amqp.uint(handle), amqp.boolean(true)]);
    await this.next(CODES.detach);
  }

  private async attach(channel: number, receives: boolean, terminus: Typed): Promise<Link> {
    if (!this.sessions.has(channel))
      this.write(channel, CODES.begin, [undefined, ...[0, 1000, 1000].map(amqp.uint)]);
    this.sessions.add(channel);
    const handle = this.count++;
    const head = [
      amqp.string(`link ${handle}`),
      amqp.uint(handle),
      amqp.boolean(receives),
      amqp.ubyte(0),
      amqp.ubyte(1),
    ];
    this.write(channel, CODES.attach, [...head, ...(receives ? [terminus] : [undefined, terminus])]);
    const [, , , , , source] = await this.next(CODES.attach);
    if (source.value === null) refuse((await this.next(CODES.detach))[2]);
    return { channel, handle };
  }

  private command(coordinator: Link, code: number, fields: Field[]) {
    return this.transfer(
      coordinator,
      Buffer.concat([Buffer.from('005377', 'hex'), encode(amqp.composite(code, fields))]),
    );
  }

  private transfer({ channel, handle }: Link, payload: Buffer, state?: Typed) {
    const head = [amqp.uint(handle), amqp.uint(this.count++), amqp.binary(Buffer.from('tag')), amqp.uint(0)];
    this.write(channel, CODES.transfer, [...head, undefined, undefined, undefined, state], payload);
    return this.answer();
  }

  private async answer() {
    const [, , , , state] = await this.next(CODES.disposition);
    if (codeOf(state) === CODES.rejected) refuse(itemsOf(state)[0]);
    return state;
  }

  private async next(code: number) {
    while (!this.frames.some((frame) => frame.code === code)) await once(this.events, 'frame');
    return this.frames.splice(0, this.frames.findIndex((frame) => frame.code === code) + 1).at(-1)!.fields;
  }

  private write(channel: number, code: number, fields: Field[], payload?: Buffer) {
    this.wire.writeFrame(channel, amqp.composite(code, fields), payload);
  }
}

function refuse(error: Typed): never {
  throw new Error(itemsOf(error).slice(0, 2).map(textOf).join(': '));
}

let bus: ServiceBusEmulator;
let peer: Peer;
const active = (...paths: string[]) => paths.map((path) => bus.counts(path).active);

beforeEach(async () => {
  bus = await ServiceBusEmulator.start({
    queues: { a: {}, b: {}, ordered: { requiresSession: true }, split: { enablePartitioning: true } },
    topics: { topic: { subscriptions: { one: {}, two: {} } } },
  });
  peer = new Peer();
});

afterEach(() => bus.stop());

/** A session that is not cross-entity, with one message of `a` locked, and one sent to it in an open transaction. */
async function begin() {
  const sender = await peer.sender('a');
  await peer.send(sender, undefined, { subject: 'old' });
  const settle = await peer.receive('a');
  const coordinator = await peer.coordinator();
  const id = await peer.declare(coordinator);
  await peer.send(sender, id, { subject: 'new' });
  return { sender, settle, coordinator, id };
}

const subjects = (path: string) => bus.messages(path).map(({ subject }) => subject);

describe('A transaction', () => {
  it.each([
    ['complete', ACCEPTED, { active: 1 }],
    ['abandon', amqp.composite(CODES.modified, []), { active: 2 }],
    ['defer', amqp.composite(CODES.modified, [undefined, amqp.boolean(true)]), { active: 1, deferred: 1 }],
    ['dead-letter', amqp.composite(CODES.rejected, []), { active: 1, deadLetter: 1 }],
  ])('can %s, which is answered with its id and shows only at the commit', async (_, outcome, counts) => {
    const { settle, coordinator, id } = await begin();
    const [answeredId, answer] = itemsOf(await settle(within(id, outcome)));
    expect([answeredId.value, codeOf(answer)]).toEqual([id.value, codeOf(outcome)]);
    expect(bus.counts('a')).toMatchObject({ active: 0, locked: 1 });
    await peer.discharge(coordinator, id);
    expect(bus.counts('a')).toMatchObject({ locked: 0, ...counts });
  });

  it('leaves its message locked when rolled back, and is then unknown', async () => {
    const { sender, settle, coordinator, id } = await begin();
    await settle(within(id, ACCEPTED));
    await peer.discharge(coordinator, id, true);
    await expect(peer.discharge(coordinator, id)).rejects.toThrow('amqp:transaction:unknown-id');
    await expect(peer.send(sender, id)).rejects.toThrow('amqp:transaction:unknown-id');
    expect(bus.counts('a')).toMatchObject({ active: 0, locked: 1 });
  });

  it('ends with its coordinator link', async () => {
    const { coordinator, id } = await begin();
    await peer.detach(coordinator);
    await expect(peer.discharge(await peer.coordinator(), id)).rejects.toThrow('unknown-id');
    expect(subjects('a')).toEqual(['old']);
  });

  it('ends with its connection, and no other can commit it', async () => {
    const { settle, id } = await begin();
    await settle(within(id, ACCEPTED));
    peer.socket.destroy();
    const other = new Peer();
    await expect(other.discharge(await other.coordinator(), id)).rejects.toThrow('unknown-id');
    expect(subjects('a')).toEqual(['old']);
  });

  it('times out two minutes after its first operation', async () => {
    const [sender, coordinator] = [await peer.sender('a'), await peer.coordinator()];
    const id = await peer.declare(coordinator);
    bus.advanceClock(600_000);
    await peer.send(sender, id);
    bus.advanceClock(100_000);
    await peer.send(sender, id);
    bus.advanceClock(20_000);
    await expect(peer.discharge(coordinator, id)).rejects.toThrow('amqp:transaction:timeout');
    expect(active('a')).toEqual([0]);
  });

  it('does not commit once a lock has expired', async () => {
    const { settle, coordinator, id } = await begin();
    await settle(within(id, ACCEPTED));
    bus.advanceClock(60_000);
    await expect(peer.discharge(coordinator, id)).rejects.toThrow(/amqp:transaction:rollback.*lock/);
    expect(subjects('a')).toEqual(['old']);
  });

  it('takes 100 messages, and cannot commit once it was refused another', async () => {
    const { sender, coordinator, id } = await begin();
    for (let count = 1; count < 100; count++) await peer.send(sender, id);
    await expect(peer.send(sender, id)).rejects.toThrow('more than 100 messages');
    await expect(peer.discharge(coordinator, id)).rejects.toThrow('amqp:transaction:rollback');
    expect(subjects('a')).toEqual(['old']);
  });

  it('covers one top-level entity, unless its session began with the coordinator', async () => {
    const { id } = await begin();
    await expect(peer.send(await peer.sender('b'), id)).rejects.toThrow('multiple top-level entities');
  });

  it('is not offered by the Basic tier', async () => {
    await bus.stop();
    bus = await ServiceBusEmulator.start({ tier: 'Basic' });
    await expect(new Peer().coordinator()).rejects.toThrow('Basic tier');
  });
});

describe('A session that began with the coordinator', () => {
  it('sends through its first entity, which keeps what the target refuses', async () => {
    const coordinator = await peer.coordinator();
    const senders = [await peer.sender('a'), await peer.sender('b'), await peer.sender('ordered')];
    const id = await peer.declare(coordinator);
    for (const sender of senders) await peer.send(sender, id);
    expect(active('a', 'b', 'ordered')).toEqual([0, 0, 0]);
    await peer.discharge(coordinator, id);
    expect([...active('a', 'b', 'ordered'), bus.counts('a').transferDeadLetter]).toEqual([1, 1, 0, 1]);
  });

  it('receives from all subscriptions of one topic and from nothing else, and covers no other session', async () => {
    await peer.send(await peer.sender('topic', 1), undefined);
    const coordinator = await peer.coordinator();
    const settle = [
      await peer.receive('topic/Subscriptions/one'),
      await peer.receive('topic/Subscriptions/two'),
    ];
    await expect(peer.receive('a')).rejects.toThrow('multiple top-level entities');
    const id = await peer.declare(coordinator);
    for (const each of settle) await each(within(id, ACCEPTED));
    await peer.send(await peer.sender('a'), id);
    await expect(peer.send(await peer.sender('b', 1), id)).rejects.toThrow('multiple top-level entities');
  });

  it('needs one via partition key if its first entity is partitioned', async () => {
    const coordinator = await peer.coordinator();
    const [first, second] = [await peer.sender('split'), await peer.sender('b')];
    const via = (key: string) => ({ message_annotations: { 'x-opt-via-partition-key': key } });
    const id = await peer.declare(coordinator);
    await peer.send(first, id, { message_annotations: { 'x-opt-partition-key': 'k' } });
    await peer.send(second, id, via('k'));
    await expect(peer.send(second, id, via('other'))).rejects.toThrow('multiple entities or partitions');
    await expect(peer.send(second, id)).rejects.toThrow('needs a partition key');
  });
});
