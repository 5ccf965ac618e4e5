/** A filter or action that cannot be added to a subscription. */
export class FilterSyntaxError extends Error {
  override readonly name = 'FilterSyntaxError';

  /** `offset` counts from 0 in the SQL text; the message counts from 1. */
  constructor(problem: string, offset?: number) {
    super(offset === undefined ? problem : `${problem} (at character ${offset + 1})`);
  }
}

/** A valid filter or action that cannot be applied to one particular message. */
export class FilterEvaluationError extends Error {
  override readonly name = 'FilterEvaluationError';
}
