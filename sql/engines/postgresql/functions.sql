-- A model's stored functions on PostgreSQL.
--
-- A replaced function takes effect immediately, but rows follow the caller's snapshot. So a
-- function stores no weights, and must return a correct result under an older or a newer snapshot.
--
-- Steps:
-- 1. rename_obsolete_functions, if a new definition changes their declarations
-- 2. create_table_function, for each internal table function
-- 3. install_inline_expression, for a tabular model
-- 4. create_public_function, for each overload
-- 5. secure_functions
{% from 'serving/functions.sql' import cast_columns %}
{% from 'versions/macros.sql' import select_predecessor %}

{# PostgreSQL allows 100 parameters, and _NAME__bound needs two for `numbers` and `lookups`. #}
{% set MAX_BOUND_INPUTS = 98 %}

{% macro list_types(parameters) -%}
{{ parameters | map(attribute='type') | join(', ') }}
{%- endmacro %}

{% macro declare_result(columns) -%}
RETURNS TABLE (
    {% for column in columns %}
    {{ column.name }} {{ column.type }}{{ ',' if not loop.last }}
    {% endfor %}
)
{%- endmacro %}

{% macro declare_text_settings() -%}
{% for setting, value in text_settings.items() %}
SET {{ setting }} = {{ value }}{{ '\n' if not loop.last }}
{%- endfor %}
{%- endmacro %}

{# Render the CREATE FUNCTION header of an internal table function, which is SECURITY DEFINER. #}
{% macro declare_table_function(name, parameters, columns, estimated_rows) -%}
CREATE OR REPLACE FUNCTION sqlml.{{ name }}({{ list_types(parameters) }})
{{ declare_result(columns) }}
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER ROWS {{ estimated_rows }}
SET search_path = pg_catalog, pg_temp
SET jit = off
{{ declare_text_settings() }}
{%- endmacro %}

{# Define the one-row CTE _sqlml_inputs. If `parsed_json` is set, `inputs` are extracted from the
   parsed JSON object. #}
{% macro define_inputs(inputs, parsed_json) -%}
WITH _sqlml_inputs AS (
    SELECT
        {% for input in inputs %}
        {{ input }} AS input_{{ loop.index }},
        {% endfor %}
        1 AS row_id
    {% if parsed_json %}
    FROM (SELECT {{ parsed_json }}) AS parsed (_sqlml_parsed)
    {% endif %}
)
{%- endmacro %}

{# A model's name cannot contain $, so the prefix matches only this model's obsolete functions. #}
{% macro get_obsolete_prefix(model) %}_{{ model }}$retired_{% endmacro %}

{% macro select_obsolete_functions(model) -%}
SELECT oid, proname
FROM pg_catalog.pg_proc
WHERE pronamespace = CAST('sqlml' AS regnamespace)
    AND starts_with(proname, '{{ get_obsolete_prefix(model) }}')
{%- endmacro %}

{# An array literal of `names` and of the obsolete functions that match the LIKE `pattern`. #}
{% macro append_obsolete_names(names, model, pattern) -%}
{% call dynamic_sql() %}
SELECT quote_literal(CAST('{ {{- names | join(',') -}} }' AS TEXT[]) || ARRAY(
    SELECT CAST(proname AS TEXT)
    FROM (
        {{ select_obsolete_functions(model) | indent(8) }}
    ) AS functions
    WHERE proname LIKE '{{ pattern }}'
))
{% endcall %}
{%- endmacro %}

-- name: rename_obsolete_functions(model, functions)
{# Drop the previously renamed functions, then rename `functions`: running calls may need them. #}
DO {% filter dollar_quote %}

DECLARE
    retired TEXT := (
        SELECT string_agg(CAST(CAST(oid AS regprocedure) AS TEXT), ', ')
        FROM (
            {{ select_obsolete_functions(model) | indent(12) }}
        ) AS functions
    );
BEGIN
    IF retired IS NOT NULL THEN
        EXECUTE 'DROP FUNCTION ' || retired;
    END IF;
    {% for function in functions %}
    {% set signature %}
    sqlml.{{ function.name }}({{ function.parameters | map('last') | join(', ') }})
    {% endset %}
    {% set suffix = '_inspect' if function.needs_inspect else '' %}
    IF to_regprocedure({{ literal(signature | trim) }}) IS NOT NULL THEN
        ALTER FUNCTION {{ signature | trim }}
        RENAME TO {{ get_obsolete_prefix(model) }}{{ loop.index }}{{ suffix }};
    END IF;
    {% endfor %}
END
{% endfilter %}

-- name: create_table_function(model, name, parameters, columns, inputs, parsed_json, branches,
--     version_variable, installed_version_id)
{#
    The function reads the live version once, in the caller's snapshot. `branches` maps each query
    to the numbers of the definitions that it serves, so any compatible version can be live.
#}
{{ declare_table_function(name, parameters, columns, estimated_rows=20) }}
SET plan_cache_mode = force_generic_plan
-- Disable hash and merge joins to force index lookups, because a call has only one input row.
SET enable_hashjoin = off
SET enable_mergejoin = off
SET random_page_cost = 0.1
AS {% filter dollar_quote %}

#variable_conflict use_column
DECLARE
    {{ version_variable }} BIGINT;
    _sqlml_definition INTEGER;
BEGIN
    SELECT versions.version_id, versions.definition INTO {{ version_variable }}, _sqlml_definition
    FROM sqlml._models AS models
    JOIN sqlml._versions AS versions ON versions.version_id = models.live_version_id
    WHERE models.model = '{{ model }}';

    -- If a concurrent promotion made a version live whose definition is not in `branches`, fall
    -- back to the previous live version.
    IF {{ version_variable }} > {{ installed_version_id }}
        AND _sqlml_definition NOT IN ({{ branches.values() | sum(start=[]) | join(', ') }})
    THEN
        SELECT version_id, definition INTO {{ version_variable }}, _sqlml_definition
        FROM sqlml._versions
        WHERE version_id = ({{ select_predecessor(literal(model)) }});
    END IF;

    CASE
    {% for query, definitions in branches.items() %}
    WHEN _sqlml_definition IN ({{ definitions | join(', ') }}) THEN
        RETURN QUERY
        {{ define_inputs(inputs, parsed_json) | indent(8) }}
        {{ cast_columns(columns, query) | indent(8) }};
    {% endfor %}
    ELSE
        RAISE 'This transaction sees no live version of the model "{{ model }}". '
            'Start a new one, or promote a version.';
    END CASE;
END
{% endfilter %}

-- name: install_inline_expression(model, version_id, parameters, result_type, expression,
--     fallback_query, has_constants, formats_values)
{# sqlml._install_formula creates _NAME__formula, and returns the constants of `expression`. #}
UPDATE sqlml._models SET (numbers, lookups) = (
    SELECT * FROM sqlml._install_formula(
        '{{ model }}',
        {{ version_id }},
        ARRAY[
            {%- for each in parameters %}{{ literal(each.type) }}{{ ', ' if not loop.last }}
            {%- endfor -%}
        ],
        {{ literal(result_type) }},
        sqlml._inline_lookups({{ render_text_expression(expression) | indent(8) }}),
        {{ literal(fallback_query) }},
        {{ has_constants }}
    )
)
WHERE model = '{{ model }}'
{%- if formats_values %};

-- SET clauses add overhead to each call, so add text_settings only if formats_values is true.
ALTER FUNCTION sqlml._{{ model }}__formula({{ list_types(parameters) }})
{{ declare_text_settings() }}
{% endif %}

-- name: create_public_function(name, parameters, function, body)
CREATE OR REPLACE FUNCTION sqlml.{{ name }}(
    {%- for each in parameters %}{{ quote(each.name) }} {{ each.type }}{{ ', ' if not loop.last }}
    {%- endfor -%}
)
{% if function.returns_table %}
{{ declare_result(function.columns) }}
{% else %}
RETURNS {{ function.columns[0].type }}
{% endif %}
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    {{ 'SELECT ' if not body.startswith('SELECT') }}{{ body | indent }};
END

-- name: secure_functions(model, names, inspect_names)
{# An obsolete function keeps its privileges, because running calls may still use it. #}
CALL sqlml._secure(
    '{{ model }}',
    {{ append_obsolete_names(names, model, '%') }},
    {{ append_obsolete_names(inspect_names, model, '%inspect') }}
)

-- name: list_function_dependents(names) -> (description)
-- List the objects that depend on these functions.
SELECT DISTINCT regexp_replace(pg_describe_object(classid, objid, 0), '^rule _RETURN on ', '')
FROM pg_catalog.pg_depend
JOIN pg_catalog.pg_proc ON refclassid = CAST('pg_proc' AS regclass) AND refobjid = pg_proc.oid
WHERE pronamespace = CAST('sqlml' AS regnamespace)
    AND proname IN ('{{ names | join("', '") }}')
ORDER BY 1

-- name: drop_function(name, parameters)
DROP FUNCTION IF EXISTS sqlml.{{ name }}({{ list_types(parameters) }})

-- name: drop_inline_expression(model, parameters)
{% set types = list_types(parameters) %}
DROP FUNCTION IF EXISTS
    sqlml._{{ model }}__formula({{ types }}),
    {% if parameters | length <= MAX_BOUND_INPUTS %}
    sqlml._{{ model }}__bound({{ types }}, DOUBLE PRECISION[], JSONB[]),
    {% endif %}
    sqlml._{{ model }}__checked({{ types }});
DROP SEQUENCE IF EXISTS sqlml._{{ model }}__serving
