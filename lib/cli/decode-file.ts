import { charsetOf, decodeText } from '../message/content-type.js';

/** Decodes a file that the user has named. PowerShell and Notepad often save one as UTF-16. */
export function decodeFile(bytes: Uint8Array, name: string): string {
  try {
    return decodeText(bytes);
  } catch (cause) {
    throw new Error(`${name} is not ${charsetOf(bytes)} text. Save it as UTF-8.`, { cause });
  }
}
