// Runs the specs of the server and the client on the oldest versions that are supported: Nest 11 and SDK 7.9.5.
import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import jestConfig from '../../jest.config.js';
import { npmInstall, root, run, scratch } from './commands.mjs';

const SPECS = [
  'test/nest/(events|lifecycle|request-reply|error-ownership|failure-log|reply-values|batch-pipeline)',
  'test/contracts/',
  'test/context/hooks',
  'test/processing/(processor|retries|reprocessing)',
];
const installed = (name) => join(scratch, 'node_modules', name);

writeFileSync(join(scratch, 'package.json'), JSON.stringify({ private: true }));
await npmInstall(scratch, [
  ...['common', 'core', 'microservices', 'platform-express'].map((part) => `@nestjs/${part}@11`),
  '@azure/service-bus@7.9.5',
  'class-validator',
  'class-transformer',
]);
assert.match(readFileSync(installed('@nestjs/core/package.json'), 'utf8'), /"version": "11\./);

const moduleNameMapper = {
  ...jestConfig.moduleNameMapper,
  '^(@nestjs/(?:common|core|microservices)|@azure/service-bus|rxjs|reflect-metadata|class-validator|class-transformer)$':
    installed('$1'),
};
const config = JSON.stringify({ ...jestConfig, rootDir: root, moduleNameMapper });
await run(root, 'npm', ['test', '--', '--config', config, ...SPECS], { stdio: 'inherit' });
