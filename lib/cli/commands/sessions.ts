import type { Command } from 'commander';
import type { SourceAddress } from '../../connection/entity.js';
import { ruleOutTopic } from '../../operations/management.js';
import { SessionCount, readSessionState } from '../../operations/sessions.js';
import { SOURCE_HELP, sourceAddress, wholeNumber } from '../arguments.js';
import { connected, rateOption, subcommand, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

export function define(group: Command, terminal: Terminal): void {
  subcommand(group, 'list', 'print the sessions that have messages, without locking any')
    .argument('<entity>', SOURCE_HELP, sourceAddress)
    .option('--limit <n>', 'read at most this many messages', wholeNumber(1), 10_000)
    .addOption(rateOption())
    .action(connected(terminal, list));

  subcommand(group, 'parked', 'list the parked sessions, and why each has stopped')
    .argument('<entity>', SOURCE_HELP, sourceAddress)
    .addOption(rateOption())
    .action(connected(terminal, listParked));

  subcommand(group, 'state', "print a session's state as JSON, which locks the session for a moment")
    .argument('<entity>', SOURCE_HELP, sourceAddress)
    .argument('<session-id>')
    .action(connected(terminal, printState));
}

async function read(context: Context, address: SourceAddress, limit: number): Promise<SessionCount> {
  const count = await new SessionCount().read(context, address, limit);
  if (count.sessions.length === 0) await ruleOutTopic(context, address, 'messages');
  return count;
}

async function list(context: Context, address: SourceAddress, { limit }: { limit: number }): Promise<void> {
  const { terminal } = context;
  const { sessions, coverage } = await read(context, address, limit);
  if (coverage.next) terminal.note(`Only the first ${coverage.read} messages were read. See --limit.`);
  context.report(sessions, () => {
    if (sessions.length === 0) return terminal.note('No session has messages.');
    terminal.table(
      ['SESSION', 'MESSAGES', 'WAITING SINCE', 'NEXT PATTERN', 'DELIVERIES'],
      sessions.map((each) => [each.sessionId, each.messages, each.oldest, each.pattern, each.deliveryCount]),
    );
  });
}

async function listParked(context: Context, address: SourceAddress): Promise<void> {
  const { terminal } = context;
  const { parked: sessions } = await read(context, address, Infinity);
  context.report(sessions, () => {
    if (sessions.length === 0) return terminal.note('No parked sessions.');
    terminal.table(
      ['SESSION', 'PARKED', 'SEQUENCE', 'PATTERN', 'WAITING', 'REASON', 'DESCRIPTION'],
      sessions.map((session) => [
        session.sessionId,
        session.parkedAt?.toJSON(),
        session.sequenceNumber,
        session.pattern,
        session.waiting,
        session.reason,
        session.description.split('\n')[0],
      ]),
    );
    terminal.note(
      "To go on, call resumeSession(endpoint, id, 'retry' or 'skip') on the app's ServiceBusServer.",
    );
  });
}

async function printState(context: Context, address: SourceAddress, sessionId: string): Promise<void> {
  context.terminal.print((await readSessionState(context, address, sessionId)) ?? 'null');
}
