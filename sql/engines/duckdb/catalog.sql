-- Catalog queries that DuckDB's backend executes.

-- name: list_relations()
--     -> (table_catalog, table_schema, table_name, is_table, search_order, is_local)
-- List the tables and views that a source can name.
SELECT
    table_catalog,
    table_schema,
    table_name,
    table_type <> 'VIEW' AS is_table,
    CASE
        WHEN table_catalog = 'temp' THEN 0
        WHEN table_catalog = current_database() AND table_schema = current_schema() THEN 1
        WHEN in_search_path(table_catalog, table_schema) THEN 2
    END AS search_order,
    table_catalog IN (current_database(), 'temp') AS is_local
FROM information_schema.tables

-- name: find_slow_optimizer() -> (name)
-- Find the optimizer partial_aggregate_pushdown, which is slow on queries with many sums.
-- Return no row if the user has disabled optimizers or locked the configuration.
SELECT name
FROM duckdb_optimizers()
WHERE name = 'partial_aggregate_pushdown'
    AND current_setting('disabled_optimizers') = ''
    AND NOT current_setting('lock_configuration')

-- name: list_key_columns(table) -> (row)
-- List the columns that form a single-column primary key, unique key or foreign key.
SELECT constraint_column_names[1]
FROM duckdb_constraints()
WHERE database_name = {{ literal(table.catalog) }}
    AND schema_name = {{ literal(table.schema) }}
    AND table_name = {{ literal(table.name) }}
    AND constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY')
    AND len(constraint_column_names) = 1
