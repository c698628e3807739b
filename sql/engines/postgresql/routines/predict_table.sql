-- Batch prediction without Python: CALL sqlml.predict_table(...).
{% from 'common/features/reading.sql' import cast_to_double, parse_number %}
{% from 'common/features/parsing.sql' import parse_typed_text %}
{% import 'engines/postgresql/table_macros.sql' as replacing %}
{% set PARSED_TYPES = ['BOOLEAN', 'DATE', 'TIMESTAMP', 'TIMESTAMPTZ', 'TIME', 'INTERVAL'] %}

{#
    A template for format() that converts a source column (%1$I) to its input's type (%2$s).
    It reads pg_type's row for the column, and the input's `type`.
#}
{% macro select_conversion_template() -%}
{% set text = 'CAST(%1$I AS TEXT)' %}
CASE
    WHEN typoutput = CAST('cash_out' AS regproc) THEN 'CAST(CAST(%I AS NUMERIC) AS %s)'  -- money
    WHEN pg_type.oid = CAST('numeric' AS regtype) AND type = 'DOUBLE PRECISION'
        THEN {{ literal(cast_to_double('%1$I', {'type': 'numeric', 'is_money': false})) }}
    WHEN typcategory <> 'S' OR type = 'TEXT' THEN 'CAST(%I AS %s)'
    WHEN type = 'DOUBLE PRECISION' THEN {{ literal(parse_number(text, '%1$L')) }}
    WHEN type ~* '^(SMALLINT|INTEGER|BIGINT|.*, ?0[)])$'
        THEN {{ literal('CAST(' ~ parse_number(text, '%1$L', is_whole=true) ~ ' AS %2$s)') }}
    {% for type in PARSED_TYPES %}
    {# COLUMN_NAME is a placeholder, because the column's name is known only at run time. #}
    {% set argument = {'name': 'COLUMN_NAME', 'type': type,
        'has_time_zone': type == 'TIMESTAMPTZ'} %}
    {% set parsed = parse_typed_text(text, argument) | replace('COLUMN_NAME', "' || %1$L || '") %}
    WHEN CAST(type AS regtype) = CAST('{{ type }}' AS regtype) THEN {{ literal(parsed) }}
    {% endfor %}
    ELSE 'CAST(nullif(trim(%I), '''') AS %s)'
END
{%- endmacro %}

-- name: create_replace_table()
-- Replace a table's rows with those of a staging table.
CREATE OR REPLACE PROCEDURE sqlml._replace_table(old REGCLASS, staged REGCLASS)
LANGUAGE plpgsql
SET extra_float_digits = 1
AS $$
{{ replacing.replace_table('old', 'staged') }}
$$

-- name: create_column_of()
-- Return the source column that matches the name exactly, or else its one case-insensitive match.
CREATE OR REPLACE FUNCTION sqlml._column_of(source REGCLASS, wanted TEXT) RETURNS TEXT
LANGUAGE plpgsql STABLE
SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    names TEXT[] := ARRAY(
        SELECT attname FROM pg_attribute
        WHERE attrelid = source AND attnum > 0 AND NOT attisdropped
            AND lower(attname) = lower(wanted)
    );
BEGIN
    IF wanted = ANY (names) THEN
        RETURN wanted;
    ELSIF cardinality(names) = 1 THEN
        RETURN names[1];
    END IF;
    RAISE 'There is no column "%" in %.', wanted, source USING ERRCODE = 'undefined_column';
END
$$

-- name: create_predict_table()
-- Predict every row of a table or view into a new table, with the caller's privileges.
CREATE OR REPLACE PROCEDURE sqlml.predict_table(
    model TEXT, source REGCLASS, into_table TEXT,
    keep TEXT[] DEFAULT NULL, replace BOOLEAN DEFAULT false
)
LANGUAGE plpgsql
SET lock_timeout = {{ get_job_settings(none)['lock_timeout'] }}
AS $$
#variable_conflict use_column
DECLARE
    live RECORD;
    path TEXT[] := parse_ident(into_table);
    existing_table REGCLASS := to_regclass(into_table);
    output_schema TEXT := coalesce(
        (
            SELECT nspname FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
            WHERE pg_class.oid = existing_table
        ),
        path[cardinality(path) - 1],
        current_schema()
    );
    output_table TEXT;
    inputs TEXT;
    score_arguments TEXT;
    kept_columns RECORD;
BEGIN
    PERFORM sqlml._require_model($1);
    SELECT version_id, definition, CAST(signature AS JSONB) -> 'arguments' AS arguments INTO live
    FROM sqlml._current_versions JOIN sqlml._definitions USING (model, definition)
    WHERE model = $1 AND is_live;
    IF NOT FOUND THEN
        RAISE 'The model "%" has no live version.', $1;
    ELSIF output_schema = 'sqlml' AND path[cardinality(path)] ~ '^(_|alembic_)' THEN
        RAISE 'The name % is reserved for sqlml. Choose another.', into_table;
    ELSIF source IS NULL OR into_table IS NULL THEN
        RAISE 'Name the source, and the table to write.' USING ERRCODE = 'null_value_not_allowed';
    ELSIF (SELECT relkind IN ('v', 'm') FROM pg_class WHERE oid = existing_table) THEN
        RAISE '% is a view. Choose another name.', existing_table
            USING ERRCODE = 'wrong_object_type';
    ELSIF existing_table IS NOT NULL AND replace IS NOT TRUE THEN
        RAISE 'The table % already exists. Choose another name, or give replace => true.',
            existing_table USING ERRCODE = 'duplicate_table';
    ELSIF existing_table IS NOT NULL THEN
        EXECUTE format('{{ replacing.lock_table('%s') }}', existing_table);
        output_table := format(
            '%I.sqlml_new_%s',
            {{ replacing.choose_staging_schema('output_schema') | indent(12) }},
            txid_current()
        );
    ELSE
        output_table := format('%I.%I', output_schema, path[cardinality(path)]);
    END IF;

    SELECT string_agg(format(
        {{ select_conversion_template() | indent(8) }} || ' AS input_%3$s',
        attname, CAST(type AS regtype), input_index
    ), ', ') INTO inputs
    FROM ROWS FROM (jsonb_to_recordset(live.arguments) AS (name TEXT, type TEXT))
        WITH ORDINALITY AS arguments (name, type, input_index)
    JOIN pg_attribute ON attrelid = source AND attname = sqlml._column_of(source, name)
    JOIN pg_type ON pg_type.oid = atttypid;

    -- Alias the columns of `keep` as kept_N during scoring, to avoid name collisions.
    SELECT
        coalesce(string_agg(format(', %I AS kept_%s', attname, kept_index), ''), '') AS renamed,
        coalesce(
            string_agg(format('kept_%s AS %I, ', kept_index, attname), '' ORDER BY kept_index), ''
        ) AS restored
    INTO kept_columns
    FROM unnest(coalesce(keep, ARRAY(
        SELECT CAST(attname AS TEXT) FROM pg_attribute
        WHERE attrelid = source AND attnum > 0 AND NOT attisdropped
        ORDER BY attnum
    ))) WITH ORDINALITY AS names (name, kept_index)
    CROSS JOIN sqlml._column_of(source, name) AS attname;

    BEGIN
        score_arguments := format(
            '%s, %L, %L, %L',
            live.version_id,
            format(
                '(SELECT %s%s FROM %s)', inputs, kept_columns.renamed,
                (pg_identify_object(CAST('pg_class' AS regclass), source, 0)).identity
            ),
            kept_columns.restored,
            output_table
        );
        CALL sqlml._call_procedure($1, live.definition, 'score', score_arguments);
    EXCEPTION WHEN duplicate_column THEN
        RAISE 'The new table would have a column twice (%). Choose the columns with keep.', SQLERRM
            USING ERRCODE = SQLSTATE;
    END;
    IF existing_table IS NOT NULL THEN
        CALL sqlml._replace_table(existing_table, CAST(output_table AS REGCLASS));
    END IF;
END
$$
