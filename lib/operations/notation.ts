/** How users write addresses and properties. The console's page uses this file too, so it imports nothing. */

/** Reads the name of a queue or topic, or `<topic>/Subscriptions/<name>`. */
export function addressOf(path: string): { entity: string; subscription?: string } {
  const [, entity = path, subscription] = /^(.*)\/subscriptions\/(.*)$/i.exec(path) ?? [];
  return { entity, subscription };
}

/** Reads `name=text`, or `name:=42` for a number or a boolean. */
export function parseProperty(text: string): [string, string | number | boolean] {
  const [, name, isTyped, value] = /^([^=]+?)(:?)=(.*)$/s.exec(text) ?? [];
  if (!name) throw new Error('Expected a property as name=value.');
  if (!isTyped) return [name, value];
  const isExact = value.replace(/\D/g, '').length <= 15;
  if (isExact && /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/.test(value)) return [name, JSON.parse(value)];
  throw new Error('Expected true, false or a number of at most 15 digits after :=.');
}
