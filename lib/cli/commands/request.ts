import type { Command } from 'commander';
import { request } from '../../operations/request.js';
import { queueOrTopic, timeOption } from '../arguments.js';
import { readMessage, withMessage, type MessageOptions } from '../message-options.js';
import { connected, type Context } from '../namespace.js';
import type { Terminal } from '../terminal.js';

type Options = MessageOptions & { replyQueue?: string; wait: number };

export function define(command: Command, terminal: Terminal): void {
  withMessage(command)
    .option('--reply-queue <queue>', 'a queue with sessions (default: <entity>.replies)', queueOrTopic)
    .addOption(timeOption('--wait <time>', 'how long to wait for the reply, or for each value', '30s'))
    .action(connected(terminal, call));
}

async function call(
  context: Context,
  entity: string,
  body: string | undefined,
  options: Options,
): Promise<void> {
  const { terminal } = context;
  const { handlerError } = await request(context, entity, await readMessage(terminal, body, options), {
    replyQueue: options.replyQueue,
    timeoutMs: options.wait,
    onValue: (json) => terminal.print(json),
  });
  if (handlerError !== undefined) throw new Error(`The handler failed: ${handlerError}`);
}
