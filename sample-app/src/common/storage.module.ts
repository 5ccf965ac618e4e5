import { Module } from '@nestjs/common';
import type { DynamicModule } from '@nestjs/common';
import { OutboxModule } from 'nestjs-servicebus/outbox';
import { Database } from './database.js';

/** Gives a service the database, with an outbox and an inbox of its own in it. */
@Module({})
export class StorageModule {
  static forRoot(database: Database, service: string): DynamicModule {
    return {
      module: StorageModule,
      imports: [OutboxModule.forRoot({ database: database.outbox, schema: `${service}_bus`, migrate: true })],
      providers: [{ provide: Database, useValue: database }],
      exports: [Database],
    };
  }
}
