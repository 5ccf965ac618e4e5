// Under Node's own runner and against the build, because jest cannot let nestjs-cls require Nest 12.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { afterEach, beforeEach, describe, it } from 'node:test';
import { ClsPluginTransactional, TransactionHost } from '@nestjs-cls/transactional';
import { TransactionalAdapterTypeOrm } from '@nestjs-cls/transactional-adapter-typeorm';
import { Controller } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Ctx, EventPattern, Payload } from '@nestjs/microservices';
import { ClsModule } from 'nestjs-cls';
import { ServiceBusModule, ServiceBusServer, getSenderToken } from 'nestjs-servicebus';
import { ServiceBusEmulator } from 'nestjs-servicebus/emulator';
import { Inbox, Outbox, OutboxModule, TransactionError, fromTypeOrm } from 'nestjs-servicebus/outbox';
import { DataSource } from 'typeorm';

void describe('with @nestjs-cls/transactional', () => {
  let bus, source, app, host, outbox;
  const sent = () => bus.messages('out').map(({ body }) => JSON.parse(body));

  class Handlers {
    async handle(data, context) {
      await host.tx.query('INSERT INTO ambient.effects VALUES ($1)', [data]);
      await outbox.add('out', { body: data });
      if (context.getAttempt() === 1) throw new Error('Not yet');
    }
  }
  const method = Object.getOwnPropertyDescriptor(Handlers.prototype, 'handle');
  Payload()(Handlers.prototype, 'handle', 0);
  Ctx()(Handlers.prototype, 'handle', 1);
  for (const decorate of [EventPattern('event'), Inbox()]) decorate(Handlers.prototype, 'handle', method);
  Controller()(Handlers);

  beforeEach(async () => {
    bus = await ServiceBusEmulator.start({ queues: { in: {}, out: {} } });
    source = await new DataSource({ type: 'postgres', url: process.env.DATABASE_URL }).initialize();
    await source.query('CREATE SCHEMA ambient; CREATE TABLE ambient.effects (note text)');
    const database = {
      module: class {},
      providers: [{ provide: DataSource, useValue: source }],
      exports: [DataSource],
    };
    const adapter = new TransactionalAdapterTypeOrm({ dataSourceToken: DataSource });
    const imports = [
      ClsModule.forRoot({ plugins: [new ClsPluginTransactional({ imports: [database], adapter })] }),
      ServiceBusModule.forRoot({ connection: bus.connectionString, queue: 'in', retry: { delayMs: 1 } }),
      ServiceBusModule.forFeature({ senders: { in: { queue: 'in' }, out: { queue: 'out' } } }),
      OutboxModule.forRootAsync({
        inject: [TransactionHost],
        useFactory: (host) => ({
          database: fromTypeOrm(source),
          schema: 'ambient',
          migrate: true,
          transactions: {
            current: () => (host.isTransactionActive() ? host.tx : undefined),
            run: (work) => host.withTransaction(work),
          },
        }),
      }),
    ];
    app = await NestFactory.createMicroservice(
      { module: class {}, imports, controllers: [Handlers] },
      {
        logger: false,
        abortOnError: false,
        inject: [ServiceBusServer],
        useFactory: (strategy) => ({ strategy }),
      },
    );
    [host, outbox] = [app.get(TransactionHost), app.get(Outbox)];
    await app.listen();
  });

  afterEach(async () => {
    await app?.close();
    await bus.stop();
    await source.query('DROP SCHEMA ambient CASCADE');
    await source.destroy();
  });

  void it('writes in the ambient transaction, unless it is given another', async () => {
    await assert.rejects(outbox.add('out', { body: 'outside' }), TransactionError);
    await host.withTransaction(() => outbox.add('out', { body: 'ambient' }));
    const failing = host.withTransaction(async () => {
      await outbox.add('out', { body: 'rolled back' });
      await source.transaction((tx) => outbox.add(tx, 'out', { body: 'explicit' }));
      await outbox.flush();
      throw new Error('Changed my mind');
    });
    await assert.rejects(failing, /Changed my mind/);
    await outbox.flush();
    assert.deepEqual(sent(), ['ambient', 'explicit']);
  });

  void it('lets repositories join the transaction of an inbox handler', async () => {
    const message = { pattern: 'event', messageId: 'a', body: 'a' };
    await app.get(getSenderToken('in')).send([message, message]);
    await bus.until(() => bus.messages('in').length === 0);
    await outbox.flush();
    assert.deepEqual([await source.query('TABLE ambient.effects'), sent()], [[{ note: 'a' }], ['a']]);
  });
});
