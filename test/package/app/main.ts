// A user's app, compiled against the installed package: once as ESM on Nest 12, once as CommonJS on Nest 11.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { Controller, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, MessagePattern, Payload } from '@nestjs/microservices';
import type { AsyncMicroserviceOptions } from '@nestjs/microservices';
import {
  InjectClient,
  SERVICE_BUS,
  ServiceBusClientProxy,
  ServiceBusContext,
  ServiceBusModule,
  ServiceBusServer,
} from 'nestjs-servicebus';
import { ServiceBusEmulator } from 'nestjs-servicebus/emulator';
import { firstValueFrom } from 'rxjs';

const handled = new EventEmitter();

@Controller()
class MathController {
  @MessagePattern({ cmd: 'sum' })
  sum(numbers: number[]): number {
    return numbers.reduce((a, b) => a + b);
  }

  @EventPattern<string>('noted', SERVICE_BUS)
  note(@Payload() text: string, @Ctx() context: ServiceBusContext): void {
    handled.emit('noted', text, context.getAttempt());
  }
}

@Injectable()
class Caller {
  constructor(@InjectClient('math') readonly math: ServiceBusClientProxy) {}
}

async function main(): Promise<void> {
  const bus = await ServiceBusEmulator.start();

  @Module({
    imports: [
      ServiceBusModule.forRoot({ connection: bus.connectionString, queue: 'math', provision: 'create' }),
      ServiceBusModule.forFeature({ clients: { math: { queue: 'math' } } }),
    ],
    controllers: [MathController],
    providers: [Caller],
  })
  class AppModule {}

  const app = await NestFactory.createMicroservice<AsyncMicroserviceOptions>(AppModule, {
    logger: ['error', 'warn'],
    inject: [ServiceBusServer],
    useFactory: (strategy: ServiceBusServer) => ({ strategy }),
  });
  await app.listen();

  const { math } = app.get(Caller);
  assert.equal(await firstValueFrom(math.send({ cmd: 'sum' }, [1, 2, 3])), 6);
  const noted = once(handled, 'noted');
  math.emit('noted', 'hello');
  assert.deepEqual(await noted, ['hello', 1]);

  await app.close();
  await bus.stop();
  console.log('An event and a request went through.');
}

void main();
