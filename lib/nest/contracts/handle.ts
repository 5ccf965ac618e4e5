import { UseInterceptors } from '@nestjs/common';
import { EventPattern, MessagePattern } from '@nestjs/microservices';
import type { Observable } from 'rxjs';
import { ConfigurationError } from '../../common/errors.js';
import { isContract } from '../../contracts/contract.js';
import type { EventContract, RequestContract } from '../../contracts/define.js';
import type { ServiceBusRecord } from '../client/record.js';
import type { ServiceBusContext } from '../handlers/context.js';
import { hasPattern, recordPattern, type HandlerExtras } from '../internals/metadata.js';
import { SERVICE_BUS } from '../module/tokens.js';
import { PayloadCheck } from './payload-check.js';
import { CONTRACT } from './reply-check.js';

type Replies<Reply> = Reply | ServiceBusRecord<Reply> | Observable<Reply | ServiceBusRecord<Reply>>;

/**
 * Whether the first parameter, apart from the context, takes the payload. Assigning the method to a function type
 * would not tell, because the compiler lets a method demand more than it is given.
 */
type TakesPayload<Params extends unknown[], Payload> = Params extends []
  ? true
  : [Payload] extends [Params[0]]
    ? true
    : Params extends [ServiceBusContext, ...infer Rest]
      ? TakesPayload<Rest, Payload>
      : false;

/** Fits only a method that takes the payload and gives the result. */
export type HandlerDecorator<Payload, Result> = <Method extends (...args: never[]) => Result>(
  target: object,
  name: string | symbol,
  descriptor: TypedPropertyDescriptor<Method> &
    (TakesPayload<Parameters<Method>, Payload> extends true
      ? unknown
      : { 'The first parameter must accept the payload of the contract': Payload }),
) => void;

/** Like `@EventPattern`, for a contract. An invalid event is dead-lettered with its issues. */
export function Handle<Input, Output>(
  contract: EventContract<Input, Output>,
  extras?: HandlerExtras,
): HandlerDecorator<Output, unknown>;
/** Like `@MessagePattern`, for a contract. The caller of an invalid request gets its issues in an error reply. */
export function Handle<Input, Reply, Output, ReplyOutput>(
  contract: RequestContract<Input, Reply, Output, ReplyOutput>,
  extras?: HandlerExtras,
): HandlerDecorator<Output, Replies<Reply> | PromiseLike<Replies<Reply>>>;
export function Handle(contract: unknown, extras: HandlerExtras = {}): MethodDecorator {
  return (target, name, descriptor) => {
    const who = `@Handle() on ${target.constructor.name}.${String(name)}`;
    if (hasPattern(descriptor.value))
      throw new ConfigurationError(`${who} would replace its other pattern. Write one method for each.`);
    if (!isContract(contract)) {
      throw new ConfigurationError(
        `${who} needs what defineEvent or defineRequest returned. If it was given that, look for a circular import.`,
      );
    }
    const { pattern, schema } = contract;
    const withPattern = contract['~contract'] === 'event' ? EventPattern : MessagePattern;
    withPattern<string>(pattern, SERVICE_BUS, { ...extras, [CONTRACT]: contract })(target, name, descriptor);
    recordPattern(descriptor.value as object, '@Handle');
    if (schema) UseInterceptors(new PayloadCheck(pattern, schema))(target, name, descriptor);
  };
}
