import type { Database, Row } from '../postgres/database.js';

export interface TypeOrmManager {
  readonly queryRunner?: { readonly isTransactionActive: boolean };
  query(sql: string, parameters: string[]): Promise<Row[]>;
}

export interface TypeOrmDataSource {
  readonly manager: TypeOrmManager;
  readonly driver: object;
  transaction<Result>(work: (manager: TypeOrmManager) => Promise<Result>): Promise<Result>;
}

/** For a `DataSource`. A transaction is its `EntityManager`, which a `QueryRunner` has as `manager`. */
export function fromTypeOrm(dataSource: TypeOrmDataSource): Database<TypeOrmManager> {
  return {
    // The driver has its pool only once the data source is initialized.
    get poolSize() {
      return (dataSource.driver as { master?: { options?: { max?: number } } }).master?.options?.max;
    },
    transaction: (work) => dataSource.transaction(work),
    isTransaction: (handle) => (handle as TypeOrmManager).queryRunner?.isTransactionActive === true,
    query: (manager, sql, parameters) => (manager ?? dataSource.manager).query(sql, parameters),
  };
}
