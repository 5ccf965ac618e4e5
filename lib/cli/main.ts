#!/usr/bin/env node
import { run } from './program.js';

// The first signal lets a command finish the messages in hand; a second of its kind ends the process.
const interruption = new AbortController();
for (const signal of ['SIGINT', 'SIGTERM']) process.once(signal, () => interruption.abort());

// Such as `| head`. Nobody reads any more, but messages in hand must still be settled.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => interruption.abort());

void run(process.argv.slice(2), {
  get stdin() {
    return process.stdin;
  },
  stdout: process.stdout,
  stderr: process.stderr,
  env: process.env,
  signal: interruption.signal,
}).then((exitCode) => (process.exitCode = exitCode));
