import { check } from './checker/check.js';
import { checkHealthy } from './checker/messages.js';
import type { Scenario } from './scenario.js';
import { gentle } from './transport-scenarios.js';

/** The broker behaves, and the app's own world does not. */
export const trouble: Scenario = {
  ...gentle,
  name: 'trouble',
  defaults: { messages: 3_000, faults: 3 },
  faultKinds: ['outage', 'outage', 'deployment'],
  // The retry delays are scaled down, but a restart is not, so the default hold would be too short.
  briefing: { breaker: { maxHoldMs: 120_000 }, hasFatalJobs: true },
  // A healthy message can lose two deliveries to the outage, and two to each of the two messages that kill a process.
  maxDeliveryCount: 7,
  check: (evidence) => [
    ...check(evidence, { lostLocks: true, sessionPrefetch: false }).filter(
      ({ rule }) => rule !== 'dead-letter',
    ),
    ...checkHealthy(evidence),
  ],
};

export const noBreaker: Scenario = {
  ...trouble,
  name: 'no-breaker',
  defaults: { messages: 1_000, faults: 1 },
  faultKinds: ['outage'],
  briefing: { breaker: false },
  mustBreak: 'healthy',
};
