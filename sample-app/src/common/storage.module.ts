import { Module } from '@nestjs/common';
import type { DynamicModule } from '@nestjs/common';
import { OutboxModule } from 'nestjs-servicebus/outbox';
import { Database } from './database.js';

/** Gives a service the database, with the outbox and inbox in it. */
@Module({})
export class StorageModule {
  static forRoot(database: Database): DynamicModule {
    return {
      module: StorageModule,
      imports: [OutboxModule.forRoot({ database: database.outbox, migrate: true })],
      providers: [{ provide: Database, useValue: database }],
      exports: [Database],
    };
  }
}
