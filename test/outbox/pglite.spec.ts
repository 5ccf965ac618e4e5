import { PGlite } from '@electric-sql/pglite';
import { afterAll, beforeAll } from '@jest/globals';
import { fromPglite } from '../../lib/outbox/index.js';
import { describeClient, prepare } from './behaviour.js';
import type { Client } from './behaviour.js';
import { describeInbox } from './inbox-cases.js';
import { describeNeighbours } from './neighbour-cases.js';
import { describeOutbox } from './outbox-cases.js';
import { describeRelay } from './relay-cases.js';
import { describeSharedDatabase } from './shared-database-cases.js';
import { describeStoredFormat } from './stored-format-cases.js';

let db: PGlite;
let client: Client;

// One file for all that runs on PGlite, because it takes seconds to start.
beforeAll(async () => {
  db = await PGlite.create();
  client = {
    database: fromPglite(db),
    root: db,
    transaction: (work) => db.transaction(work),
    execute: (tx, sql) => tx.query(sql),
  };
  await prepare(client);
}, 120_000);
afterAll(() => db.close());

describeClient('PGlite', () => client, { concurrent: false });
describeOutbox(() => client);
describeRelay(() => client);
describeInbox(() => client);
describeNeighbours(() => client);
describeSharedDatabase(() => client);
describeStoredFormat(() => client);
