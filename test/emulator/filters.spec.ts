import fc from 'fast-check';
import {
  compileAction,
  compileFilter,
  type FilterableMessage,
  FilterEvaluationError,
  FilterSyntaxError,
  type FilterValue,
  type SystemProperties,
} from '../../lib/emulator/filters/rule.js';

type Values = Record<string, FilterValue>;

const seeded = { seed: 20261231, numRuns: 400 };
const noon = new Date('2026-03-01T12:00:00Z');

function message(user: Values = {}, system: SystemProperties = {}): FilterableMessage {
  return { system, user: new Map(Object.entries(user)) };
}

const order = message(
  { colour: 'red', count: 7n, price: 2.5, rush: true, note: null, due: noon, 'a]b "c"': 'odd', größe: 'L' },
  { subject: 'order.placed', messageId: 'm1', sequenceNumber: 12, timeToLive: 60_000, enqueuedTimeUtc: noon },
);

const filter = (expression: string, parameters?: Values) =>
  compileFilter({ kind: 'sql', expression, parameters });
const act = (expression: string, target = order) => compileAction({ expression })(target);

/** A filter that is unknown matches neither as it is nor negated. */
function truth(expression: string, target = order, parameters?: Values) {
  if (filter(expression, parameters)(target)) return true;
  return filter(`NOT (${expression})`, parameters)(target) ? false : 'unknown';
}

describe('boolean and correlation filters', () => {
  const correlates = (fields: object) => compileFilter({ kind: 'correlation', ...fields })(order);

  it('matches everything or nothing', () => {
    expect([compileFilter({ kind: 'true' })(order), compileFilter({ kind: 'false' })(order)]).toEqual([
      true,
      false,
    ]);
  });

  it.each([
    'correlationId',
    'messageId',
    'to',
    'replyTo',
    'subject',
    'sessionId',
    'replyToSessionId',
    'contentType',
  ])('compares %s exactly', (field) => {
    const matches = compileFilter({ kind: 'correlation', [field]: 'x' });
    const results = ['x', 'X', undefined].map((value) => matches(message({}, { [field]: value })));
    expect(results).toEqual([true, false, false]);
  });

  it('needs every condition to hold, and converts no value', () => {
    expect(correlates({ subject: 'order.placed', properties: { COLOUR: 'red', due: new Date(noon) } })).toBe(
      true,
    );
    expect(correlates({ subject: 'order.placed', properties: { colour: 'Red' } })).toBe(false);
    expect([7n, 7, '7'].map((count) => correlates({ properties: { count } }))).toEqual([true, false, false]);
  });

  it('refuses a correlation filter with no condition', () => {
    expect(() => correlates({ subject: '', properties: {} })).toThrow(FilterSyntaxError);
  });
});

