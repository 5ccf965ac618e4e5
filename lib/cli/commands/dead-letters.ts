import { type Command, Option } from 'commander';
import { normalizeSubject } from '../../operations/selection.js';
import {
  SOURCE_HELP,
  queueOrTopic,
  repeated,
  searchText,
  sequenceNumber,
  sourceAddress,
  time,
  timeOption,
  wholeNumber,
} from '../arguments.js';
import {
  checkAppArguments,
  checkDestination,
  purgeSelected,
  replaySelected,
  restoreSaved,
  resubmitSelected,
} from '../dead-letters/changing.js';
import { listCauses, listReasons, show } from '../dead-letters/reading.js';
import { SHOWN_HELP } from '../messages.js';
import { connected, rateOption, subcommand } from '../namespace.js';
import type { Terminal } from '../terminal.js';

const TRANSFER = ['--transfer', 'use the transfer dead-letter queue'] as const;

export function define(group: Command, terminal: Terminal): void {
  const selecting = (name: string, description: string): Command =>
    withFilters(subcommand(group, name, description).argument('<entity>', SOURCE_HELP, sourceAddress));
  const changing = (name: string, description: string): Command =>
    selecting(name, description)
      .option('--count <n>', 'at most this many', wholeNumber(1))
      .option('--dry-run', 'count them, and change nothing')
      .option('--yes', 'do not ask first');

  withFilters(subcommand(group, 'causes', 'count the dead letters by cause, in some entities or in all'))
    .argument('[entity...]', SOURCE_HELP, repeated(sourceAddress))
    .option(...TRANSFER)
    .addOption(rateOption())
    .action(connected(terminal, listCauses));

  selecting('list', 'count the dead letters by reason')
    .option(...TRANSFER)
    .action(connected(terminal, listReasons));

  selecting('show', 'print dead letters with their cause and body')
    .option(...TRANSFER)
    .option('--count <n>', SHOWN_HELP, wholeNumber(1))
    .action(connected(terminal, show));

  changing('replay', "run dead letters through your app's handlers, and remove those that succeed")
    .usage('[options] <entity> [-- app-arguments...]')
    .argument('[app-arguments...]', 'given to the app')
    .option('--app <file>', "the app's compiled main.ts", 'dist/main.js')
    .option('--node-option <option>', 'such as --node-option=--env-file=.env; repeatable', repeated(String))
    .addOption(timeOption('--start-timeout <time>', 'how long the app may take to start', '2m'))
    .hook('preAction', checkAppArguments)
    .action(connected(terminal, replaySelected));

  const fanOut = new Option('--fan-out', "send a subscription's to its topic, and so to every subscriber");
  changing('resubmit', 'send dead letters again, then remove them')
    .option(...TRANSFER)
    .option('--to <entity>', 'send them to this queue or topic instead', queueOrTopic)
    .addOption(fanOut.conflicts('to'))
    .option('--keep', "send copies and leave the dead letters, where a topic's rules cannot be checked")
    .option('--new-body <file>', 'correct the one selected dead letter with this body; - is standard input')
    .hook('preAction', checkDestination)
    .action(connected(terminal, resubmitSelected));

  changing('purge', 'delete dead letters for good')
    .option(...TRANSFER)
    .action(connected(terminal, purgeSelected));

  subcommand(group, 'restore', 'send the messages that "show --json" or the console has saved')
    .argument('<entity>', 'a queue or a topic', queueOrTopic)
    .argument('<file>', 'the saved messages; - is standard input')
    .option('--dry-run', 'check them, and send nothing')
    .action(connected(terminal, restoreSaved));
}

function withFilters(command: Command): Command {
  return command
    .optionsGroup('Only those (all but the times are repeatable):')
    .option('--cause <id>', 'with this cause, as "causes" prints it', repeated(searchText))
    .option('--reason <reason>', 'with this reason', repeated(String))
    .option('--description <text>', 'whose description has this text', repeated(searchText))
    .option('--pattern <pattern>', 'with this pattern', repeated(normalizeSubject))
    .option('--body <text>', 'whose body has this text', repeated(searchText))
    .option('--session-id <id>', 'of this session', repeated(String))
    .option('--message-id <id>', 'with this id, or copies of it', repeated(searchText))
    .option('--sequence-number <n>', 'with this number', repeated(sequenceNumber))
    .option('--since <time>', 'enqueued from then on: 2030-01-31T09:00Z, or 2h for two hours ago', time)
    .option('--until <time>', 'enqueued before then', time)
    .optionsGroup('Options:');
}
