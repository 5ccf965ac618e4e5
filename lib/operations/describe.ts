import type { CorrelationRuleFilter, SqlRuleFilter } from '@azure/service-bus';
import { EntityNotFoundError, UnauthorizedError } from '../common/errors.js';
import { pathOf, type SourceAddress } from '../connection/entity.js';
import { Admin } from '../topology/admin/admin.js';
import { PlannedEntity } from '../topology/planned-entity.js';
import {
  KINDS_WITH,
  isForever,
  targetOf,
  type EntityKind,
  type PropertyName,
} from '../topology/properties.js';
import { readRules } from '../topology/rules/read-rules.js';
import type { Rule } from '../topology/rules/rules.js';
import { mayManage } from './management.js';
import type { OperationContext } from './operation.js';

export interface RuleView {
  name: string;
  kind: 'sql' | 'correlation';
  filter: string;
  action?: string;
}

export interface Description {
  path: string;
  kind: EntityKind;
  /** It is undefined without the Manage right, which the rules of a subscription do not need. */
  properties?: Record<string, string | number | boolean>;
  rules?: RuleView[];
}

export async function describeEntity(
  context: OperationContext,
  address: SourceAddress,
): Promise<Description> {
  const { connection, signal } = context;
  const { entity, subscription } = address;
  const path = pathOf(address);
  if (subscription !== undefined && !(await mayManage(context, entity))) {
    const rules = await readRules(connection, entity, subscription);
    return { path, kind: 'subscription', rules: rules.map(ruleViewOf) };
  }
  const admin = new Admin(connection, signal);
  const found = await admin.find(entity, subscription).catch((cause) => {
    if (!(cause instanceof UnauthorizedError)) throw cause;
    throw new Error(`Reading the settings of "${path}" needs the Manage right.`, { cause });
  });
  if (!found) throw new EntityNotFoundError(path);
  const { kind } = found;
  // Only the properties that are known by name are passed on, because an entity's description also holds its keys.
  const names = (Object.keys(KINDS_WITH) as PropertyName[]).filter((name) => KINDS_WITH[name].includes(kind));
  const properties: Description['properties'] = { status: found.properties.status ?? 'Active' };
  for (const name of names) {
    const value = found.properties[name];
    if (value !== undefined && value !== '')
      properties[name] = typeof value === 'string' ? readable(name, value) : value;
  }
  const rules =
    kind === 'subscription' ? await admin.rulesOf(new PlannedEntity(kind, entity, subscription)) : undefined;
  return { path, kind, properties, rules: rules?.map(ruleViewOf) };
}

function readable(name: PropertyName, value: string): string {
  return name.startsWith('forward') ? targetOf(value) : isForever(value) ? 'never' : value;
}

function ruleViewOf({ name, filter, action }: Rule): RuleView {
  const { sqlExpression, sqlParameters, applicationProperties, ...fields } =
    filter as Partial<SqlRuleFilter> & CorrelationRuleFilter;
  const view = { name, action: action?.sqlExpression || undefined };
  if (sqlExpression) {
    const parameters = equalitiesIn(sqlParameters).join(', ');
    return { ...view, kind: 'sql', filter: parameters ? `${sqlExpression} (${parameters})` : sqlExpression };
  }
  const conditions = [...equalitiesIn(fields), ...equalitiesIn(applicationProperties)];
  return { ...view, kind: 'correlation', filter: conditions.join(' and ') };
}

function equalitiesIn(values: object = {}): string[] {
  return Object.entries(values)
    .filter(([, value]) => value !== undefined)
    .map(([name, value]) => `${name} = ${JSON.stringify(value)}`);
}