describe('a SQL filter', () => {
  it.each([
    '1=1',
    "colour = 'red' AND user.colour <> 'Red' AND USER.COLOUR != 'red '",
    "sys.Label = 'order.placed' and SYS.[label] like 'order.%'",
    `[a]]b "c"] = 'odd' AND "a]b ""c""" = 'odd' AND größe = 'L'`,
    "'it''s' LIKE 'it_s'",
    'count = 7.0 AND price > 2 AND price <= 25E-1 AND rush = TRUE',
    '1 + 2 * 3 = 7 AND (1 + 2) * 3 = 9 AND 10 - 3 - 2 = 5 AND --count = +7',
    'count / 2 = 3 AND -count / 2 = -3 AND -count % 4 = -3 AND count / 2.0 = 3.5 AND price / 0 > 1E308',
    '9007199254740993 > 9007199254740992 AND -9223372036854775808 < 9223372036854775807',
    "colour + 1 + rush + note = 'red1True'",
    '1=1 OR 1=0 AND 1=0',
    'NOT 1=0 AND NOT NOT 1=1',
    '((count) + 1 = 8)',
    "colour IN ('blue', 'red') AND count NOT IN (1, price, 3 + 3)",
    'note IS NULL AND missing IS NULL AND sys.To IS NULL AND colour IS NOT NULL',
    'EXISTS(note) AND EXISTS(sys.To) AND NOT EXISTS(missing) AND NOT EXISTS(Label)',
    "note = NULL AND sys.To <> 'x' AND note NOT IN ('x') AND note NOT LIKE '%' AND NOT note < 1 AND -note + 1 = NULL",
    "property('col' + 'our') = 'red' AND P('COUNT') = 7",
    'newid() <> NewId()',
    "'50%' LIKE '50!%' ESCAPE '!' AND '500' NOT LIKE '50!%' ESCAPE '!' AND count LIKE '_'",
    'sys.SequenceNumber / 5 = 2 AND sys.DeliveryCount = 1 AND sys.ScheduledEnqueueTimeUtc < due',
    'sys.EnqueuedTimeUtc = due AND sys.ExpiresAtUtc - due = sys.TimeToLive AND due + sys.TimeToLive > due',
    '1=1 OR colour > 1',
    '1=1 OR missing = 1',
    'NOT (1=0 AND missing = 1)',
  ])('holds: %s', (expression) => {
    expect(truth(expression)).toBe(true);
  });

  it.each([
    'missing = 1',
    "missing <> 'x'",
    "-missing + 1 > 'a'",
    'missing NOT IN (1)',
    'count IN (1, missing)',
    "missing LIKE '%'",
    'colour LIKE missing',
    "colour LIKE '%' ESCAPE missing",
    "property('sys.Label') = 'order.placed'",
    '1=1 AND missing = 1',
    '1=0 OR missing = 1',
  ])('is unknown: %s', (expression) => {
    expect(truth(expression)).toBe('unknown');
  });

  it.each([
    ["count = '7'", "'=' cannot be applied to integer and string"],
    ["colour < 'z'", "'<' cannot be applied to string and string"],
    ["due > '2020-01-01'", "'>' cannot be applied to date and string"],
    ['-colour = 1', "'-' cannot be applied to string"],
    ['rush * 2 = 2', "'*' cannot be applied to boolean and integer"],
    ['colour > 1 OR 1=1', "'>' cannot be applied to string and integer"],
    ['count % 0 = 1', 'divided by zero'],
    ['9223372036854775807 + 1 > 0', 'does not fit in 64 bits'],
    ['due + 1E300 > due', 'out of range'],
  ])('is accepted, but fails on the message: %s', (expression, cause) => {
    const matches = filter(expression);
    expect(() => matches(order)).toThrow(FilterEvaluationError);
    expect(() => matches(order)).toThrow(cause);
  });

  it.each([
    ['', 'Expected a value, but the text ends (at character 1)'],
    ['a == 1', "Expected a value, but found '=' (at character 4)"],
    ['rush', 'Expected a comparison, IS, IN or LIKE'],
    ['TRUE AND a = 1', "Expected a comparison, IS, IN or LIKE, but found 'AND'"],
    ['a = 1 b = 2', "Expected AND, OR or the end of the filter, but found 'b'"],
    ['a = (b = 1)', 'Expected a value, but found a condition (at character 5)'],
    ["a = 'x''", "The ' is never closed (at character 5)"],
    ['a = 1 && b = 2', 'Unexpected character "&" (at character 7)'],
    ['(a = 1', "Expected ')'"],
    ['a IN ()', 'Expected a value'],
    ['a NOT = 1', 'Expected IN or LIKE'],
    ['a + 1 IS NULL', 'IS NULL applies only to a property'],
    ["EXISTS('a')", 'Expected a property name'],
    ['a LIKE 5', 'The pattern of LIKE must be a string'],
    ["sys.Subject = 'x'", 'The subject is sys.Label'],
    ["sys.Colour = 'x'", "There is no system property 'Colour'"],
    ['order.id = 1', 'Write a name with a dot as [order.id]'],
    ["upper(a) = 'A'", "There is no function 'upper'"],
    ['a = 9223372036854775808', 'does not fit in 64 bits'],
    ['a = @p', 'The parameter @p has no value'],
  ])('is refused with the cause: %s', (expression, cause) => {
    expect(() => filter(expression)).toThrow(FilterSyntaxError);
    expect(() => filter(expression)).toThrow(cause);
  });

  it('takes parameters as values, never as SQL, and refuses one that is not used', () => {
    expect(truth('due <= @When AND count = @n', order, { '@when': noon, '@N': 7n })).toBe(true);
    expect(truth('colour = @c', order, { '@c': "x' OR '1' = '1" })).toBe(false);
    expect(() => filter('1=1', { '@c': 1 })).toThrow('The parameter @c is never used');
  });
});

