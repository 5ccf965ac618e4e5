import type Long from 'long';
import type { SourceAddress } from '../../connection/entity.js';
import { SdkSource } from '../../connection/sdk-source.js';
import type { Context } from '../namespace.js';
import { browse } from './browse.js';
import { type MessageView, printInFull, printTable, viewOf } from './message-view.js';

export interface PeekOptions {
  count: number;
  from?: Long;
  sessionId?: string;
  full?: boolean;
}

export async function peek(context: Context, address: SourceAddress, options: PeekOptions): Promise<void> {
  const source = new SdkSource(context.connection, address);
  const views: MessageView[] = [];
  // To peek inside a session one must lock it, which would take it from its consumer.
  for await (const message of browse(context, source, options.from)) {
    if (options.sessionId !== undefined && message.sessionId !== options.sessionId) continue;
    if (views.push(viewOf(message)) === options.count) break;
  }
  context.report(views, () => {
    if (views.length === 0) context.terminal.note('No messages.');
    else (options.full ? printInFull : printTable)(context.terminal, views);
  });
}
