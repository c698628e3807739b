-- A model's stored functions on DuckDB, as macros.
--
-- DuckDB resolves the names in a macro's body in the caller's current database, which need not be
-- the one that stores the model. So each group of functions has a marker type with a unique name.
-- A public macro finds the schema that contains its marker, and passes it to the table function.
--
-- Steps:
-- 1. replace_marker_type
-- 2. create_table_function, for each internal table function
-- 3. create_public_function, whose body is an inline expression or select_with_inputs
{% from 'serving/functions.sql' import cast_columns %}

{# In a subquery, DuckDB resolves SESSION_FUNCTIONS as functions, even if a column has the name. #}
{% set SESSION_FUNCTIONS = [
    'user', 'current_user', 'session_user', 'current_role', 'current_catalog', 'current_schema',
] %}
{% set CLOCK_FUNCTIONS = [
    'current_date', 'current_time', 'current_timestamp', 'localtime', 'localtimestamp',
] %}

{% macro quote_identifier(name) %}'"' || replace({{ name }}, '"', '""') || '"'{% endmacro %}

{#
    The qualified name of the sqlml schema that contains the type `marker`, as a constant.
    No scalar function lists the attached databases, and query() accepts no subquery. But if the
    current database lacks the type, the binder's error lists its full name in `candidates`.
#}
{% macro find_marked_schema(marker) -%}
{% set probe %}
'SELECT CAST(NULL AS ' || {{ quote_identifier('current_database()') }} || '.sqlml.{{ marker }})'
{%- endset %}
{% set database -%}
coalesce(
    nullif(regexp_extract(
        json_serialize_plan({{ probe }}) ->> 'candidates',
        '^(.*?)[.]sqlml[.]{{ marker }}', 1
    ), ''),
    current_database()
)
{%- endset %}
{{ quote_identifier(database) }} || '.sqlml'
{%- endmacro %}

{# Call the table function `name` in `schema`. The cast fails if the type `marker` is missing. #}
{% macro render_call(name, schema, marker) -%}
query(replace(
    'FROM <schema>.{{ name }}($schema$<schema>$schema$) WHERE CAST(true AS <schema>.{{ marker }})',
    '<schema>',
    {{ schema | indent }}
))
{%- endmacro %}

-- name: replace_marker_type(prefix, name)
{# Drop the marker types that start with `prefix`. Create the type `name`, unless it is none. #}
{% call dynamic_sql() %}
SELECT coalesce(string_agg('DROP TYPE IF EXISTS sqlml.' || type_name || ';', ' '), '')
FROM duckdb_types()
WHERE database_name = current_database() AND schema_name = 'sqlml'
    AND {{ regexp_matches('type_name', '^' ~ prefix ~ '_[0-9a-f]+$') }}
{% endcall %}
{% if name %}

CREATE TYPE IF NOT EXISTS sqlml.{{ name }} AS BOOLEAN
{% endif %}

-- name: create_table_function(name, schema_parameter, columns, query)
{#
`query` reads the calling macro's CTE _sqlml_inputs, which is undefined at creation time. CREATE
MACRO stops binding at the first parameter reference, so reference `schema_parameter` first.
#}
{% set relations %}
(SELECT {{ schema_parameter }} IS NULL) AS _sqlml_first, {{ query }}
{%- endset %}
CREATE OR REPLACE MACRO sqlml.{{ name }}({{ schema_parameter }}) AS TABLE
{{ cast_columns(columns, relations) }}

-- name: call_from_table_function(name, schema_parameter, marker) -> expression
{{ render_call(name, schema_parameter, marker) }}

-- name: call_from_public_function(name, first_parameter, marker) -> expression
{#
    CREATE MACRO binds the body up to the first use of a parameter, and rejects any earlier column
    that has a parameter's name. So a relation that uses `first_parameter` precedes the call.
#}
(SELECT typeof({{ first_parameter }}) AS _sqlml_type),
{{ render_call(name, find_marked_schema(marker), marker) }}

-- name: select_with_inputs(parameter_names, values, arguments, inputs, parsed_json, query)
--     -> (...)
{#
    Evaluate the arguments in a first CTE, where no column of `query` is in scope to capture them.
    Its WHERE clause makes DuckDB reject a window function or count(*) as an argument, which it
    would otherwise compute over this single row.

    Two columns with the name of a session function make that bare name ambiguous. The aliases
    turn DuckDB's error into the advice to qualify it. Clock functions are useful arguments, so they
    are rejected only if a parameter has the same name.
#}
{% set shadowed_names = CLOCK_FUNCTIONS | select('in', parameter_names) | list %}
{% set reserved_names = SESSION_FUNCTIONS + shadowed_names %}
{% set reserved_columns %}
(SELECT {% for name in reserved_names %}0 AS "{{ name }}"{{ ', ' if not loop.last }}{% endfor %})
{%- endset %}
WITH _sqlml_inputs AS (
    SELECT
        {% for argument in arguments %}
        CAST({{ inputs[loop.index0] }} AS {{ argument.type }}) AS input_{{ loop.index }},
        {% endfor %}
        1 AS row_id
    FROM
        {% if parsed_json %}
        (SELECT {{ parsed_json }} AS _sqlml_parsed),
        {% endif %}
        {{ reserved_columns }} AS "<its table>",
        {{ reserved_columns }} AS "<its table's alias>"
    {% for value in values %}
    {{ 'WHERE' if loop.first else '    AND' }} ({{ value }} IS NULL) IS NOT NULL
    {% endfor %}
)
{{ query }}

-- name: create_public_function(name, parameters, function, body)
CREATE OR REPLACE MACRO sqlml.{{ name }}({{ parameters | join(', ') }})
AS {{ 'TABLE ' if function.returns_table }}(
    {% if function.returns_table and function.first_only %}
    {# Without this optimization barrier, DuckDB's optimizer can fail on a correlated call. #}
    WITH _sqlml_row AS MATERIALIZED (
        {{ body | indent(8) }}
    )
    SELECT * FROM _sqlml_row
    {% else %}
    {{ body | indent }}
    {% endif %}
)

-- name: list_function_dependents(names) -> (description)
-- List the views and macros that call these functions.
{# DuckDB does not track these dependencies, so search each definition, without its strings. #}
{% set call = '(?i)(^|[^\\w])(' ~ names | join('|') ~ ')"?\\(' %}
{% set identifier_or_string = "(\"[^\"]*\")|'[^']*'" %}
SELECT 'view ' || schema_name || '.' || view_name
FROM duckdb_views()
WHERE NOT internal
    AND {{ regexp_matches(replace_all('sql', identifier_or_string, '\\1'), call) }}
UNION
SELECT 'macro ' || schema_name || '.' || function_name
FROM duckdb_functions()
WHERE NOT internal
    AND {{ regexp_matches(replace_all('macro_definition', identifier_or_string, '\\1'), call) }}
ORDER BY 1

-- name: drop_function(name, returns_table)
DROP MACRO {{ 'TABLE ' if returns_table }}IF EXISTS sqlml.{{ name }}