describe('a SQL action', () => {
  it('sets and removes in order, and leaves the message alone', () => {
    const before = structuredClone([...order.user]);
    expect(
      act("SET total = count * price; SET twice = total * 2 REMOVE COLOUR; SET sys.Label = 'seen';"),
    ).toEqual({
      system: { subject: 'seen' },
      set: new Map([
        ['total', 17.5],
        ['twice', 35],
      ]),
      removed: new Set(['colour']),
    });
    expect(structuredClone([...order.user])).toEqual(before);
    expect(order.system.subject).toBe('order.placed');
  });

  it('reports only the last thing that happened to a name', () => {
    const { set, removed } = act('REMOVE count SET count = 1.5 SET x = 1 REMOVE x REMOVE missing');
    expect([[...set], [...removed]]).toEqual([[['count', 1.5]], []]);
  });

  it.each([
    ['SET COLOUR = 5', 'colour', '5'],
    ['SET count = 2.5', 'count', 2n],
    ['SET count = -3.5', 'count', -4n],
    ["SET count = '12'", 'count', 12n],
    ['SET price = 3', 'price', 3],
    ["SET price = '1e3'", 'price', 1000],
    ["SET rush = 'False'", 'rush', false],
    ["SET due = '2027-01-02T03:04:05'", 'due', new Date('2027-01-02T03:04:05Z')],
    ["SET due = '2027-01-02T03:04:05+01:00'", 'due', new Date('2027-01-02T02:04:05Z')],
    ["SET due = '2027-01-02'", 'due', new Date('2027-01-02T00:00:00Z')],
    ['SET note = 1', 'note', 1n],
    ['SET colour = missing', 'colour', null],
  ])('keeps the spelling and type of an existing property: %s', (expression, name, value) => {
    expect([...act(expression).set]).toEqual([[name, value]]);
  });

  it.each([
    ["SET sys.TimeToLive = '0:2:0'", { timeToLive: 120_000 }],
    ["SET sys.TimeToLive = '1.00:00:01.5'", { timeToLive: 86_401_500 }],
    ['SET sys.SessionId = count', { sessionId: '7' }],
    ['SET sys.ScheduledEnqueueTimeUtc = due', { scheduledEnqueueTimeUtc: noon }],
    ['SET sys.Label = NULL', {}],
    ["SET sys.MessageId = 'm2' SET sys.Label = sys.MessageId", { subject: 'm2' }],
  ])('changes system properties as Azure does: %s', (expression, system) => {
    expect(act(expression).system).toEqual(system);
  });

  it.each([
    ["SET count = 'many'", "The string 'many' cannot be converted to integer"],
    ["SET due = 'soon 1'", 'cannot be converted to date'],
    ['SET sys.TimeToLive = 5', 'cannot be converted to timespan'],
    ["SET sys.TimeToLive = '00:00:00'", 'must be positive'],
    [`SET sys.SessionId = '${'x'.repeat(129)}'`, 'at most 128 characters'],
    ['REMOVE sys.Label', 'cannot be removed'],
  ])('is accepted, but fails on the message: %s', (expression, cause) => {
    const run = compileAction({ expression });
    expect(() => run(order)).toThrow(FilterEvaluationError);
    expect(() => run(order)).toThrow(cause);
  });

  it.each([
    ['', 'Expected SET or REMOVE'],
    ['SET a = 1, b = 2', "Expected SET or REMOVE, but found ','"],
    ['SET a = 1;;', 'Expected SET or REMOVE'],
    ['SET a = 1 = 1', 'Expected SET or REMOVE'],
    ['SET sys.SequenceNumber = 1', 'sys.SequenceNumber is read-only'],
  ])('is refused with the cause: %s', (expression, cause) => {
    expect(() => compileAction({ expression })).toThrow(cause);
  });
});

describe('limits', () => {
  const nest = (depth: number) => `${'('.repeat(depth)}1=1${')'.repeat(depth)}`;

  it('takes 1,024 characters and no more', () => {
    expect(filter('1=1'.padEnd(1024))(order)).toBe(true);
    expect(() => filter('1=1'.padEnd(1025))).toThrow('has 1025 characters, and the limit is 1024');
    expect(() => compileAction({ expression: '('.repeat(10_000_000) })).toThrow('the limit is 1024');
  });

  it('takes 128 levels of nesting and no more, of any kind', () => {
    expect(filter(nest(128))(order)).toBe(true);
    for (const deep of [nest(129), `${'NOT '.repeat(129)}1=1`, `${'-'.repeat(900)}a=1`, 'p('.repeat(500)]) {
      expect(() => filter(deep)).toThrow('nested more than 128 levels');
    }
  });

  it('takes 32 statements and no more', () => {
    expect(act('SET count = count + 1;'.repeat(32)).set.get('count')).toBe(39n);
    expect(() => act('REMOVE a;'.repeat(33))).toThrow('at most 32 statements');
  });

  it('stops an action that multiplies a string', () => {
    expect(() => act('SET a = a+a+a+a+a+a+a+a;'.repeat(32), message({ a: 'x' }))).toThrow(
      'grew beyond 32768',
    );
  });

  it('answers a LIKE that would keep a regular expression busy for ever', () => {
    const long = message({ a: 'a'.repeat(32_000) });
    expect(filter(`a LIKE '${'%a'.repeat(500)}%b'`)(long)).toBe(false);
    expect(() => filter('a LIKE a')(long)).toThrow('The pattern of LIKE has 32000 characters');
  });
});

