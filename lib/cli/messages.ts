import { previewOf, type MessageView } from '../operations/message-view.js';
import type { Terminal } from './terminal.js';

export const SHOWN_BY_DEFAULT = 10;
export const SHOWN_HELP = `at most this many (default: ${SHOWN_BY_DEFAULT})`;

/** Points out the default limit, so that the first few messages are not mistaken for all of them. */
export function noteDefaultLimit(terminal: Terminal, views: MessageView[], count: number | undefined): void {
  if (count !== undefined || views.length < SHOWN_BY_DEFAULT) return;
  terminal.note(`Only the first ${views.length} are shown. Pass --count for more.`);
}

export function noteMayBeTopic(
  terminal: Terminal,
  entity: string,
  sought: 'messages' | 'dead letters',
): void {
  terminal.note(`If "${entity}" is a topic, its ${sought} are in its subscriptions.`);
}

export function printTable(terminal: Terminal, views: MessageView[]): void {
  terminal.table(
    ['SEQUENCE', 'ENQUEUED', 'STATE', 'SESSION', 'PATTERN', 'BODY'],
    views.map((view) => [
      view.sequenceNumber,
      view.enqueuedTime,
      view.scheduledTime ? `due ${view.scheduledTime}` : view.state,
      view.sessionId,
      view.pattern,
      previewOf(view),
    ]),
  );
}

/** Every line of a value is indented, so that none can pass for a field or a message of its own. */
export function printInFull(terminal: Terminal, views: MessageView[]): void {
  for (const [index, view] of views.entries()) {
    if (index > 0) terminal.print('');
    const width = Math.max(...Object.keys(view).map((name) => name.length)) + 2;
    for (const [name, value] of Object.entries(view)) {
      if (value === undefined) continue;
      const lines = (typeof value === 'object' ? JSON.stringify(value) : String(value)).split(/\r?\n/);
      terminal.print(lines.map((line, number) => (number === 0 ? name : '').padEnd(width) + line));
    }
  }
}
