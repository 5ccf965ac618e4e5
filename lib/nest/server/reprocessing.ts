import type { Delivery } from '../../processing/delivery.js';
import type { Endpoint } from '../../processing/endpoint.js';
import { replayOffers, type ReplayOffer } from '../../processing/reprocessing/replay-offer.js';
import type { Reprocessor } from '../../processing/reprocessing/reprocessor.js';
import type { RunReport } from '../../processing/reprocessing/run.js';
import { Invocation } from '../handlers/invocation.js';
import type { EndpointGroup } from './endpoint-group.js';
import { pathsReadBy } from './server-options.js';

/** A handler that asks its own endpoint to reprocess messages lets them run in its slot, and so it must not end before they do. */
export function withCaller(
  { reprocessor }: Endpoint,
  start: (reprocessor: Reprocessor, caller?: Delivery) => Promise<RunReport>,
): Promise<RunReport> {
  const current = Invocation.current();
  const caller = current?.isActive && reprocessor.isHandling(current.call.delivery) ? current : undefined;
  const report = start(reprocessor, caller?.call.delivery);
  caller?.waitFor(report);
  return report;
}

/** Lets the `dead-letters replay` command, which has started this process, run the server's handlers. */
export function offerReplay(host: string, endpoints: EndpointGroup, close: () => Promise<void>): void {
  const { configs } = endpoints;
  const readerOf = (path: string): Endpoint =>
    endpoints.get(configs.find((config) => pathsReadBy(config).includes(path.toLowerCase()))!.name);
  replayOffers.publish({
    host,
    paths: configs.flatMap(pathsReadBy),
    replay: (options) => readerOf(options.path).reprocessor.replayDeadLetters(options),
    close,
  } satisfies ReplayOffer);
}
