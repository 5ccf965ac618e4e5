import type { ComponentChildren, VNode } from 'preact';

/** The heading, the classes of the cells, and what a cell shows. A column that is `false` is left out. */
export type Column<Row> = [heading: string, classes: string, cell: (row: Row) => ComponentChildren] | false;

interface TableProps<Row> {
  rows: Row[];
  columns: Column<Row>[];
  keyOf: (row: Row) => string;
  classOf?: (row: Row) => string;
}

/** A heading shares those classes of its cells that align the column, or hide it in a narrow window. */
const COLUMN_CLASS = /\b(number|wide|widest)\b/g;

export function Table<Row>({ rows, columns, keyOf, classOf }: TableProps<Row>): VNode {
  const shown = columns.filter((column) => column !== false);
  return (
    <table>
      <thead>
        <tr>
          {shown.map(([heading, classes]) => (
            <th key={heading} class={classes.match(COLUMN_CLASS)?.join(' ')}>
              {heading}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={keyOf(row)} class={classOf?.(row)}>
            {shown.map(([heading, classes, cell]) => (
              <td key={heading} class={classes}>
                {cell(row)}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
