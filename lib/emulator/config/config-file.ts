import { readFile } from 'node:fs/promises';
import { getBOMEncoding } from 'whatwg-encoding';
import { checkName, resolveSettings } from '../broker/entities/settings.js';
import { CORRELATION_FIELDS } from '../filters/correlation.js';
import { compileAction, compileFilter } from '../filters/rule.js';
import type { EmulatorOptions, RuleOptions, SubscriptionOptions, TopicOptions } from '../options.js';
import { queueSchema, subscriptionSchema, topicSchema } from '../schemas.js';
import { ConfigFileError, ConfigNode } from './config-node.js';

export { ConfigFileError } from './config-node.js';

type Entities = Pick<EmulatorOptions, 'queues' | 'topics'>;
type EntitySchema = typeof queueSchema | typeof topicSchema | typeof subscriptionSchema;

/** Each property is the SDK's option of the same name, and is read with the given method of `ConfigNode`. */
const PROPERTIES = {
  AutoDeleteOnIdle: 'text',
  DeadLetteringOnFilterEvaluationExceptions: 'boolean',
  DeadLetteringOnMessageExpiration: 'boolean',
  DefaultMessageTimeToLive: 'text',
  DuplicateDetectionHistoryTimeWindow: 'text',
  EnableBatchedOperations: 'boolean',
  EnableExpress: 'boolean',
  EnablePartitioning: 'boolean',
  ForwardDeadLetteredMessagesTo: 'text',
  ForwardTo: 'text',
  LockDuration: 'text',
  MaxDeliveryCount: 'integer',
  MaxSizeInMegabytes: 'integer',
  RequiresDuplicateDetection: 'boolean',
  RequiresSession: 'boolean',
  Status: 'text',
  SupportOrdering: 'boolean',
  UserMetadata: 'text',
} as const;

/** The option for each field of a correlation filter. */
const FILTER_OPTIONS: Record<string, string> = {
  ...Object.fromEntries(CORRELATION_FIELDS.map(([option, name]) => [name, option])),
  Subject: 'subject',
};

/** Reads the `Config.json` of Microsoft's emulator, and warns of what it ignores. Throws `ConfigFileError`. */
export async function readConfigFile(
  file: string,
  warn: (warning: string) => void = (warning) => process.emitWarning(warning),
): Promise<Entities> {
  let text: string;
  try {
    const bytes = await readFile(file);
    text = new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8', { fatal: true }).decode(bytes);
  } catch (cause) {
    const { code, message } = cause as NodeJS.ErrnoException;
    const problem = code === 'ERR_ENCODING_INVALID_ENCODED_DATA' ? 'Is not UTF-8. Save it as UTF-8' : message;
    throw new ConfigFileError(`${file}: ${problem}`, { cause });
  }
  return parseConfigFile(text, file, warn);
}

export function parseConfigFile(text: string, file: string, warn: (warning: string) => void): Entities {
  const root = ConfigNode.parse(text, file, warn);
  const config = root.members('UserConfig').UserConfig ?? root.missing('UserConfig');
  const list = config.members('Namespaces', 'Logging').Namespaces ?? config.missing('Namespaces');
  const namespaces = list.items();
  if (namespaces.length !== 1) throw list.error(`Expected one namespace, but found ${namespaces.length}`);
  return new NamespaceReader().read(namespaces[0]);
}

/** Applies the broker's own checks while the position of each value in the file is still known. */
class NamespaceReader {
  /** Queues and topics share one set of names. */
  private readonly destinations = new Set<string>();
  private readonly forwards: { source: string; target: ConfigNode }[] = [];

  read(namespace: ConfigNode): Entities {
    const { Queues, Topics } = namespace.members('Name', 'Queues', 'Topics');
    const queues = byName(Queues, (queue) => {
      const { Name = queue.missing('Name'), Properties } = queue.members('Name', 'Properties');
      const name = claimName('queue', Name, this.destinations);
      return [name, this.properties(name, Properties, queueSchema)];
    });
    const topics = byName(Topics, (topic) => this.topic(topic));

    for (const { source, target } of this.forwards) {
      const name = target.text().trim().toLowerCase();
      if (name === source.toLowerCase()) throw target.error('An entity cannot forward to itself');
      if (!this.destinations.has(name)) throw target.error(`There is no queue or topic '${target.text()}'`);
    }
    return { queues, topics };
  }

  private topic(topic: ConfigNode): [string, TopicOptions] {
    const members = topic.members('Name', 'Properties', 'Subscriptions');
    const name = claimName('topic', members.Name ?? topic.missing('Name'), this.destinations);
    const properties = this.properties(name, members.Properties, topicSchema);
    const taken = new Set<string>();
    const subscriptions = byName(members.Subscriptions, (each) => this.subscription(name, each, taken));
    return [name, { ...properties, subscriptions }];
  }

