-- Users' tables on PostgreSQL: the catalog queries and blocks that replace or append rows.
-- `path` is a table's qualified name as the tuple (schema, table).
{% import 'engines/postgresql/table_macros.sql' as macros %}

{% macro cast_to_regclass(table) -%}
CAST({{ literal(table) }} AS REGCLASS)
{%- endmacro %}

-- name: list_dependent_objects(path) -> (dependent_object)
-- List the dependent objects and properties that recreating the table would lose or change.
{{ macros.select_dependent_objects(cast_to_regclass(quote(*path))) }}

-- name: list_declared_types(table) -> (column_name, declared_type)
-- List the table's columns with their complete types, such as numeric(10,2).
SELECT attname, format_type(atttypid, atttypmod)
FROM pg_catalog.pg_attribute
WHERE attrelid = {{ cast_to_regclass(table) }} AND attnum > 0 AND NOT attisdropped

-- name: lock_replaced_table(path) -> (staging_schema)
-- Lock the table before the transaction takes its snapshot, and choose the staging schema.
{{ macros.lock_table(quote(*path)) }};
SELECT {{ macros.choose_staging_schema(literal(path[-2])) }}

-- name: replace_table(table, staged)
-- Replace the table's rows with the staged rows, and drop the staging table.
DO {{ macros.replace_table(literal(table), literal(staged)) | dollar_quote }}

-- name: insert_rows(path, staged, values) -> (row_count)
-- Insert the staged rows. `values` maps each column's name to an expression on `staged`.
{% set insert %}
INSERT INTO {{ quote(*path) }} ({{ values | map('quote') | join(', ') }})
SELECT {{ values.values() | join(', ') }} FROM {{ staged }}
{% endset %}
{% set block %}
DECLARE
    target_table REGCLASS := {{ literal(quote(*path)) }};
    staged_table REGCLASS := {{ literal(staged) }};
    insert_columns TEXT[] := ARRAY[
        {% for name in values %}
        quote_ident({{ literal(name) }}){{ ',' if not loop.last }}
        {% endfor %}
    ];
    insert_values TEXT[] := ARRAY[
        {% for value in values.values() %}
        {{ literal(value) }}{{ ',' if not loop.last }}
        {% endfor %}
    ];
    inserted_count BIGINT;
BEGIN
    EXECUTE {{ literal(insert) }};
    GET DIAGNOSTICS inserted_count = ROW_COUNT;
    -- Return the row count in a setting: DO returns no rows, and a rule can reject RETURNING.
    PERFORM set_config('sqlml.inserted_count', CAST(inserted_count AS TEXT), true);
    {{ macros.advance_sequences(
        'target_table', 'staged_table', 'insert_columns', 'insert_values'
    ) | indent }};
END
{% endset %}
DO {{ block | dollar_quote }};
SELECT CAST(current_setting('sqlml.inserted_count') AS BIGINT)
