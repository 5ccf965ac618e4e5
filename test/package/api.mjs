// Compares the built declarations with api.txt: every export, and every type of ours that one mentions.
// `--update` rewrites the file.
import { spawnSync } from 'node:child_process';
import { readFileSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import ts from 'typescript';

const root = resolve(import.meta.dirname, '../..');
const snapshot = join(import.meta.dirname, 'api.txt');
const entryPoints = Object.entries(JSON.parse(readFileSync(join(root, 'package.json'), 'utf8')).exports)
  .filter(([, target]) => target.import)
  .map(([path, target]) => [join('nestjs-servicebus', path), join(root, target.import.types)])
  .sort(([a], [b]) => a.localeCompare(b));

const program = ts.createProgram(
  entryPoints.map(([, file]) => file),
  { module: ts.ModuleKind.NodeNext, types: [] },
);
const checker = program.getTypeChecker();
const printer = ts.createPrinter({ removeComments: true });
const seen = new Set();

const resolved = (symbol) =>
  symbol.flags & ts.SymbolFlags.Alias ? checker.getAliasedSymbol(symbol) : symbol;
const isOurs = (node) => node.getSourceFile().fileName.startsWith(join(root, 'dist'));
const isTopLevel = (node) => ts.isSourceFile(node.parent ?? node) || ts.isVariableDeclaration(node);

function describe(symbol) {
  if (seen.has(symbol)) return [];
  seen.add(symbol);
  return (symbol.declarations ?? [])
    .filter((node) => isOurs(node) && isTopLevel(node))
    .flatMap((node) => {
      const text = printer.printNode(ts.EmitHint.Unspecified, node, node.getSourceFile());
      const lines = text.replace(/^(export )?(declare )?/, '').split('\n');
      return [
        lines.filter((line) => !/^\s+(private |#private)/.test(line)).join('\n'),
        ...mentionedIn(node).flatMap(describe),
      ];
    });
}

function mentionedIn(node) {
  const symbol = ts.isIdentifier(node) ? checker.getSymbolAtLocation(node) : undefined;
  return symbol ? [resolved(symbol)] : node.getChildren().flatMap(mentionedIn);
}

const api = entryPoints
  .flatMap(([name, file]) => {
    const exports = checker.getExportsOfModule(checker.getSymbolAtLocation(program.getSourceFile(file)));
    exports.sort((a, b) => a.name.localeCompare(b.name, 'en'));
    return [
      `// ${name} exports:`,
      ...exports.map((symbol) => `//   ${symbol.name}`),
      ...exports.map(resolved).flatMap(describe),
      '',
    ];
  })
  .join('\n');

if (process.argv.includes('--update')) writeFileSync(snapshot, api);
else if (api === readFileSync(snapshot, 'utf8')) console.log('The public API matches its snapshot.');
else {
  spawnSync('diff', ['-u', snapshot, '-'], { input: api, stdio: ['pipe', 'inherit', 'inherit'] });
  console.error('The public API has changed. If that is meant, run: npm run test:api -- --update');
  process.exitCode = 1;
}
