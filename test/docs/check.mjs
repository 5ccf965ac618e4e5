// Type-checks every TypeScript sample in the docs against the built package, and follows every link between pages.
import { spawnSync } from 'node:child_process';
import { existsSync, mkdirSync, readFileSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';

const root = resolve(import.meta.dirname, '../..');
const samples = join(root, '.cache/doc-samples');
rmSync(samples, { recursive: true, force: true });
mkdirSync(samples, { recursive: true });

const pages = ['README.md', ...readdirSync(join(root, 'docs')).map((name) => `docs/${name}`)].filter((page) =>
  page.endsWith('.md'),
);
const textOf = (path) => readFileSync(resolve(root, path), 'utf8');
const anchorsOf = (path) =>
  Array.from(textOf(path).matchAll(/^#+ (.+)$/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, '')
      .replaceAll(' ', '-'),
  );

let count = 0;
for (const page of pages) {
  const text = textOf(page);
  for (const { 1: code, index } of text.matchAll(/^```(?:ts|typescript)\n(.*?)^```$/gms)) {
    // Padded, so that an error's line number is that of the page.
    const line = text.slice(0, index).split('\n').length;
    writeFileSync(join(samples, `${page.replace('/', '-')}.${line}.ts`), '\n'.repeat(line) + code);
    count++;
  }
  for (const [link, file, anchor] of text.matchAll(/\]\((?!https?:)([^)#\s]*)(?:#([^)]+))?\)/g)) {
    const target = file ? join(root, dirname(page), file) : page;
    if (existsSync(resolve(root, target)) && (!anchor || anchorsOf(target).includes(anchor))) continue;
    console.error(`${page}: broken link ${link}`);
    process.exitCode = 1;
  }
}

const compilerOptions = {
  noEmit: true,
  declaration: false,
  rootDir: '.',
  moduleDetection: 'force',
  types: ['node'],
};
writeFileSync(
  join(samples, 'tsconfig.json'),
  JSON.stringify({ extends: '../../tsconfig.json', compilerOptions, include: ['.'] }),
);
if (spawnSync('npx', ['tsc', '-p', samples], { stdio: 'inherit' }).status !== 0) process.exitCode = 1;
console.log(`${count} samples in ${pages.length} pages`);
