import type { Type } from '@nestjs/common';
import { EventPattern } from '@nestjs/microservices';
import { z } from 'zod';
import { ConfigurationError } from '../../common/errors.js';
import { callback, validate } from '../../common/validate.js';
import { isContract, type Contract } from '../../contracts/contract.js';
import type { EventContract } from '../../contracts/define.js';
import { batchShape, type BatchOptions, type BatchSettings } from '../../processing/batches/options.js';
import type { HandlerDecorator } from '../contracts/handle.js';
import {
  hasPattern,
  parametersOf,
  recordPattern,
  setParameterType,
  type HandlerExtras,
  type ParameterKind,
} from '../internals/metadata.js';
import { SERVICE_BUS } from '../module/tokens.js';
import type { BatchItem } from './batch-item.js';

const BATCH = Symbol.for('nestjs-servicebus.batch');

/** Any pattern that is not a contract. Without this, a wrong handler for a contract would compile as a plain one. */
// oxlint-disable-next-line typescript/no-explicit-any -- With `unknown`, an interface would not be a pattern.
type PlainPattern = string | number | (Record<string, any> & { '~contract'?: never });

export interface BatchPatternOptions extends BatchOptions, HandlerExtras {
  /** The class that pipes take each payload for. A `ValidationPipe` checks nothing without it. */
  itemType?: Type;
}

/** What `@BatchPattern` has found out about a handler. */
export interface BatchDeclaration extends BatchSettings {
  parameters: ParameterKind[];
  contract?: Contract;
}

const optionsSchema = z.strictObject({
  ...batchShape,
  itemType: callback<Type>().optional(),
  endpoint: z.string().optional(),
  connectionName: z.string().optional(),
});

/** Like `@Handle`, but the handler's payload is a `BatchItem[]` that stands for many messages. */
export function BatchPattern<Input, Output>(
  contract: EventContract<Input, Output>,
  options?: BatchPatternOptions,
): HandlerDecorator<BatchItem<Output>[], unknown>;
/** Like `@EventPattern`, but the handler's payload is a `BatchItem[]` that stands for many messages. */
export function BatchPattern(pattern: PlainPattern, options?: BatchPatternOptions): MethodDecorator;
export function BatchPattern(pattern: unknown, options: BatchPatternOptions = {}): MethodDecorator {
  const { maxSize, maxWaitMs, itemType, ...extras } = validate(optionsSchema, options, '@BatchPattern()');
  const contract = isContract(pattern) ? pattern : undefined;
  return (target, name, descriptor) => {
    const parameters = parametersOf(target, name);
    const batch: BatchDeclaration = { maxSize, maxWaitMs, parameters, contract };
    const problem = problemOf(pattern, batch, descriptor.value);
    if (problem)
      throw new ConfigurationError(
        `${target.constructor.name}.${String(name)} has @BatchPattern, ${problem}`,
      );
    // Pipes get one payload at a time, so they must not be told that it is an array.
    setParameterType(target, name, parameters.indexOf('payload'), itemType ?? Object);
    const decorate = EventPattern(contract?.pattern ?? pattern, SERVICE_BUS, { ...extras, [BATCH]: batch });
    (decorate as MethodDecorator)(target, name, descriptor);
    recordPattern(descriptor.value as object, '@BatchPattern');
  };
}

function problemOf(
  pattern: unknown,
  { parameters, contract }: BatchDeclaration,
  method: unknown,
): string | undefined {
  if (hasPattern(method)) return 'which would replace its other pattern. Write one method for each.';
  if (pattern === undefined)
    return 'but its pattern is undefined. If it is a contract, look for a circular import.';
  if (contract?.['~contract'] === 'request')
    return 'but its contract is a request, and a batch gives no replies.';
  if (!parameters.includes('other') && parameters.filter((kind) => kind === 'payload').length === 1)
    return undefined;
  return 'so it takes one @Payload() and may take a @Ctx(). Any other parameter would describe a single message: read that from item.context.';
}

export function batchDeclarationIn(extras: object): BatchDeclaration | undefined {
  return (extras as { [BATCH]?: BatchDeclaration })[BATCH];
}
