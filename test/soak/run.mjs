// Compiles the library and the soak test into a folder of their own, so that no other build can change
// the code under a running test, and starts the test there.
import { execFileSync } from 'node:child_process';
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';

const root = fileURLToPath(new URL('../..', import.meta.url));
mkdirSync(join(root, '.cache/soak'), { recursive: true });
const folder = mkdtempSync(join(root, '.cache/soak/run-'));

const tsc = join(root, 'node_modules/typescript/bin/tsc');
execFileSync(process.execPath, [tsc, '-p', join(root, 'test/soak'), '--noCheck', '--outDir', folder], {
  stdio: 'inherit',
});
// With this, the compiled files reach the library by its package name.
const exports = { '.': './lib/index.js', './*': './lib/*/index.js' };
writeFileSync(
  join(folder, 'package.json'),
  JSON.stringify({ name: 'nestjs-servicebus', type: 'module', exports }),
);

const { main } = await import(pathToFileURL(join(folder, 'test/soak/main.js')).href);
if (!(await main(join(folder, 'journals')))) rmSync(folder, { recursive: true });
