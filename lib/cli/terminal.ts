import { createInterface } from 'node:readline/promises';
import type { Readable, Writable } from 'node:stream';
import { printable, redact } from '../common/error-text.js';

/** All that a command knows of its process. */
export interface ProcessContext {
  readonly stdin: Readable & { isTTY?: boolean };
  readonly stdout: Writable;
  readonly stderr: Writable & { isTTY?: boolean };
  readonly version: string;
  readonly env: Readonly<Record<string, string | undefined>>;
  /** Aborts when the user asks the command to stop. */
  readonly signal: AbortSignal;
}

export type Cell = string | number | undefined;

const MAX_CELL_LENGTH = 80;
const PROGRESS_INTERVAL_MS = { terminal: 200, log: 5000 };
const CLEAR_LINE = '\r\x1b[K';

/**
 * Writes all output, with control characters escaped. Results go to standard output, and the rest to standard error.
 */
export class Terminal {
  private lastProgressAt = performance.now();
  private showsProgress = false;
  private written = Promise.resolve();
  private outputError?: NodeJS.ErrnoException;

  constructor(readonly processContext: ProcessContext) {}

  print(lines: string | string[]): void {
    this.written = new Promise((resolve) =>
      this.processContext.stdout.write(this.prepare(lines), (error) => {
        if (error) this.outputError ??= error;
        resolve();
      }),
    );
  }

  note(lines: string | string[]): void {
    this.processContext.stderr.write(this.prepare(lines));
  }

  /**
   * Throws if a result could not be written, as on a full disk. A reader that left early, like `head`, is no failure.
   */
  async flush(): Promise<void> {
    await this.written;
    const cause = this.outputError;
    if (cause && cause.code !== 'EPIPE')
      throw new Error(`The output is incomplete: ${cause.message}`, { cause });
  }

  /** Control characters are escaped as JSON itself would, so a script still reads the original text. */
  json(value: unknown): void {
    const linesOf = (part: unknown): string[] => JSON.stringify(part, undefined, 2).split('\n');
    if (!Array.isArray(value) || value.length === 0) return this.print(linesOf(value));
    // The items are printed one by one, since together they may not fit in one string.
    this.print('[');
    for (const [index, item] of value.entries()) {
      const lines = linesOf([item]).slice(1, -1);
      if (index < value.length - 1) lines[lines.length - 1] += ',';
      this.print(lines);
    }
    this.print(']');
  }

  /** Columns of numbers are aligned to the right, and a dash stands for an empty cell. */
  table(headings: string[], rows: Cell[][]): void {
    const texts = [headings, ...rows].map((row) =>
      row.map((cell, column) =>
        printable(String(cell ?? '') || '-', column === 0 ? Infinity : MAX_CELL_LENGTH),
      ),
    );
    const columns = headings.map((_, column) => ({
      width: texts.reduce((widest, row) => Math.max(widest, row[column].length), 0),
      pad: rows.some((row) => typeof row[column] === 'number') ? ('padStart' as const) : ('padEnd' as const),
    }));
    const lines = texts.map((row) => columns.map(({ width, pad }, column) => row[column][pad](width)));
    this.print(lines.map((cells) => cells.join('  ').trimEnd()));
  }

  /** Shows progress once the work has taken a while: in place on a terminal, and otherwise as an occasional line. */
  progress(text: string): void {
    const { stderr } = this.processContext;
    const now = performance.now();
    if (now - this.lastProgressAt < PROGRESS_INTERVAL_MS[stderr.isTTY ? 'terminal' : 'log']) return;
    this.lastProgressAt = now;
    if (!stderr.isTTY) return this.note(text);
    stderr.write(CLEAR_LINE + printable(text));
    this.showsProgress = true;
  }

  /** Passes on a line that the user's app has printed. */
  relay(line: string): void {
    this.note(redact(line));
  }

  /** Throws unless the user types yes. */
  async confirm(question: string): Promise<void> {
    const { stdin, stderr, signal } = this.processContext;
    // Standard input has ended if a body was typed there.
    if (!stdin.isTTY || !stdin.readable) {
      throw new Error(`${question} There is no terminal to ask on: add --yes to go ahead.`);
    }
    this.clearProgress();
    const reader = createInterface({ input: stdin, output: stderr, terminal: false, signal });
    stderr.write(`${printable(question)} [y/N] `);
    const { value: answer = '' } = await reader[Symbol.asyncIterator]().next();
    reader.close();
    if (!/^y(es)?$/i.test(answer.trim())) throw new Error('Cancelled. Nothing was changed.');
  }

  clearProgress(): void {
    if (this.showsProgress) this.processContext.stderr.write(CLEAR_LINE);
    this.showsProgress = false;
  }

  private prepare(lines: string | string[]): string {
    this.clearProgress();
    return [lines]
      .flat()
      .map((line) => `${printable(line, Infinity)}\n`)
      .join('');
  }
}
