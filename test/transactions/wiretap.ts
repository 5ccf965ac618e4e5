import { once } from 'node:events';
import { connect, createServer, type AddressInfo, type Socket } from 'node:net';
import { CODES, codeOf } from '../../lib/emulator/amqp/protocol.js';
import { amqp, encode, Reader, type Typed } from '../../lib/emulator/amqp/types.js';
import { itemsOf } from '../../lib/emulator/amqp/values.js';
import type { ServiceBusEmulator } from '../../lib/emulator/index.js';

export interface Frame {
  connection: number;
  from: 'client' | 'broker';
  channel: number;
  kind: string;
  fields: Typed[];
  /** For a transfer to a coordinator. */
  command?: { kind: string; fields: Typed[] };
}

/** What becomes of a frame: it passes with these fields, or its connection is cut before or after it. */
export type Tamper = (frame: Frame) => Typed[] | 'cut' | 'pass and cut' | void;

const NAMES = new Map<unknown, string>(Object.entries(CODES).map(([name, code]) => [code, name]));

export const kindOf = (value: Typed | undefined) => NAMES.get(codeOf(value)) ?? 'none';

/** A proxy in front of the emulator, which records every frame and can tamper with them. */
export class Wiretap {
  readonly frames: Frame[] = [];
  tamper: Tamper = () => undefined;
  connectionString = '';
  private readonly sockets: Socket[] = [];
  private readonly server = createServer();

  static async start(bus: ServiceBusEmulator) {
    const tap = new Wiretap();
    tap.server.on('connection', (client) => {
      const broker = connect(bus.port, '127.0.0.1');
      const connection = tap.sockets.push(client, broker) / 2;
      tap.relay(client, broker, { connection, from: 'client' });
      tap.relay(broker, client, { connection, from: 'broker' });
    });
    await once(tap.server.listen(0, '127.0.0.1'), 'listening');
    const { port } = tap.server.address() as AddressInfo;
    tap.connectionString = bus.connectionString.replace(`:${bus.port}`, `:${port}`);
    return tap;
  }

  async stop() {
    for (const socket of this.sockets) socket.destroy();
    await once(this.server.close(), 'close');
  }

  private relay(input: Socket, output: Socket, origin: Pick<Frame, 'connection' | 'from'>) {
    let unread = Buffer.alloc(0);
    input.setNoDelay().on('error', () => {});
    input.on('close', () => output.end());
    input.on('data', (chunk) => {
      unread = Buffer.concat([unread, chunk]);
      while (unread.length >= 8 && !input.destroyed) {
        const size = unread.toString('latin1', 0, 4) === 'AMQP' ? 8 : unread.readUInt32BE(0);
        if (unread.length < size) return;
        const bytes = unread.subarray(0, size);
        unread = unread.subarray(size);
        const frame = size > 8 ? { ...origin, ...parse(bytes) } : undefined;
        const fate = frame && (this.frames.push(frame), this.tamper(frame));
        if (fate !== 'cut') output.write(Array.isArray(fate) ? rewritten(bytes, frame!.kind, fate) : bytes);
        if (typeof fate === 'string') input.destroy();
      }
    });
  }
}

function parse(bytes: Buffer) {
  const reader = new Reader(bytes.subarray(8));
  const performative = reader.read();
  const payload = bytes.subarray(8 + reader.position);
  // An amqp-value section that holds a declare or a discharge.
  const at = payload.length < 200 ? payload.toString('hex').search(/0053770053(31|32)/) : -1;
  const command = at < 0 ? undefined : new Reader(payload.subarray(at / 2 + 3)).read();
  return {
    channel: bytes.readUInt16BE(6),
    kind: kindOf(performative),
    fields: itemsOf(performative),
    command: command && { kind: kindOf(command), fields: itemsOf(command) },
  };
}

function rewritten(bytes: Buffer, kind: string, fields: Typed[]) {
  const frame = Buffer.concat([bytes.subarray(0, 8), encode(amqp.composite(CODES[kind], fields))]);
  frame.writeUInt32BE(frame.length);
  return frame;
}
