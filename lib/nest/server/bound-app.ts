import { ConfigurationError } from '../../common/errors.js';
import { ignore } from '../../common/timers.js';
import { observePipeline, type Microservice } from '../internals/pipeline.js';

/** The Nest app whose handlers a server runs. Construct it at the moment when Nest binds them. */
export class BoundApp {
  /** Rejects if the errors of this app's handlers cannot be seen. */
  readonly observed: Promise<void>;
  private readonly boundEnhancers: Record<string, number>;

  constructor(readonly microservice: Microservice) {
    this.observed = observePipeline(microservice);
    // Nest binds handlers where it cannot report an error, so the error waits for `listen`.
    this.observed.catch(ignore);
    this.boundEnhancers = this.countEnhancers();
  }

  /** Nest fixes a handler's global pipes and guards when it binds the handler, and says nothing of those that come later. */
  assertNoEnhancerCameLate(): void {
    const counts = this.countEnhancers();
    const late = Object.keys(counts).find((method) => counts[method] > this.boundEnhancers[method]);
    if (late === undefined) return;
    throw new ConfigurationError(
      `${late}() was called after the handlers were bound, so it would not check messages. Call it before connectMicroservice() or init(). If it is meant for HTTP alone, let it pass where isServiceBusContext() is true, or drop "inheritAppConfig".`,
    );
  }

  private countEnhancers(): Record<string, number> {
    const config = this.microservice.applicationConfig;
    return {
      useGlobalPipes: config.getGlobalPipes().length,
      useGlobalGuards: config.getGlobalGuards().length,
    };
  }
}
