/** The entry file of the process that builds the app. Its constructors and factories run, and its hooks do not. */
import 'reflect-metadata';
import { resolve } from 'node:path';
import { pathToFileURL } from 'node:url';
import type { INestApplicationContext, Type } from '@nestjs/common';
import { NestApplicationContext, NestFactory } from '@nestjs/core';
import { describeError } from '../../common/error-text.js';
import { ignore } from '../../common/timers.js';
import { requirementsIn, selectConnection } from '../../nest/topology/topology-of.js';
import type { AppRequirements } from '../../topology/export/topology.js';

/** What this process sends back. The app may send messages of its own, so ours have a type. */
export type FromBuilder =
  { type: 'topology:built'; requirements: AppRequirements } | { type: 'topology:failed'; error: string };

export interface BuildRequest {
  files: string[];
  /** The exports to build from each file. If there are none, the file's root module is looked for. */
  exports: string[];
  connectionName?: string;
}

type Exports = Record<string, unknown>;

async function build({ files, exports, connectionName }: BuildRequest): Promise<AppRequirements> {
  const found: AppRequirements[] = [];
  for (const file of files) {
    const exported = await exportsOf(file);
    for (const name of exports.length > 0 ? exports : [rootExportOf(exported, file)]) {
      if (!(name in exported)) throw new Error(`${file} does not export ${name}. ${listOf(exported)}`);
      found.push(...requirementsIn(await appOf(exported[name], `The export ${name} of ${file}`)));
    }
  }
  return selectConnection(found, connectionName);
}

async function exportsOf(file: string): Promise<Exports> {
  const { 'module.exports': _, ...exported } = await import(pathToFileURL(resolve(file)).href);
  // Node gives all exports of a CommonJS file as the default export.
  const isCommonJs = typeof exported.default === 'object' && !isBuildable(exported.default);
  return isCommonJs ? { ...exported.default } : exported;
}

function rootExportOf(exported: Exports, file: string): string {
  const names = Object.keys(exported);
  const name = ['default', 'AppModule'].find((each) => each in exported) ?? (names.length === 1 && names[0]);
  if (name) return name;
  throw new Error(`Cannot tell which export of ${file} is the root module. ${listOf(exported)}`);
}

function listOf(exported: Exports): string {
  const names = Object.keys(exported);
  return names.length > 0
    ? `Pass --export with one of: ${names.join(', ')}.`
    : 'It exports nothing. Name the compiled file of the root module, such as dist/app.module.js.';
}

const isClass = (value: unknown): boolean =>
  typeof value === 'function' && /^class\b/.test(Function.prototype.toString.call(value));

function isBuildable(value: unknown): boolean {
  return (
    isClass(value) || value instanceof NestApplicationContext || isClass((value as Exports | null)?.module)
  );
}

async function appOf(exported: unknown, what: string): Promise<INestApplicationContext> {
  const subject = await (typeof exported === 'function' && !isClass(exported) ? exported() : exported);
  if (!isBuildable(subject))
    throw new Error(`${what} is not a Nest module or app, nor a function that returns one.`);
  if (subject instanceof NestApplicationContext) return subject;
  // Unlike an application context, a microservice is not initialized when it is created. It needs no HTTP adapter.
  const strategy = { listen: ignore, close: ignore };
  return NestFactory.createMicroservice(subject as Type, { strategy, logger: false, abortOnError: false });
}

// The command ends this process, since the app may keep connections open. If the command dies first, so does this.
process.on('disconnect', () => process.exit(1));
const tell = (message: FromBuilder): void => void process.send!(message);
build(JSON.parse(process.argv.splice(2)[0])).then(
  (requirements) => tell({ type: 'topology:built', requirements }),
  (error) => tell({ type: 'topology:failed', error: describeError(error).message }),
);
