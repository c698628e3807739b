{#
    A query of the k candidates with the least sort_key for each row of `queries`. The call block
    receives a relation of queries, and selects their candidates (row_id, point_id, cost, sort_key).
    On PostgreSQL it receives one query at a time, so that the sort keeps only k rows.
#}
{% macro select_top_k(queries, k) -%}
SELECT candidates.*
FROM {{ queries }} AS current_query
CROSS JOIN LATERAL (
    {{ caller('(SELECT current_query.*)') | indent }}
    ORDER BY sort_key
    LIMIT {{ k }}
) AS candidates
{%- endmacro %}

{# If TESTS_PARTIAL_DISTANCES is true, candidates are pruned by a partial distance first. #}
{% set TESTS_PARTIAL_DISTANCES = true %}
