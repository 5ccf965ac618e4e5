import { XMLBuilder, XMLParser } from 'fast-xml-parser';
import { invalidArgument } from '../broker/errors.js';

/** An element as fast-xml-parser sees it: attributes start with `@`, and mixed-in text is `#text`. */
export type Element = { [name: string]: Content };
export type Content = string | number | boolean | undefined | Element | Content[];

const ATOM = 'http://www.w3.org/2005/Atom';
const DESCRIPTION_NAMESPACES = {
  '@xmlns': 'http://schemas.microsoft.com/netservices/2010/10/servicebus/connect',
  '@xmlns:i': 'http://www.w3.org/2001/XMLSchema-instance',
};
const FORMAT = { ignoreAttributes: false, attributeNamePrefix: '@' };

export interface Entry {
  readonly url: string;
  readonly title: string;
  readonly createdAt: number;
  readonly updatedAt: number;
  /** The name of the description's element. */
  readonly type: string;
  readonly description: Element;
}

export const timestamp = (ms: number): string => new Date(ms).toISOString();

/** Returns the `content` of an Atom entry, with namespace prefixes removed. */
export function parseEntry(xml: string): Element {
  if (xml.includes('<!DOCTYPE')) throw invalidArgument('The request may not contain a DTD.');
  const parser = new XMLParser({
    ...FORMAT,
    removeNSPrefix: true,
    parseTagValue: false,
    trimValues: false,
    htmlEntities: true,
  });
  try {
    return elementOf(elementOf((parser.parse(xml, true) as Element).entry).content);
  } catch (error) {
    throw invalidArgument(`The request is not well-formed XML: ${(error as Error).message}`);
  }
}

export const elementOf = (content: Content): Element =>
  typeof content === 'object' && !Array.isArray(content) ? content : {};

export const listOf = (content: Content): Content[] =>
  content === undefined ? [] : Array.isArray(content) ? content : [content];

export function textOf(content: Content): string | undefined {
  if (typeof content !== 'object') return content?.toString();
  if (Array.isArray(content))
    throw invalidArgument('The request repeats an element that may occur only once.');
  return content['@nil'] === 'true' ? undefined : (textOf(content['#text']) ?? '');
}

export const build = (root: Element): string =>
  new XMLBuilder({ ...FORMAT, suppressBooleanAttributes: false }).build(root);

export const buildEntry = (entry: Entry): string =>
  build({ entry: { '@xmlns': ATOM, ...entryElement(entry) } });

export function buildFeed(
  title: string,
  now: number,
  links: { self: string; next?: string },
  entries: Entry[],
): string {
  return build({
    feed: {
      '@xmlns': ATOM,
      title: { '@type': 'text', '#text': title },
      id: links.self,
      updated: timestamp(now),
      link: Object.entries(links).map(([rel, href]) => ({ '@rel': rel, '@href': href })),
      entry: entries.map(entryElement),
    },
  });
}

function entryElement({ url, title, createdAt, updatedAt, type, description }: Entry): Element {
  return {
    id: url,
    title: { '@type': 'text', '#text': title },
    published: timestamp(createdAt),
    updated: timestamp(updatedAt),
    author: { name: 'sbemulatorns' },
    link: { '@rel': 'self', '@href': url },
    content: { '@type': 'application/xml', [type]: { ...DESCRIPTION_NAMESPACES, ...description } },
  };
}
