import { differenceOf } from '../../lib/cli/topology/difference.js';
import { decodeFile } from '../../lib/cli/decode-file.js';
import { withBody } from '../../lib/operations/body.js';

const text = '{\n  "city": "Köln"\n}\n';
const utf16 = () => Buffer.from(`\uFEFF${text}`, 'utf16le');

it('a file is read in UTF-8 and UTF-16, and is refused by name in another encoding', () => {
  for (const bytes of [Buffer.from(`\uFEFF${text}`), utf16(), utf16().swap16()])
    expect(decodeFile(bytes, 'a')).toBe(text);
  expect(() => decodeFile(Buffer.from(text, 'latin1'), 'a.json')).toThrow('a.json is not utf-8 text');
});

it('a corrected body in UTF-16 is sent as UTF-8', () => {
  const copy = { messageId: 'm', body: Buffer.alloc(0), contentType: 'application/json' };
  expect(String(withBody(copy, utf16()).body)).toBe(text);
});

it('topology --check overlooks line ends and blank lines, but not a change', () => {
  for (const saved of [text.trimEnd(), `${text}\n \n`, text.replaceAll('\n', ' \r\n')])
    expect(differenceOf(saved, text)).toEqual([]);
  expect(differenceOf(text.replace('Köln', 'Bonn'), text)).toContain('+  "city": "Köln"');
});
