// Runs the live tests of Microsoft's Python SDK, unmodified, against the emulator. Arguments go to pytest.
import { execFileSync, spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { generate } from 'selfsigned';

const here = fileURLToPath(new URL('.', import.meta.url));
const root = join(here, '../..');
const work = join(root, '.cache/conformance');
const python = join(work, 'venv', process.platform === 'win32' ? 'Scripts/python' : 'bin/python');
const requirements = join(here, 'requirements.txt');
const version = /azure-servicebus==(\S+)/.exec(readFileSync(requirements, 'utf8'))[1];
const sources = `azure_servicebus-${version}`;
const run = (command, ...args) => execFileSync(command, args, { cwd: work, stdio: 'inherit' });

mkdirSync(work, { recursive: true });
if (!existsSync(python)) run('python3', '-m', 'venv', 'venv');
run(python, '-m', 'pip', 'install', '-q', '--disable-pip-version-check', '-r', requirements);
if (!existsSync(join(work, sources))) {
  run(
    python,
    '-m',
    'pip',
    'download',
    '-q',
    '--no-deps',
    '--no-binary=azure-servicebus',
    `azure-servicebus==${version}`,
  );
  run(python, '-m', 'tarfile', '-e', `${sources}.tar.gz`);
}
run(process.execPath, join(root, 'node_modules/typescript/bin/tsc'), '-p', here);

const suffix = '.servicebus.localhost';
const pems = await generate([{ name: 'commonName', value: `emulator${suffix}` }], {
  algorithm: 'sha256',
  extensions: [{ name: 'subjectAltName', altNames: [{ type: 2, value: `emulator${suffix}` }] }],
});
const cert = join(work, 'cert.pem');
writeFileSync(cert, pems.cert);
writeFileSync(join(work, 'key.pem'), pems.private);

// Most of the tests' time is spent asleep, waiting for locks to expire, hence so many workers.
const options = [
  '-p',
  'emulator_plugin',
  '-n',
  '32',
  '--dist=worksteal',
  '--timeout=900',
  '--asyncio-mode=auto',
  '-q',
  '-rfEsx',
];
const quiet = [
  '--tb=short',
  '--show-capture=no',
  '--disable-warnings',
  '-p',
  'no:cacheprovider',
  '-o',
  'asyncio_default_fixture_loop_scope=function',
];
const offline = ['unittests', 'perf_tests', 'test_tracing.py'].map(
  (name) => `--ignore=${sources}/tests/${name}`,
);
const { status } = spawnSync(
  python,
  ['-m', 'pytest', ...options, ...quiet, ...offline, `${sources}/tests`, ...process.argv.slice(2)],
  {
    cwd: work,
    stdio: 'inherit',
    env: {
      PATH: process.env.PATH,
      SystemRoot: process.env.SystemRoot,
      PYTHONPATH: join(here, 'fixtures'),
      PYTHONPYCACHEPREFIX: join(work, 'pycache'),
      SERVICEBUS_ENDPOINT_SUFFIX: suffix,
      SSL_CERT_FILE: cert,
      REQUESTS_CA_BUNDLE: cert,
      EMULATOR_CERT: cert,
      EMULATOR_CERT_KEY: join(work, 'key.pem'),
      EMULATOR_MODULE: join(work, 'lib/emulator/index.js'),
    },
  },
);
process.exitCode = status ?? 1;
