// Installs the package as users would, outside the checkout, and runs an app on it. Needs a built dist/.
import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';

const root = resolve(import.meta.dirname, '../..');
const scratch = mkdtempSync(join(tmpdir(), 'nestjs-servicebus-'));
process.on('exit', () => rmSync(scratch, { recursive: true, force: true }));

function run(cwd, command, args, options) {
  return execFileSync(command, args, {
    cwd,
    encoding: 'utf8',
    stdio: ['ignore', 'pipe', 'inherit'],
    ...options,
  });
}

function installApp({ name, source, nest, sdk, type, compilerOptions, more = [] }) {
  console.log(`${name}: Nest ${nest}, SDK ${sdk}, ${type}`);
  const app = join(scratch, name);
  mkdirSync(app);
  cpSync(join(import.meta.dirname, 'app'), app, { recursive: true });
  writeFileSync(join(app, 'package.json'), JSON.stringify({ private: true, type }));
  const shared = {
    target: 'ES2022',
    strict: true,
    skipLibCheck: true,
    types: ['node'],
    experimentalDecorators: true,
    emitDecoratorMetadata: true,
  };
  writeFileSync(
    join(app, 'tsconfig.json'),
    JSON.stringify({ compilerOptions: { ...shared, ...compilerOptions } }),
  );

  const nestPackages = ['common', 'core', 'microservices', ...more].map((part) => `@nestjs/${part}@${nest}`);
  const tools = [nest === 11 ? 'typescript@5' : 'typescript@6', '@types/node@20'];
  run(app, 'npm', [
    'install',
    '--loglevel=error',
    source,
    `@azure/service-bus@${sdk}`,
    ...nestPackages,
    ...tools,
  ]);
  run(app, 'npx', ['tsc'], { stdio: 'inherit' });
  // The timeout also fails an app that does not exit by itself: the SDK's timers run for a minute.
  assert.match(run(app, 'node', ['main.js'], { timeout: 45_000 }), /went through/);
  assert.match(run(app, 'npx', ['nestjs-servicebus', '--help']), /dead-letters/);
  return app;
}

const [{ filename }] = JSON.parse(
  run(root, 'npm', [
    'pack',
    '--json',
    '--ignore-scripts',
    '--foreground-scripts=false',
    '--pack-destination',
    scratch,
  ]),
);
const tarball = join(scratch, filename);
run(root, 'npx', ['publint', '--strict', tarball], { stdio: 'inherit' });
run(root, 'npx', ['attw', '--format', 'ascii', '--no-summary', tarball], { stdio: 'inherit' });

const modern = { nest: 12, sdk: '7.10.0', type: 'module', compilerOptions: { module: 'nodenext' } };
installApp({ ...modern, name: 'tarball-esm', source: tarball });
installApp({ ...modern, name: 'git-url', source: `git+file://${root}` });
const older = installApp({
  name: 'tarball-commonjs',
  source: tarball,
  nest: 11,
  sdk: '7.9.5',
  type: 'commonjs',
  compilerOptions: { module: 'commonjs', esModuleInterop: true },
  more: ['platform-express'],
});

const loaded = run(older, 'node', ['-p', "require('nestjs-servicebus'), Object.keys(require.cache).join()"]);
assert.doesNotMatch(loaded, /nestjs-servicebus\/dist\/cjs\/(emulator|outbox|terminus|testing|cli)\//);

console.log('The tests of the server and the client, on Nest 11 and SDK 7.9.5');
const { default: jestConfig } = await import('../../jest.config.js');
const installed = (name) => join(older, 'node_modules', name);
const moduleNameMapper = {
  ...jestConfig.moduleNameMapper,
  '^(@nestjs/(?:common|core|microservices)|@azure/service-bus|rxjs|reflect-metadata|class-validator|class-transformer)$':
    installed('$1'),
};
run(older, 'npm', ['install', '--loglevel=error', 'class-validator', 'class-transformer']);
const config = JSON.stringify({ ...jestConfig, rootDir: root, moduleNameMapper });
assert.match(readFileSync(installed('@nestjs/core/package.json'), 'utf8'), /"version": "11\./);
run(
  root,
  'npm',
  [
    'test',
    '--',
    '--config',
    config,
    'test/nest/(events|lifecycle|request-reply)',
    'test/processing/(processor|errands)',
  ],
  { stdio: 'inherit' },
);
