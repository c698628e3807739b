-- The comparison of stored versions, and the results of a grid search.

-- name: evaluate_versions(evaluations, source, source_alias)
--     -> (version_index, measured_on, metric, label, predicted, threshold, value, lower, upper)
-- Evaluate several versions on one scan of the source.
{# `source` is none for a table, which each query of `evaluations` reads directly. #}
{% if source %}
WITH {{ source_alias }} AS MATERIALIZED (SELECT * FROM {{ source }} AS source)
{% endif %}
{% for evaluation in evaluations %}
{{ 'UNION ALL' if not loop.first }}
SELECT
    {{ loop.index0 }} AS version_index,
    measured_on, metric, label, predicted, threshold, value, lower, upper
FROM (
{{ evaluation }}
) AS measurements
WHERE label IS NULL AND threshold IS NULL
{% endfor %}

-- name: compute_overlap(source, training_source, columns) -> (share)
-- Compute the fraction of `source` rows that also occur in `training_source`, comparing `columns`.
{% set text_columns = [] %}
{% for name in columns %}
{% set _ = text_columns.append('CAST(' ~ quote(name) ~ ' AS TEXT)') %}
{% endfor %}
SELECT {{ double('count(training_rows.row_hash)') }} / greatest(count(*), 1) AS share
FROM (SELECT {{ hash_row(text_columns) }} AS row_hash FROM {{ source }} AS source) AS test_rows
LEFT JOIN (
    SELECT DISTINCT {{ hash_row(text_columns) }} AS row_hash FROM {{ training_source }} AS source
) AS training_rows ON training_rows.row_hash = test_rows.row_hash

-- name: create_results_table(table, columns, rows)
-- Store the results of a grid search.
CREATE TABLE {{ table }} AS
SELECT
    {% for column in columns %}
    CAST({{ quote(column.name) }} AS {{ column.type }}) AS {{ quote(column.name) }}
        {{- ',' if not loop.last }}
    {% endfor %}
FROM (
    VALUES
    {% for row in rows %}
    ({% for value in row %}{{ literal(value) }}{{ ', ' if not loop.last }}{% endfor %})
        {{- ',' if not loop.last }}
    {% endfor %}
) AS results ({{ columns | map(attribute='name') | map('quote') | join(', ') }})
