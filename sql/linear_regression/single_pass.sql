-- Linear regression: summing a large table's cross-products without first profiling all its rows.
--
-- The solution does not depend on a term's center, which only has to be near the term's mean to
-- keep the sums precise. In any order of n rows, the mean of the first k is within sqrt(n / k)
-- standard deviations of that mean. So if the first rows are complete, their means are used as the
-- centers. The cross-products A of the complete rows then give the rest:
--
--     A[1, 1] = rows_used, if no row has a missing numeric value
--     mean of term j = center + A[1, j] / A[1, 1]
--
-- If a later row has a missing numeric value, all rows are profiled and summed again.
--
-- Steps: 1. profile select_first_rows, and then all rows if has_incomplete_sample
--        2. list the terms from extrapolate_profile
--        3. sum the cross-products of select_complete_rows
--        4. if is_profile_sampled: if has_incomplete_rows, repeat 1 to 3 on all rows; update_means
{% from 'common/features/reading.sql' import is_number %}
{% from 'common/features/terms.sql' import LARGE_TABLE_ROWS %}

{% set SAMPLE_ROWS = 10000 %}

{# Test whether `profile` covers a sample. Every usable row has a target, which is feature 0. #}
{% macro is_sampled(profile, row_counts) -%}
(SELECT known_rows FROM {{ profile }} WHERE feature_id = 0)
    < (SELECT rows_used FROM {{ row_counts }})
{%- endmacro %}

-- name: select_first_rows(examples, row_counts) -> (...)
-- Select the first {{ SAMPLE_ROWS }} rows if rows_used > LARGE_TABLE_ROWS, otherwise all rows.
SELECT * FROM {{ examples }} AS examples
{% call dynamic_sql() %}
SELECT CASE WHEN rows_used > {{ LARGE_TABLE_ROWS }} THEN 'LIMIT {{ SAMPLE_ROWS }}' ELSE '' END
FROM {{ row_counts }}
{% endcall %}

-- name: has_incomplete_sample(profile, row_counts) -> (row)
-- Profile all rows if the first SAMPLE_ROWS rows of a large table have a missing numeric value.
SELECT 1
FROM {{ profile }} AS profile, {{ row_counts }} AS row_counts
WHERE rows_used > {{ LARGE_TABLE_ROWS }} AND known_rows < {{ SAMPLE_ROWS }}
LIMIT 1

-- name: extrapolate_profile(profile, row_counts)
--     -> (feature_id, known_rows, fill, deviation, lowest, highest)
-- Extrapolate a sampled profile to all rows, assuming that unsampled rows have no missing values.
SELECT
    feature_id,
    known_rows + rows_used - max(known_rows) OVER () AS known_rows,
    fill, deviation, lowest, highest
FROM {{ profile }} AS profile, {{ row_counts }} AS row_counts

-- name: select_complete_rows(examples, numeric_features, profile, row_counts) -> (...)
-- If `profile` covers only a sample, select the rows in which every numeric feature is valid.
{# Without coalesce, PostgreSQL underestimates the row count and chooses a non-parallel plan. #}
{% set condition %}
WHERE coalesce(
    true
    {% for feature in numeric_features %}
    AND {{ is_number(feature.column) }}
    {% endfor %}
    , false
)
{% endset %}
SELECT * FROM {{ examples }} AS examples
{% call dynamic_sql() %}
SELECT CASE WHEN {{ is_sampled(profile, row_counts) }} THEN {{ literal(condition) }} ELSE '' END
{% endcall %}

-- name: is_profile_sampled(profile, row_counts) -> (row)
-- Verify the terms if they were estimated from the first rows.
SELECT 1 WHERE {{ is_sampled(profile, row_counts) }}

-- name: has_incomplete_rows(cross_products, row_counts) -> (row)
-- Profile all rows if a numeric value is missing after the first SAMPLE_ROWS rows.
SELECT 1
FROM {{ row_counts }}
WHERE rows_used > (SELECT coalesce(max(value), 0) FROM {{ cross_products }} WHERE i = 1 AND j = 1)

-- name: update_means(terms, cross_products, row_counts) -> (term_id, feature_id, feature, kind,
--     power, level, term, row_count, fill, centre, deviation, lowest, highest, is_complete)
-- Set each numeric feature's imputation value `fill` to its mean over all rows.
SELECT
    term_id, feature_id, feature, kind, power, level, term, row_count,
    centre + coalesce(value, 0) / (SELECT rows_used FROM {{ row_counts }}) AS fill,
    centre, deviation, lowest, highest, is_complete
FROM {{ terms }} AS terms
LEFT JOIN {{ cross_products }} AS sums ON i = least(1, term_id) AND j = greatest(1, term_id)
