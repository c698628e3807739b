-- A model's stored functions: the parts that both engines share.
--
-- An internal table function computes the result for one set of inputs, and numbers its rows in the
-- column `place`. A public function, such as NAME_score, selects some of its rows and columns.
-- The DDL is in engines/duckdb/functions.sql and engines/postgresql/functions.sql.
{% from 'common/features/reading.sql' import parse_argument %}

{# Select exactly the `columns` that a table function declares, in their declared types. #}
{% macro cast_columns(columns, relation) -%}
SELECT
    {% for column in columns %}
    CAST({{ column.name }} AS {{ column.type }}) AS {{ column.name }}{{ ',' if not loop.last }}
    {% endfor %}
FROM {{ relation }} AS result_rows
{%- endmacro %}

-- name: select_function_result(function, call, condition) -> (...)
{#
    The query of a public function. `call` calls its table function, and `condition` is optional.
    Every column is qualified, because a DuckDB parameter of the same name would shadow it.
#}
SELECT
    {% for column in function.columns %}
    {% set source_column = function.renamed.get(column.name, column.name) %}
    CAST(_sqlml_result.{{ source_column }} AS {{ column.type }}) AS {{ column.name }}
        {{- ',' if not loop.last }}
    {% endfor %}
FROM {{ call }} AS _sqlml_result
{% if function.first_only %}
WHERE _sqlml_result.place = 1{{ ' AND ' ~ condition if condition }}
{% else %}
{% if condition %}
WHERE {{ condition }}
{% endif %}
ORDER BY _sqlml_result.place
{% endif %}

-- name: parse_input(text, argument) -> expression
{# Cast `text`, from JSON or Python, to the type of `argument`, regardless of session settings. #}
{{ parse_argument(text, argument) }}
