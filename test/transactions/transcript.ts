import type { Typed } from '../../lib/emulator/amqp/types.js';
import { bytesOf, flagOf, itemsOf, numberOf, textOf } from '../../lib/emulator/amqp/values.js';
import { type Frame, kindOf } from './wiretap.js';

/**
 * The frames of the connection that has a coordinator, as lines that two clients can have in common.
 * Sessions and transactions are numbered as they appear. Links to `$cbs` and `$management` are left out.
 */
export function transcriptOf(frames: Frame[]): string[] {
  const { connection } = frames.find(
    ({ kind, fields }) => kind === 'attach' && kindOf(fields[6]) === 'coordinator',
  )!;
  const [sessionOf, transactionOf] = [numbering('session'), numbering('txn')];
  const links = new Map<string, string | undefined>();
  const deliveries = new Map<string, string>();
  const idOf = (id: Typed) => transactionOf(bytesOf(id)!.toString('hex'));
  const stateOf = (state: Typed | undefined): string => {
    const [id, outcome] = itemsOf(state);
    if (kindOf(state) === 'declared') return `declared ${idOf(id)}`;
    if (kindOf(state) !== 'transactional-state') return kindOf(state);
    return kindOf(outcome) === 'none' ? idOf(id) : `${kindOf(outcome)} in ${idOf(id)}`;
  };

  const lineOf = ({ from, channel, kind, fields, command }: Frame): string | undefined => {
    if (kind === 'attach' && from === 'client') {
      const receives = flagOf(fields[2]);
      const terminus = fields[receives ? 5 : 6];
      const name = kindOf(terminus) === 'coordinator' ? 'coordinator' : textOf(itemsOf(terminus)[0])!;
      links.set(`${channel} ${numberOf(fields[1])}`, name.includes('$') ? undefined : name);
      if (name.includes('$')) return undefined;
      return `attach ${receives ? 'receiver' : 'sender'} ${name} on ${sessionOf(channel)}`;
    }
    if (kind === 'transfer') {
      // The emulator answers with the client's own channel and handle.
      const link = links.get(`${channel} ${numberOf(fields[0])}`);
      if (!link) return undefined;
      deliveries.set(`${from} ${channel} ${numberOf(fields[1])}`, link);
      if (from === 'broker') return undefined;
      const settled = flagOf(fields[4]) ? 'settled' : 'unsettled';
      if (command?.kind !== 'discharge')
        return `${command?.kind ?? `send to ${link}`}, ${settled}: ${stateOf(fields[7])}`;
      return `${flagOf(command.fields[1]) ? 'roll back' : 'commit'} ${idOf(command.fields[0])}, ${settled}`;
    }
    if (kind !== 'disposition') return undefined;
    const isFromReceiver = flagOf(fields[0]);
    const sender = (from === 'client') === isFromReceiver ? 'broker' : 'client';
    const link = deliveries.get(`${sender} ${channel} ${numberOf(fields[1])}`);
    // Java repeats a settlement that the broker has made already.
    if (!link || (from === 'client' && flagOf(fields[3]))) return undefined;
    return `${from === 'client' ? 'settle on' : 'answer from'} ${link}: ${stateOf(fields[4])}`;
  };
  return frames.filter((frame) => frame.connection === connection).flatMap((frame) => lineOf(frame) ?? []);
}

function numbering(prefix: string) {
  const seen: unknown[] = [];
  return (key: unknown) => `${prefix} ${seen.indexOf(key) + 1 || seen.push(key)}`;
}
