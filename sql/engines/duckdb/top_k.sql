{#
    A query of the k candidates with the least sort_key for each row of `queries`. The call block
    receives a relation of queries, and selects their candidates (row_id, point_id, cost, sort_key).
    On DuckDB it receives all the queries, and an aggregate keeps k candidates for each.
#}
{% macro select_top_k(queries, k) -%}
SELECT
    row_id,
    unnest(min_by(point_id, sort_key, {{ k }})) AS point_id,
    unnest(min_by(cost, sort_key, {{ k }})) AS cost,
    unnest(min(sort_key, {{ k }})) AS sort_key
FROM (
    {{ caller(queries) | indent }}
) AS candidates
GROUP BY row_id
{%- endmacro %}

{# If TESTS_PARTIAL_DISTANCES is true, candidates are pruned by a partial distance first. #}
{% set TESTS_PARTIAL_DISTANCES = false %}
