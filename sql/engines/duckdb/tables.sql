-- Users' tables on DuckDB: the catalog queries and inserts that replace or append rows.
-- `path` is a table's name in parts: (schema, table) or (database, schema, table).
{% set TABLE_KEY = 'database_name, schema_name, table_name' %}

{# A temporary table takes precedence over a permanent table of the same name. #}
{% macro select_table(path) %}
SELECT {{ TABLE_KEY }}, comment AS table_comment
FROM duckdb_tables()
WHERE (schema_name, table_name) = ({{ literal(path[-2]) }}, {{ literal(path[-1]) }})
    AND database_name IN ({{ literal(path[0]) if path[2:] else "current_database(), 'temp'" }})
ORDER BY temporary DESC
LIMIT 1
{% endmacro %}

-- name: list_dependent_objects(path) -> (dependent_object)
-- List the dependent objects and properties that recreating the table would lose or could break.
WITH target AS (
    {{ select_table(path) | indent }}
),
table_columns AS (
    SELECT * FROM duckdb_columns() JOIN target USING ({{ TABLE_KEY }})
),
-- DuckDB does not track view dependencies, so parse each view whose SQL contains the table name.
view_nodes AS (
    SELECT views.schema_name AS view_schema, view_name, nodes.value AS node
    FROM duckdb_views() AS views
    JOIN target ON NOT internal AND views.database_name IN (target.database_name, 'temp')
        AND regexp_matches(
            lower(sql),
            '\W' || regexp_escape(lower({{ literal(path[-1] | replace('"', '""')) }})) || '(\W|$)'
        ),
    json_tree(json_serialize_sql(regexp_replace(sql, '^([^"]|"[^"]*")*? AS ', ''))) AS nodes
    WHERE nodes.type = 'OBJECT'
)
SELECT 'constraint ' || constraint_name
FROM duckdb_constraints() JOIN target USING ({{ TABLE_KEY }})
UNION
SELECT 'index ' || index_name FROM duckdb_indexes() JOIN target USING ({{ TABLE_KEY }})
UNION
SELECT 'trigger ' || trigger_name FROM duckdb_triggers() JOIN target USING ({{ TABLE_KEY }})
UNION
SELECT 'default value for column ' || column_name FROM table_columns
WHERE column_default IS NOT NULL
UNION
SELECT 'its comments' FROM table_columns WHERE coalesce(comment, table_comment) IS NOT NULL
UNION
SELECT 'view ' || view_name
FROM view_nodes, target
WHERE (node ->> 'type') = 'BASE_TABLE'
    AND lower(node ->> 'table_name') = lower(table_name)
    AND (
        lower(node ->> 'schema_name') IN (lower(schema_name), lower(database_name))
        OR (node ->> 'schema_name') = '' AND schema_name IN (view_schema, current_schema())
    )
ORDER BY 1

-- name: list_declared_types(table) -> (column_name, declared_type)
-- List the table's columns with their complete types, such as DECIMAL(10,2).
SELECT column_name, CASE column_type WHEN 'VARCHAR' THEN 'TEXT' ELSE column_type END
FROM (DESCRIBE {{ table }})

-- name: list_columns_without_default(path) -> (column_name)
-- List the columns that an INSERT would fill with NULL. A generated column has a default.
SELECT column_name
FROM (DESCRIBE {{ quote(*path) }})
WHERE "default" IS NULL AND column_name NOT IN (
    SELECT column_name FROM duckdb_columns()
    WHERE is_generated
        AND (schema_name, table_name) = ({{ literal(path[-2]) }}, {{ literal(path[-1]) }})
)

-- name: insert_rows(path, staged, values) -> (row_count)
-- Insert the staged rows. `values` maps each column's name to an expression on `staged`.
INSERT INTO {{ quote(*path) }} ({{ values | map('quote') | join(', ') }})
SELECT {{ values.values() | join(', ') }} FROM {{ staged }}

-- name: list_sequences(path)
--     -> (column_name, sequence_name, next_value, increment_by, min_value, max_value)
-- List the numeric columns whose default is nextval(sequence), each with its sequence.
WITH target AS (
    {{ select_table(path) | indent }}
),
defaults AS (
    SELECT
        database_name, schema_name AS table_schema, column_name,
        regexp_extract(lower(column_default), '^nextval\(''(.*)''\)$', 1) AS argument
    FROM duckdb_columns() JOIN target USING ({{ TABLE_KEY }})
    WHERE regexp_matches(data_type, '^(U?[A-Z]*INT(EGER)?|DECIMAL\(.*\))$')
),
sequences AS (
    SELECT
        *,
        -- Parse the next value from the definition: last_value is NULL before the first call.
        CAST(regexp_extract(sql, ' START (-?\d+) (NO )?CYCLE;$', 1) AS BIGINT) AS next_value,
        [database_name, schema_name, sequence_name] AS name_parts
    FROM duckdb_sequences()
)
SELECT
    column_name,
    array_to_string(['"' || replace(part, '"', '""') || '"' FOR part IN name_parts], '.')
        AS sequence_name,
    next_value, increment_by, min_value, max_value
FROM defaults
JOIN sequences ON sequences.database_name IN (defaults.database_name, current_database())
WHERE replace(argument, '"', '') IN (
    lower(sequence_name),
    lower(schema_name || '.' || sequence_name),
    lower(sequences.database_name || '.' || sequence_name),
    lower(array_to_string(name_parts, '.'))
)
-- An unqualified name resolves in the table's schema first.
QUALIFY row_number() OVER (
    PARTITION BY column_name
    ORDER BY
        sequences.database_name <> defaults.database_name,
        schema_name <> table_schema,
        schema_name <> current_schema()
) = 1

-- name: advance_sequence(staged, value, sequence_name, next_value, increment_by, min_value,
--     max_value) -> (last_value)
-- Advance the sequence past the last inserted value, in multiples of `increment_by`.
WITH inserted AS (
    SELECT
        (CAST({{ value }} AS HUGEINT) - ({{ next_value }})) * sign({{ increment_by }}) AS distance
    FROM {{ staged }}
    WHERE {{ value }} BETWEEN {{ min_value }} AND {{ max_value }}
),
farthest AS MATERIALIZED (
    SELECT max(distance) // abs({{ increment_by }}) AS step_count
    FROM inserted
    HAVING max(distance) >= 0
)
SELECT setval(
    {{ literal(sequence_name) }}, CAST({{ next_value }} + step_count * {{ increment_by }} AS BIGINT)
)
FROM farthest
