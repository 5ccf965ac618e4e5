import { keyOf } from '../../message/key.js';
import type { ReceivedMessage } from '../../message/message.js';
import { causeOf, type Cause } from './cause.js';

interface Tally {
  count: number;
  /** When the oldest and the newest were enqueued. */
  oldest: string;
  newest: string;
}

export interface CauseGroup extends Cause, Tally {
  firstSequenceNumber: string;
}

export interface ReasonGroup extends Tally {
  reason: string;
  patterns: string[];
}

/** Groups dead letters as they are read. The most common group comes first. */
export class DeadLetterGroups {
  private readonly causes = new Map<string, CauseGroup>();

  readonly add = (message: ReceivedMessage): void => {
    const cause = causeOf(message);
    const time = message.enqueuedTimeUtc!.toISOString();
    const tally = { count: 1, oldest: time, newest: time };
    addTo(this.causes, cause.id, { ...cause, ...tally, firstSequenceNumber: keyOf(message) });
  };

  get byCause(): CauseGroup[] {
    return [...this.causes.values()].sort(mostFirst);
  }

  get byReason(): ReasonGroup[] {
    const groups = new Map<string, ReasonGroup>();
    for (const { reason, count, oldest, newest, pattern } of this.causes.values()) {
      addTo(groups, reason, { reason, count, oldest, newest, patterns: [] }).patterns.push(pattern);
    }
    return Array.from(groups.values(), (group) => ({
      ...group,
      patterns: [...new Set(group.patterns)].filter(Boolean).sort(),
    })).sort(mostFirst);
  }
}

export function mostFirst(a: Tally, b: Tally): number {
  return b.count - a.count;
}

/** Returns the group that has this key from now on. */
function addTo<Group extends Tally>(groups: Map<string, Group>, key: string, more: Group): Group {
  const group = groups.get(key) ?? { ...more, count: 0 };
  groups.set(key, group);
  group.count += more.count;
  if (more.oldest < group.oldest) group.oldest = more.oldest;
  if (more.newest > group.newest) group.newest = more.newest;
  return group;
}
