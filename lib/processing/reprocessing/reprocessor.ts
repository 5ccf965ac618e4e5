import type Long from 'long';
import { ConfigurationError } from '../../common/errors.js';
import { pathOf } from '../../connection/entity.js';
import type { Delivery } from '../delivery.js';
import type { EndpointParts } from '../endpoint.js';
import { resumeSession, type ResumeAction, type ResumeReport } from '../parking/resume.js';
import { processDeferred } from './deferred.js';
import { Replay, type ReplayOptions } from './replay.js';
import type { ReprocessRun, RunReport } from './run.js';

/** Runs an endpoint's handlers on request: on deferred messages, on dead letters, and on a parked session. */
export class Reprocessor {
  /** The runs that are under way. The endpoint waits for them when it stops. */
  readonly runs = new Set<Promise<unknown>>();

  constructor(
    private readonly parts: Pick<EndpointParts, 'settings' | 'observer' | 'openSource'>,
    private readonly endpoint: Pick<ReprocessRun, 'services' | 'entity' | 'stopped'>,
  ) {}

  isHandling(delivery: Delivery): boolean {
    return this.endpoint.services.pool.running.has(delivery);
  }

  processDeferred(sequenceNumbers: Long[], caller?: Delivery): Promise<RunReport> {
    return this.run(caller, (run) => processDeferred(run, sequenceNumbers));
  }

  replayDeadLetters(options: ReplayOptions, caller?: Delivery): Promise<RunReport> {
    const { address, retry } = this.parts.settings;
    return this.run(caller, async (run) => {
      if (address.subQueue)
        throw new ConfigurationError('An endpoint on a sub-queue has no dead letters to replay.');
      const replay = new Replay(run, this.parts.observer, options);
      for (const entity of retry.queue === undefined ? [address] : [address, { entity: retry.queue }]) {
        if (options.path !== undefined && options.path.toLowerCase() !== pathOf(entity).toLowerCase())
          continue;
        await replay.replay(this.parts.openSource({ ...entity, subQueue: 'deadLetter' }, 'peekLock'));
      }
    });
  }

  resumeSession(
    sessionId: string,
    action: ResumeAction,
    at?: Long,
    caller?: Delivery,
  ): Promise<ResumeReport> {
    return this.run(caller, (run) => resumeSession(run, sessionId, action, at));
  }

  private async run(
    caller: Delivery | undefined,
    work: (run: ReprocessRun) => Promise<void>,
  ): Promise<RunReport> {
    if (this.parts.settings.receiveMode === 'receiveAndDelete') {
      throw new ConfigurationError('Deferred messages and dead letters need an endpoint in peekLock mode.');
    }
    const report = { succeeded: 0, failed: 0, skipped: 0 };
    const running = work({ ...this.endpoint, report, caller });
    this.runs.add(running);
    await running.finally(() => this.runs.delete(running));
    return report;
  }
}
