import type { VNode } from 'preact';
import type { RuleView } from '../../../operations/describe.js';
import { addressOf } from '../../../operations/notation.js';
import { Fields, Text } from '../components/parts.js';
import { Empty, Failure, Loading, Note } from '../components/states.js';
import { Table, type Column } from '../components/table.js';
import { visible } from '../format.js';
import { useNamespace } from '../namespace.js';
import { useCall } from '../use-call.js';
import { EntityTable } from './entity-table.js';

const RULE_COLUMNS: Column<RuleView>[] = [
  ['Name', 'capped', ({ name }) => <span title={name}>{visible(name)}</span>],
  ['Kind', 'wide muted', ({ kind }) => (kind === 'sql' ? 'SQL' : kind)],
  [
    'Takes a message if',
    'fill mono',
    ({ filter, action }) => (
      <>
        <p class="lines">
          <Text>{filter}</Text>
        </p>
        {action && <p class="lines muted">then {visible(action)}</p>}
      </>
    ),
  ],
];

export function SettingsView({ entity }: { entity: string }): VNode {
  const { data, error, reload } = useCall('describe', { entity });
  const subscriptions = useNamespace().counts?.entities.filter(
    ({ path, kind }) =>
      kind === 'subscription' && addressOf(path).entity.toLowerCase() === entity.toLowerCase(),
  );
  if (!data)
    return error ? <Failure error={error} retry={reload} /> : <Loading>Reading the settings…</Loading>;
  const { kind, rules, properties } = data;
  return (
    <>
      {kind === 'topic' && subscriptions && (
        <div class="card">
          <h2 class="card-head">Subscriptions</h2>
          {subscriptions.length > 0 ? (
            <EntityTable entities={subscriptions} />
          ) : (
            <Empty icon="warning" title="This topic has no subscriptions, so it drops every message" />
          )}
        </div>
      )}
      {rules && <Rules rules={rules} />}
      {properties ? (
        <div class="card">
          <h2 class="card-head">Settings</h2>
          <div class="card-body settings">
            <Fields entries={Object.entries(properties).map(([name, value]) => [name, String(value)])} />
          </div>
        </div>
      ) : (
        <Note>The other settings can be read only with the Manage right.</Note>
      )}
    </>
  );
}

function Rules({ rules }: { rules: RuleView[] }): VNode {
  return (
    <div class="card">
      <h2 class="card-head">Rules</h2>
      {rules.length === 0 ? (
        <Empty icon="warning" title="This subscription has no rules, so it takes no message" />
      ) : (
        <Table rows={rules} columns={RULE_COLUMNS} keyOf={({ name }) => name} />
      )}
    </div>
  );
}
