-- Health checks: whether a stored version still works after changes to its types and functions.
--
-- Steps:
-- 1. check_enum_values: on PostgreSQL, for a model that has user-defined types.
-- 2. check_function_call: for each stored function.
{% from 'business_rules/references.sql' import select_known_values %}
{% from 'common/features/reading.sql' import normalize_level %}

{# KEY_COLUMNS maps a kind of stored key (item, user, series or id) to its (table, column). #}
{% set KEY_COLUMNS = {
    'item': ('_recommender_items', 'item'),
    'user': ('_recommender_histories', 'user_key'),
    'series': ('_series', 'series'),
    'id': ('_points', 'id'),
} %}

-- name: check_enum_values(columns, version_id) -> (message)
-- Check that each type still exists, and that each enum has the values that the version stores.
{#
A test call cannot detect a renamed enum value: it fails only if it returns the renamed label, and
treats a renamed level as unseen. `columns` lists (kind of stored value, column) pairs.
#}
WITH known_values AS (
    {{ select_known_values(version_id) | indent }}
),

stored_values (type_name, value) AS (
    {% for kind, column in columns %}
    {% if not loop.first %}
    UNION
    {% endif %}
    {% if kind in KEY_COLUMNS %}
    {% set table, key = KEY_COLUMNS[kind] %}
    SELECT {{ literal(column.type) }}, {{ as_text(key) }}
    FROM sqlml.{{ table }}
    WHERE version_id = {{ version_id }}
    {% else %}
    SELECT {{ literal(column.type) }}, value
    FROM known_values
    WHERE kind = '{{ kind }}' AND feature IN ({{ literal(column.name) }}, '')
    {% endif %}
    {% endfor %}
)

SELECT CASE
    WHEN pg_type.oid IS NULL THEN format('The type %s does not exist.', type_name)
    ELSE format('The type %s no longer has the value "%s".', type_name, value)
END
FROM stored_values
LEFT JOIN pg_catalog.pg_type ON pg_type.oid = to_regtype(type_name)
WHERE pg_type.oid IS NULL OR (
    typtype = 'e' AND value <> '' AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_enum
        WHERE enumtypid = pg_type.oid
            AND {{ normalize_level('value') }} = {{ normalize_level(as_text('enumlabel')) }}
    )
)
ORDER BY value
LIMIT 1

-- name: check_function_call(name, arguments, returns_table) -> (message)
-- Call {{ name }}.
{# Evaluate every result column, so that an invalid function raises an error. Return no rows. #}
SELECT 'unreachable'
FROM (
    SELECT count(CAST(result AS TEXT)) AS result_count
    {% if returns_table %}
    FROM sqlml.{{ name }}({{ arguments }}) AS result
    {% else %}
    FROM (SELECT sqlml.{{ name }}({{ arguments }}) AS result) AS results
    {% endif %}
) AS counts
WHERE result_count < 0
