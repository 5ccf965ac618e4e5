import { readFileSync, readdirSync } from 'node:fs';
import { join } from 'node:path';

const root = join(import.meta.dirname, '../..');

// The tests run beside the development dependencies, so a command would fail only once it is installed.
it('every package that is imported at run time is installed with this one', () => {
  const { dependencies, peerDependencies } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'));
  const imported = readdirSync(join(root, 'lib'), { recursive: true, encoding: 'utf8' })
    .filter((file) => file.endsWith('.ts') && !file.startsWith(join('console', 'page')))
    .map((file) => readFileSync(join(root, 'lib', file), 'utf8'))
    .flatMap((source) => [...source.matchAll(/(?:from |import[ (])'(?!node:)((?:@[\w-]+\/)?[\w-]+)[/']/g)])
    .map(([, name]) => name);
  expect(imported).toContain('diff');
  expect(imported.filter((name) => !(name in dependencies) && !(name in peerDependencies))).toEqual([]);
});
