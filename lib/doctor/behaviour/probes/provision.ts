import { ConfigurationError } from '../../../common/errors.js';
import { Admin } from '../../../topology/admin/admin.js';
import type { EntityRequirement } from '../../../topology/declarations.js';
import { PlannedEntity } from '../../../topology/planned-entity.js';
import { provision } from '../../../topology/provision.js';
import { ruleFor } from '../../../topology/rules/rules.js';
import { fails, ok } from '../../result.js';
import type { Probe } from '../context.js';
import { NO_LOG } from '../entities.js';

const firstRule: Probe = {
  id: 'provision.first-rule',
  expected:
    'A subscription that is created with its first rule has no rule $Default, which would let every message in.',
  guarantee: 7,
  async run(context) {
    const { name: topic } = await context.queue('topic');
    const planned = new PlannedEntity('subscription', topic, 'first-rule');
    const admin = new Admin(context.connection, context.stopped);
    const rule = ruleFor('wanted');
    await admin.create(planned, {}, rule);
    const names = (await admin.rulesOf(planned)).map(({ name }) => name);
    if (names.includes('$Default')) return fails('It had the rule $Default.');
    return names.join() === rule.name
      ? ok('It had only that rule.')
      : fails('It did not have that rule alone.');
  },
};

const verify: Probe = {
  id: 'provision.verify',
  expected:
    "provision: 'verify' finds nothing wrong with the entities and rules that provision: 'create' has made.",
  guarantee: 5,
  async run(context) {
    const { name: topic } = await context.queue('topic');
    const { connection, entities } = context;
    const endpoint = {
      use: 'receive' as const,
      owner: 'the probe',
      subQueue: false,
      maxAttempts: 10,
      patterns: ['order.placed', "it's <é> & more", '{"cmd":"sum"}'],
      hasDeserializer: false,
      properties: { ...entities.lifetime, lockDuration: 'PT90S', defaultMessageTimeToLive: 'PT36H' },
    };
    const rules = {
      sql: { filter: { sqlExpression: 'total > @least', sqlParameters: { '@least': 10 } } },
      typed: { filter: { applicationProperties: { text: '007', whole: 7, flag: true } } },
      action: { filter: { correlationId: 'c' }, action: { sqlExpression: 'SET seen = 1' } },
    };
    const requirements: EntityRequirement[] = [
      { ...endpoint, entity: entities.reserveName('provisioned'), sessions: true },
      { ...endpoint, entity: topic, subscription: 'provisioned', sessions: false, rules },
    ];

    const findings: string[] = [];
    const log = { ...NO_LOG, warn: (text: string) => void findings.push(text) };
    try {
      await provision('create', requirements, connection, NO_LOG);
      await provision('verify', requirements, connection, log);
    } catch (error) {
      if (!(error instanceof ConfigurationError)) throw error;
      findings.push(...error.message.split('\n'));
    }
    return findings.length === 0
      ? ok('It accepted a queue, and a subscription with its rules.')
      : fails('The broker described them differently from how they were created.', ...findings);
  },
};

export const PROVISION_PROBES = [firstRule, verify];
