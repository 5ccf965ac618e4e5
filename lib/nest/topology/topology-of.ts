import { isProxy } from 'node:util/types';
import type { INestApplicationContext } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { ConfigurationError } from '../../common/errors.js';
import { describeTopology } from '../../topology/export/describe.js';
import type { AppRequirements, DescribeOptions, Topology } from '../../topology/export/topology.js';
import { classesOf, instancesOf, strategiesOf } from '../internals/modules.js';
import { DECLARER, type Declarer } from './declarer.js';

/** A provider may be a namespace, a client that has one, or a service that has such a client. */
const SEARCH_DEPTH = 2;

export interface TopologyOptions extends DescribeOptions {
  /** Which namespace to describe, in an app that uses several. */
  connectionName?: string;
}

/** What an app needs in its namespace. The app must be built, and need not be started. No namespace is reached. */
export function topologyOf(app: INestApplicationContext, options: TopologyOptions = {}): Topology {
  const { connectionName, ...rest } = options;
  return describeTopology(selectConnection(requirementsIn(app), connectionName), rest);
}

/** The requirements of each namespace and server in the app. */
export function requirementsIn(app: INestApplicationContext): AppRequirements[] {
  const modules = app.get(ModulesContainer);
  const controllers = [...classesOf(modules, 'controllers')];
  const declarers = new Set<Declarer>();
  for (const holder of [...instancesOf(modules), ...strategiesOf(app)])
    collect(holder, SEARCH_DEPTH, declarers);
  return Array.from(declarers, (declare) => declare(controllers));
}

export function selectConnection(all: AppRequirements[], wanted: string | undefined): AppRequirements {
  const names = [...new Set(all.map(({ connectionName }) => connectionName))].sort();
  if (names.length === 0) {
    throw new ConfigurationError(
      'The app does not use Service Bus: it has no ServiceBusModule.forRoot, and no ServiceBusServer or client.',
    );
  }
  const connectionName = wanted ?? (names.length === 1 ? names[0] : undefined);
  if (connectionName === undefined || !names.includes(connectionName)) {
    const problem =
      wanted === undefined ? 'uses several namespaces' : `has no connection ${JSON.stringify(wanted)}`;
    throw new ConfigurationError(`The app ${problem}. Name one of its connections: ${names.join(', ')}.`);
  }
  const chosen = all.filter((each) => each.connectionName === connectionName);
  return { connectionName, requirements: chosen.flatMap(({ requirements }) => requirements) };
}

/** Finds the declarers in an object and its fields. It reads descriptors and skips proxies, so that none of the app's code runs. */
function collect(holder: unknown, depth: number, found: Set<Declarer>): void {
  if (typeof holder !== 'object' || holder === null || isProxy(holder) || ArrayBuffer.isView(holder)) return;
  const declarer: Declarer | undefined = Object.getOwnPropertyDescriptor(holder, DECLARER)?.value;
  if (declarer) found.add(declarer);
  if (depth === 0) return;
  for (const { value } of Object.values(Object.getOwnPropertyDescriptors(holder)))
    collect(value, depth - 1, found);
}
