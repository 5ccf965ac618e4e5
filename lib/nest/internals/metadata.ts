/** Reads and writes the metadata that Nest's pattern decorators put on a method. */
import { isDeepStrictEqual } from 'node:util';
import type { Type } from '@nestjs/common';
import { MetadataScanner } from '@nestjs/core';
import {
  PARAM_ARGS_METADATA,
  PATTERN_EXTRAS_METADATA,
  PATTERN_HANDLER_METADATA,
  PATTERN_METADATA,
  TRANSPORT_METADATA,
} from '@nestjs/microservices/constants.js';
import { RpcParamtype } from '@nestjs/microservices/enums/rpc-paramtype.enum.js';
import { PatternHandler } from '@nestjs/microservices/enums/pattern-handler.enum.js';
import type { Pattern } from '../../message/message.js';
import { SERVICE_BUS } from '../module/tokens.js';

/** A controller method that handles messages. */
export interface HandlerMethod {
  /** `Controller.method`, for logs and errors. */
  readonly label: string;
}

/** The key under which a handler's extras name its method. */
export const METHOD = Symbol('method');

const OWN_PATTERN = Symbol.for('nestjs-servicebus.own-pattern');

/** What may follow the pattern in `@MessagePattern` and `@EventPattern`. */
export interface HandlerExtras {
  endpoint?: string;
  connectionName?: string;
}

interface DeclaredHandler {
  name: string;
  extras: HandlerExtras;
}

/** The methods of a class whose patterns reach this transport. */
export function handlersOf(type: Type): DeclaredHandler[] {
  return new MetadataScanner().getAllMethodNames(type.prototype).flatMap((name) => {
    const method = type.prototype[name];
    const isOurs = hasPattern(method) && declarationOf(method).transport === SERVICE_BUS;
    return isOurs ? [{ name, extras: Reflect.getMetadata(PATTERN_EXTRAS_METADATA, method) ?? {} }] : [];
  });
}

/** What Nest will pass to `addHandler` when it binds this controller. */
export function patternsOf(
  controller: Type,
): { pattern: Pattern; isEventHandler: boolean; extras: Record<string, unknown> }[] {
  return handlersOf(controller).flatMap(({ name, extras }) => {
    const { patterns, isEventHandler } = declarationOf(controller.prototype[name]);
    return patterns.map((pattern) => ({ pattern, isEventHandler, extras: { ...extras } }));
  });
}

/** The `Controller.method` of each handler that has this very pattern. */
export function methodsWithPattern(controllers: Type[], pattern: unknown): string[] {
  return controllers.flatMap((controller) =>
    handlersOf(controller)
      .filter(({ name }) => declarationOf(controller.prototype[name]).patterns.includes(pattern as Pattern))
      .map(({ name }) => `${controller.name}.${name}`),
  );
}

/** Whether a pattern decorator has run on the method. Nest lets a second one replace the first in silence. */
export function hasPattern(method: unknown): boolean {
  return Reflect.hasMetadata(PATTERN_METADATA, method as object);
}

/** Records the pattern that one of our decorators has just given the method, for `replacedPatternsIn`. */
export function recordPattern(method: object, decorator: string): void {
  Reflect.defineMetadata(OWN_PATTERN, { decorator, declared: declarationOf(method) }, method);
}

/** The methods on which a later decorator has replaced the pattern of one of ours. */
export function replacedPatternsIn(controller: Type): { label: string; decorator: string }[] {
  return new MetadataScanner().getAllMethodNames(controller.prototype).flatMap((name) => {
    const method = controller.prototype[name];
    const own = Reflect.getMetadata(OWN_PATTERN, method);
    if (!own || isDeepStrictEqual(own.declared, declarationOf(method))) return [];
    return [{ label: `${controller.name}.${name}`, decorator: own.decorator }];
  });
}

function declarationOf(method: object): { patterns: Pattern[]; isEventHandler: boolean; transport: unknown } {
  return {
    patterns: Reflect.getMetadata(PATTERN_METADATA, method),
    isEventHandler: Reflect.getMetadata(PATTERN_HANDLER_METADATA, method) === PatternHandler.EVENT,
    transport: Reflect.getMetadata(TRANSPORT_METADATA, method) ?? SERVICE_BUS,
  };
}

/** Adds to a handler's extras, whether its pattern decorator has run yet or not. */
export function addExtras(method: object, extras: object): void {
  Reflect.defineMetadata(
    PATTERN_EXTRAS_METADATA,
    { ...Reflect.getMetadata(PATTERN_EXTRAS_METADATA, method), ...extras },
    method,
  );
}

export type ParameterKind = 'payload' | 'context' | 'other';

/** What each parameter of a handler asks for. Without any decorator, Nest passes the payload. */
export function parametersOf(prototype: object, name: string | symbol): ParameterKind[] {
  const declared = Reflect.getMetadata(PARAM_ARGS_METADATA, prototype.constructor, name);
  if (!declared) return ['payload'];
  const kinds: ParameterKind[] = [];
  for (const [key, { index }] of Object.entries<{ index: number }>(declared)) {
    if (key === `${RpcParamtype.PAYLOAD}:${index}`) kinds[index] = 'payload';
    else kinds[index] = key === `${RpcParamtype.CONTEXT}:${index}` ? 'context' : 'other';
  }
  return kinds;
}

/** Changes the type that pipes are told for a parameter. */
export function setParameterType(prototype: object, name: string | symbol, index: number, type: Type): void {
  const types: unknown[] = [...(Reflect.getMetadata('design:paramtypes', prototype, name) ?? [])];
  types[index] = type;
  Reflect.defineMetadata('design:paramtypes', types, prototype, name);
}

export type Method = (...args: unknown[]) => unknown;

/** Replaces a handler on its class with a wrapper that has the same metadata. A second call changes nothing. */
export function wrapHandler(
  controller: Type,
  { name, extras }: DeclaredHandler,
  wrap: (method: HandlerMethod, original: Method) => Method,
): void {
  if (METHOD in extras) return;
  const original = controller.prototype[name];
  const method: HandlerMethod = { label: `${controller.name}.${name}` };
  const wrapper = wrap(method, original);
  Object.defineProperties(wrapper, { name: { value: original.name }, length: { value: original.length } });
  for (const key of Reflect.getMetadataKeys(original)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, original), wrapper);
  }
  addExtras(wrapper, { [METHOD]: method });
  Object.defineProperty(controller.prototype, name, { value: wrapper, writable: true, configurable: true });
}