  private subscription(topic: string, node: ConfigNode, taken: Set<string>): [string, SubscriptionOptions] {
    const { Name = node.missing('Name'), Properties, Rules } = node.members('Name', 'Properties', 'Rules');
    const name = claimName('subscription', Name, taken);
    const properties = this.properties(`${topic}/Subscriptions/${name}`, Properties, subscriptionSchema);
    // An empty list means the match-all rule, where `rules: {}` would mean no rule at all.
    if (!Rules?.items().length) return [name, properties];

    const ruleNames = new Set<string>();
    const rules = byName(Rules, (rule) => {
      const members = rule.members('Name', 'Properties');
      const ruleName = claimName('rule', members.Name ?? rule.missing('Name'), ruleNames);
      return [ruleName, readRule(members.Properties ?? rule.missing('Properties'))];
    });
    return [name, { ...properties, rules }];
  }

  private properties(path: string, node: ConfigNode | undefined, schema: EntitySchema): object {
    const options: Record<string, unknown> = {};
    const members = node?.members(...keysOf(PROPERTIES)) ?? {};
    const detectsDuplicates = members.RequiresDuplicateDetection?.text().trim().toLowerCase() === 'true';
    for (const name of keysOf(members)) {
      const member = members[name]!;
      const option = name[0].toLowerCase() + name.slice(1);
      if (member.text().trim() === '') continue;
      // People copy one block of properties to every kind of entity, and Microsoft's emulator lets them.
      if (!(option in schema.shape)) {
        member.ignore('This kind of entity has no such property');
        continue;
      }

      const value = member[PROPERTIES[name]]();
      options[option] = typeof value === 'string' ? value.trim() : value;
      const problem = problemWith(options, path, schema);
      if (problem && name === 'DuplicateDetectionHistoryTimeWindow' && !detectsDuplicates) {
        member.ignore(`Duplicate detection is off, and Azure would refuse this value. ${problem}`);
        delete options[option];
      } else if (problem) throw member.error(problem);
      if (name.startsWith('Forward')) this.forwards.push({ source: path, target: member });
    }
    return options;
  }
}

function problemWith(options: object, path: string, schema: EntitySchema): string | undefined {
  const { data, error } = schema.safeParse(options);
  if (error) return error.issues[0].message;
  try {
    resolveSettings(path, 'Standard', data);
    return undefined;
  } catch (refusal) {
    return (refusal as Error).message;
  }
}

function readRule(rule: ConfigNode): RuleOptions {
  const { FilterType, CorrelationFilter, SqlFilter, Action } = rule.members(
    'FilterType',
    'CorrelationFilter',
    'SqlFilter',
    'Action',
  );
  if (!FilterType && !SqlFilter === !CorrelationFilter) rule.missing('FilterType');
  const type = FilterType?.text().trim().toLowerCase() ?? (SqlFilter ? 'sql' : 'correlation');
  if (type !== 'sql' && type !== 'correlation') throw FilterType!.error('Expected Correlation or Sql');

  const filter =
    type === 'sql'
      ? readSqlFilter(SqlFilter ?? rule.missing('SqlFilter'))
      : readCorrelationFilter(CorrelationFilter ?? rule.missing('CorrelationFilter'));

  const action = Action?.members('SqlExpression').SqlExpression;
  if (!action?.text().trim()) return { filter };
  action.check(() => compileAction({ expression: action.text() }));
  return { filter, action: { sqlExpression: action.text() } };
}

function readSqlFilter(filter: ConfigNode): RuleOptions['filter'] {
  const sql = filter.members('SqlExpression').SqlExpression ?? filter.missing('SqlExpression');
  sql.check(() => compileFilter({ kind: 'sql', expression: sql.text() }));
  return { sqlExpression: sql.text() };
}

function readCorrelationFilter(filter: ConfigNode): RuleOptions['filter'] {
  const { Properties, ...members } = filter.members(...Object.keys(FILTER_OPTIONS), 'Properties');
  if (members.Label && members.Subject)
    throw members.Subject.error('Means the same as Label. Keep one of them');
  const fields = Object.fromEntries(
    keysOf(members).map((name) => [FILTER_OPTIONS[name], members[name]!.text()]),
  );
  const properties =
    Properties && Object.fromEntries(Properties.entries().map(([name, node]) => [name, node.scalar()]));
  filter.check(() => compileFilter({ kind: 'correlation', ...fields, properties }));
  return properties ? { ...fields, applicationProperties: properties } : fields;
}

function claimName(kind: Parameters<typeof checkName>[0], node: ConfigNode, taken: Set<string>): string {
  const name = node.text().trim();
  node.check(() => checkName(kind, name));
  if (taken.has(name.toLowerCase())) throw node.error(`The name '${name}' is already taken`);
  taken.add(name.toLowerCase());
  return name;
}

function byName<Options>(
  list: ConfigNode | undefined,
  read: (item: ConfigNode) => [string, Options],
): Record<string, Options> {
  return Object.fromEntries(list?.items().map(read) ?? []);
}

function keysOf<Keyed extends object>(object: Keyed): (keyof Keyed)[] {
  return Object.keys(object) as (keyof Keyed)[];
}
