/** The arguments and options that make up one message, which `send` and `request` share. */
import { type Command, InvalidArgumentError } from 'commander';
import type { OutgoingMessage, PropertyValue } from '../message/message.js';
import { checkBody } from '../operations/body.js';
import { parseProperty } from '../operations/notation.js';
import { queueOrTopic, repeated, sentPattern } from './arguments.js';
import { readInput } from './input.js';
import { withNamespace } from './namespace.js';
import type { Terminal } from './terminal.js';

export interface MessageOptions {
  file?: string;
  pattern?: string;
  sessionId?: string;
  messageId?: string;
  correlationId?: string;
  contentType: string;
  property?: [string, PropertyValue][];
}

export function withMessage(command: Command): Command {
  return withNamespace(command)
    .argument('<entity>', 'a queue or a topic', queueOrTopic)
    .argument('[body]', 'JSON, unless --content-type says otherwise')
    .option('--file <path>', 'read the body from this file; - is standard input')
    .option('--pattern <pattern>', 'the pattern of the handler, sent as the subject', sentPattern)
    .option('--session-id <id>', 'the session that it belongs to')
    .option('--message-id <id>', 'a UUID by default')
    .option('--correlation-id <id>', 'for tracing and correlation filters')
    .option('--content-type <type>', 'of the body', 'application/json')
    .option('--property <name=value>', 'or name:=1 for a number or boolean; repeatable', repeated(property))
    .hook('preAction', (command) => {
      if ((command.args[1] === undefined) === (command.opts().file === undefined)) {
        command.error('error: give the body either as an argument or with --file');
      }
    });
}

export async function readMessage(
  terminal: Terminal,
  argument: string | undefined,
  { file, property, pattern, sessionId, messageId, correlationId, contentType }: MessageOptions,
): Promise<OutgoingMessage> {
  const bytes = file === undefined ? Buffer.from(argument ?? '') : await readInput(terminal, file);
  try {
    const body = checkBody(bytes, contentType);
    const applicationProperties = property && Object.fromEntries(property);
    return { pattern, sessionId, messageId, correlationId, contentType, body, applicationProperties };
  } catch (cause) {
    throw new Error(`${(cause as Error).message} To send it as it is, pass --content-type.`, { cause });
  }
}

function property(text: string): ReturnType<typeof parseProperty> {
  try {
    return parseProperty(text);
  } catch (error) {
    throw new InvalidArgumentError((error as Error).message);
  }
}