describe('for any input', () => {
  const quote = (text: string) => `'${text.replaceAll("'", "''")}'`;
  const textOf = (...units: string[]) => fc.string({ unit: fc.constantFrom(...units), maxLength: 8 });

  it('reads back every quoted name and string', () => {
    const text = fc.oneof(fc.string({ unit: 'binary' }), textOf("'", '"', '[', ']', ' ', 'a'));
    fc.assert(
      fc.property(text, text, (name, value) => {
        const target = { system: {}, user: new Map([[name, value]]) };
        const names = [`[${name.replaceAll(']', ']]')}]`, `"${name.replaceAll('"', '""')}"`];
        return names.every((quoted) => filter(`${quoted} = ${quote(value)}`)(target));
      }),
      seeded,
    );
  });

  it('agrees with a regular expression on LIKE', () => {
    const translate = (part: string) => ({ '%': '.*', _: '.', '!': '' })[part] ?? part.slice(-1);
    fc.assert(
      fc.property(
        textOf('a', 'a', 'b', '%', '\n'),
        textOf('a', 'b', '%', '%', '%', '_', '!', '\n'),
        (text, pattern) => {
          const expected = new RegExp(`^${pattern.replace(/!?[^]/g, translate)}$`).test(text);
          return filter(`${quote(text)} LIKE ${quote(pattern)} ESCAPE '!'`)(order) === expected;
        },
      ),
      { ...seeded, numRuns: 5000 },
    );
  });

  it('follows three-valued logic and its precedence', () => {
    // With false 0, unknown 1 and true 2, AND is the minimum and OR the maximum.
    type Term = { sql: string; value: number };
    const join = (word: string, pick: (...values: number[]) => number) => (terms: Term[]) => ({
      sql: terms.map(({ sql }) => sql).join(` ${word} `),
      value: pick(...terms.map(({ value }) => value)),
    });
    const few = (term: fc.Arbitrary<Term>) => fc.array(term, { minLength: 1, maxLength: 2 });
    const { or } = fc.letrec<Record<'or' | 'and' | 'atom', Term>>((tie) => ({
      or: few(tie('and')).map(join('OR', Math.max)),
      and: few(tie('atom')).map(join('AND', Math.min)),
      atom: fc.oneof(
        { maxDepth: 2 },
        fc.constantFrom({ sql: '1=0', value: 0 }, { sql: 'x=1', value: 1 }, { sql: '1=1', value: 2 }),
        tie('atom').map(({ sql, value }) => ({ sql: `NOT ${sql}`, value: 2 - value })),
        tie('or').map(({ sql, value }) => ({ sql: `(${sql})`, value })),
      ),
    }));
    fc.assert(
      fc.property(or, ({ sql, value }) => truth(sql) === [false, 'unknown', true][value]),
      seeded,
    );
  });

  it('calculates with 64-bit integers exactly, or fails', () => {
    const integer = fc.oneof(fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), fc.bigInt(-9n, 9n));
    fc.assert(
      fc.property(integer, integer, integer, (a, b, c) => {
        const run = () => act(`SET x = ${a} - ${b} * ${c}`).set.get('x');
        if ([b * c, a - b * c].every((step) => BigInt.asIntN(64, step) === step))
          expect(run()).toBe(a - b * c);
        else expect(run).toThrow(FilterEvaluationError);
      }),
      seeded,
    );
  });

  it('throws only its own two errors on mutated rules and noise', () => {
    const rules = [
      "count + 1 > price AND NOT colour IN ( 'a' , note ) OR due - due <= sys.TimeToLive",
      "p ( colour ) LIKE colour ESCAPE '!' OR EXISTS ( rush ) AND - count % price = 1",
      'SET count = price * 2 ; SET due = due + 1.5 SET sys.TimeToLive = price REMOVE note',
      "SET rush = count / 1 SET price = colour + '' SET sys.Label = newid ( )",
    ].map((rule) => rule.split(' '));
    const word = fc.oneof(
      {
        weight: 9,
        arbitrary: fc.constantFrom(...rules.flat(), '', 'NULL', '0', '0.0', '1E308', '@', "'", '['),
      },
      { weight: 1, arbitrary: fc.string({ unit: 'binary', maxLength: 3 }) },
    );
    const outcomes = new Set<string>();
    fc.assert(
      fc.property(
        fc.constantFrom(...rules),
        fc.array(fc.tuple(fc.nat(), word), { maxLength: 3 }),
        (rule, edits) => {
          const words = [...rule];
          for (const [index, replacement] of edits) words[index % words.length] = replacement;
          let run;
          try {
            run =
              rule[0] === 'SET' ? compileAction({ expression: words.join(' ') }) : filter(words.join(' '));
            run(order);
            outcomes.add('ran');
          } catch (error) {
            if (!(error instanceof (run ? FilterEvaluationError : FilterSyntaxError))) throw error;
            outcomes.add(error.name);
          }
        },
      ),
      { ...seeded, numRuns: 5000 },
    );
    expect([...outcomes].sort()).toEqual(['FilterEvaluationError', 'FilterSyntaxError', 'ran']);
  });
});
