{# PostgreSQL's implementations of the vector macros that engines/vectors.sql documents. #}

{# Select the `number` with the minimum `cost`. One LATERAL aggregate per row is up to five times
   as fast as one GROUP BY. min_key packs the scaled ln(`cost`) into its high bits and `number`
   into its low bits. #}
{% macro select_min_cost(rows, key, choices, group, number, cost) -%}
{% set NUMBER_RANGE, LOGARITHM_SCALE, MIN_COST = 1024, 1e12, 1e-300 %}
{% set logarithm %}ln({{ cost }} + {{ literal(MIN_COST) }}){% endset %}
SELECT {{ key }}, {{ group }}, CAST(min_key & {{ NUMBER_RANGE - 1 }} AS INTEGER) AS {{ number }}
FROM {{ rows }}, LATERAL (
    SELECT {{ group }}, min(
        CAST({{ logarithm }} * {{ literal(LOGARITHM_SCALE) }} AS BIGINT) * {{ NUMBER_RANGE }}
            + {{ number }}
    ) AS min_key
    FROM {{ choices }}
    GROUP BY {{ group }}
) AS cheapest
{%- endmacro %}
