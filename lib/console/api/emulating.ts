import { z } from 'zod';
import { defineCall, type Services } from '../call.js';

const YEAR_MS = 365 * 86_400_000;

/** To watch the messages of any other namespace, the console would have to take them from their consumers. */
function emulatorOf({ emulator }: Services): NonNullable<Services['emulator']> {
  if (!emulator)
    throw new Error('This needs the console of the emulator: nestjs-servicebus emulator --console.');
  return emulator;
}

export const emulating = {
  flow: defineCall({
    input: z.object({ since: z.int() }),
    run({ since }, context) {
      const { bus, flow } = emulatorOf(context);
      const received = bus
        .links()
        .flatMap(({ role, path }) => (role === 'receiver' ? [path.toLowerCase()] : []));
      return {
        version: flow.version,
        firstNumber: flow.firstNumber,
        now: bus.now(),
        changed: flow.changedSince(since),
        pathsWithReceiver: [...new Set(received)],
      };
    },
  }),

  advanceClock: defineCall({
    input: z.object({ ms: z.int().min(1).max(YEAR_MS) }),
    writes: true,
    run({ ms }, context) {
      emulatorOf(context).bus.advanceClock(ms);
      context.overview.forget();
      context.log(`Moved the clock forward by ${ms / 1000} s.`);
    },
  }),

  emptyEmulator: defineCall({
    input: z.object({}),
    writes: true,
    run(_, context) {
      const { bus, flow } = emulatorOf(context);
      bus.purge();
      flow.clear();
      context.overview.forget();
      context.log('Removed all messages from the emulator.');
    },
  }),
};
