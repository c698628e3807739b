-- Features: statistics of a source's columns, which Python reads before any training.
--
--     profile_text_columns                          infers the ColumnKind of a text column
--     is_row_number                                 detects a row index column
--     sample_rows_by_target, measure_dependence     finds a feature that leaks the target
--     clean_columns, describe_columns, correlate_columns        the command describe
{% from 'common/features/encoding.sql' import unnest_feature_ids %}
{% from 'common/features/hashing.sql' import hash_integer %}
{% from 'common/features/reading.sql' import ANY_NUMBER_PATTERN, MISSING_MARKERS, is_missing_marker,
    is_number, normalize_level %}

{% set PROFILED_ROWS = 10000 %}
{# This pattern matches an alphanumeric code without spaces, such as C536379 or 85123A. #}
{% set CODE_PATTERN = '^([A-Za-z]+[-_]?[0-9]+|[0-9]+[-_]?[A-Za-z]+)[A-Za-z0-9]*$' %}
{% set MIN_ROW_NUMBERS, PRETEST_ROWS = 10, 1000 %}
{% set MIN_CORRELATED, MAX_CORRELATED = 1e-30, 1e30 %}

{# Map `x` to 0 below MIN_CORRELATED and to NULL above MAX_CORRELATED, so corr() stays in range. #}
{% macro limit_magnitude(x) -%}
CASE
    WHEN abs({{ x }}) < {{ literal(MIN_CORRELATED) }} THEN 0
    WHEN abs({{ x }}) < {{ literal(MAX_CORRELATED) }} THEN {{ x }}
END
{%- endmacro %}

{# Select the mode of the column `x` in `rows`. Ties are broken by the lowest value. #}
{% macro select_mode(rows, x) -%}
(
    SELECT {{ x }} FROM {{ rows }} WHERE {{ x }} IS NOT NULL
    GROUP BY {{ x }} ORDER BY count(*) DESC, {{ x }} LIMIT 1
)
{%- endmacro %}

-- name: profile_text_columns(source, names, skips_empty_rows) -> (column_index, row_count,
--     distinct_count, number_count, has_leading_zeros, has_fractions, has_codes, mean_length,
--     mean_word_count)
-- Profile each text column in the first PROFILED_ROWS rows, excluding MISSING_MARKERS.
{% set is_numeric = regexp_matches('value', ANY_NUMBER_PATTERN) %}
WITH raw_counts AS (
    SELECT column_index, raw_value, count(*) AS value_count
    FROM (
        SELECT
            unnest(ARRAY[{{ range(names | length) | join(', ') }}]) AS column_index,
            unnest(ARRAY[
                {% for name in names %}
                {{ as_text(quote(name)) }}{{ ',' if not loop.last }}
                {% endfor %}
            ]) AS raw_value
        FROM (
            SELECT {{ names | map('quote') | join(', ') }}
            FROM {{ source }} AS source
            {% for name in names if skips_empty_rows %}
            {{ 'WHERE' if loop.first else 'OR' }} NOT {{ is_missing_marker(as_text(quote(name))) }}
            {% endfor %}
            LIMIT {{ PROFILED_ROWS }}
        ) AS first_rows
    ) AS unpivoted
    GROUP BY column_index, raw_value
),

value_counts AS (
    SELECT
        column_index,
        {{ canonicalize_text(as_text('raw_value')) }} AS value,
        CAST(sum(value_count) AS BIGINT) AS value_count
    FROM raw_counts
    GROUP BY 1, 2
)

SELECT
    column_index,
    sum(value_count) AS row_count,
    count(*) AS distinct_count,
    coalesce(sum(value_count) FILTER (WHERE {{ is_numeric }}), 0) AS number_count,
    bool_or({{ regexp_matches('value', '^0[0-9]') }}) AS has_leading_zeros,
    bool_or({{ regexp_matches('value', '[.]') }}) AS has_fractions,
    bool_or({{ regexp_matches('value', CODE_PATTERN) }} AND NOT {{ is_numeric }}) AS has_codes,
    avg(length(value)) AS mean_length,
    avg(length(value) - length(replace(value, ' ', '')) + 1) AS mean_word_count
FROM value_counts
WHERE lower(value) NOT IN {{ MISSING_MARKERS }}
GROUP BY column_index

-- name: is_row_number(rows, is_pretest) -> (is_row_number)
-- Test whether a column is a permutation of the consecutive integers from 0 or from 1.
{# If `is_pretest` is set, test only that the first PRETEST_ROWS values are distinct integers. #}
SELECT /* summary */
    count(*) >= {{ MIN_ROW_NUMBERS }}
        AND count(DISTINCT x) = count(*)
        AND bool_and(x = floor(x))
        {% if not is_pretest %}
        AND min(x) IN (0, 1)
        AND max(x) = min(x) + count(*) - 1
        {% endif %}
        AS is_row_number
FROM (
    SELECT x FROM {{ rows | indent }} AS all_rows
    {% if is_pretest %}
    LIMIT {{ PRETEST_ROWS }}
    {% endif %}
) AS tested_rows

-- name: sample_rows_by_target(source, names, target, row_limit, is_random) -> (...)
-- Sample up to {{ row_limit }} rows with the first row's target, and as many with other targets.
-- Rows with other targets are sampled separately, because the source may be sorted by its target.
{% set columns = names | map('quote') | join(', ') %}
{% set labeled_rows %}{{ source }} AS source WHERE {{ quote(target) }} IS NOT NULL{% endset %}
{% set label = as_text(quote(target)) %}
{% set first_label %}(SELECT {{ label }} FROM {{ labeled_rows }} LIMIT 1){% endset %}
{% for operator in ('=', '<>') %}
{% if not loop.first %}
UNION ALL
{% endif %}
SELECT {{ columns }}
FROM (
    {% if is_random %}
    SELECT *
    FROM (
        SELECT {{ columns }}, row_number() OVER () AS _sqlml_row
        FROM {{ labeled_rows }} AND {{ label }} {{ operator }} {{ first_label }}
    ) AS numbered
    ORDER BY {{ hash_integer('_sqlml_row') }}
    {% elif loop.first %}
    SELECT *
    FROM (SELECT {{ columns }} FROM {{ labeled_rows }} LIMIT {{ row_limit }}) AS first_rows
    WHERE {{ label }} = {{ first_label }}
    {% else %}
    SELECT {{ columns }} FROM {{ labeled_rows }} AND {{ label }} <> {{ first_label }}
    {% endif %}
    LIMIT {{ row_limit }}
) AS half
{% endfor %}

-- name: measure_dependence(rows, numeric_features, categorical_features) -> (feature_id, row_count,
--     known_row_count, value_count, label_count, run_count, has_one_label_per_value, equals_label,
--     has_two_pure_labels, correlation)
-- Compute statistics of the target's dependence on each single feature, to detect leakage.
-- `label` is the target as text, and y is the target as a number.
{# The numeric features come first in each array, and unnest pads the shorter array with NULL. #}
WITH feature_values AS MATERIALIZED (
    SELECT
        feature_id, label, y,
        CASE WHEN {{ is_number('x') }} THEN x END AS x,
        nullif({{ canonicalize_text(as_text('level')) }}, '') AS level
    FROM (
        SELECT
            label,
            y,
            {{ unnest_feature_ids(numeric_features + categorical_features) }} AS feature_id,
            unnest(ARRAY[
                {{ numeric_features | map(attribute='column') | join(', ') or double('NULL') }}
            ]) AS x,
            unnest(ARRAY[
                {% if categorical_features %}
                {{ 'NULL, ' * numeric_features | length -}}
                {{ categorical_features | map(attribute='column') | join(', ') }}
                {% else %}
                {{ as_text('NULL') }}
                {% endif %}
            ]) AS level
        FROM {{ rows | indent(8) }} AS sampled_rows
    ) AS unpivoted
),

by_value AS (
    SELECT
        feature_id, x, level, x IS NULL AND level IS NULL AS is_missing, count(*) AS row_count,
        min(label) AS label, min(label) = max(label) AS has_one_label
    FROM feature_values
    GROUP BY feature_id, x, level
),

sorted_values AS (
    SELECT
        *,
        lag(label) OVER (PARTITION BY feature_id, is_missing ORDER BY x, level) AS previous_label
    FROM by_value
),

correlations AS (
    SELECT
        feature_id,
        corr({{ limit_magnitude('x') | indent(8) }}, {{ limit_magnitude('y') | indent(8) }})
            AS correlation
    FROM feature_values
    GROUP BY feature_id
)

SELECT /* summary */
    feature_id,
    CAST(sum(row_count) AS BIGINT) AS row_count,
    CAST(sum(CASE WHEN is_missing THEN 0 ELSE row_count END) AS BIGINT) AS known_row_count,
    count(*) FILTER (WHERE NOT is_missing) AS value_count,
    count(DISTINCT CASE WHEN NOT is_missing THEN label END) AS label_count,
    1 + count(*) FILTER (WHERE label <> previous_label) AS run_count,
    bool_and(has_one_label OR is_missing) AS has_one_label_per_value,
    bool_and(is_missing OR coalesce(level = label, false)) AS equals_label,
    bool_and(has_one_label) AND min(label) < max(label) AS has_two_pure_labels,
    min(correlation) AS correlation
FROM sorted_values
JOIN correlations USING (feature_id)
GROUP BY feature_id

-- name: clean_columns(rows, features) -> (x_*)
-- Replace NaN, infinity and blank text by NULL.
SELECT
    {% for feature in features %}
    {% set x = feature.column %}
    {% if feature.is_category %}
    nullif({{ normalize_level(x) }}, '') AS {{ x }}{{ ',' if not loop.last }}
    {% else %}
    CASE WHEN {{ is_number(x) }} THEN {{ x }} END AS {{ x }}{{ ',' if not loop.last }}
    {% endif %}
    {% endfor %}
FROM {{ rows }} AS all_rows

-- name: describe_columns(cleaned, features) -> (feature_id, value_count, missing_count,
--     distinct_count, mean, median, numeric_mode, minimum, maximum, deviation, text_mode)
-- Compute each column's summary statistics.
{% for feature in features %}
{% set x = feature.column %}
{% if not loop.first %}
UNION ALL
{% endif %}
SELECT
    {{ feature.number }} AS feature_id,
    count({{ x }}) AS value_count,
    count(*) - count({{ x }}) AS missing_count,
    count(DISTINCT {{ x }}) AS distinct_count,
    {% if feature.is_category %}
    {% for name in ('mean', 'median', 'numeric_mode', 'minimum', 'maximum', 'deviation') %}
    {{ double('NULL') }} AS {{ name }},
    {% endfor %}
    {{ select_mode(cleaned, x) | indent }} AS text_mode
    {% else %}
    avg({{ x }}) AS mean,
    percentile_cont(0.5) WITHIN GROUP (ORDER BY {{ x }}) AS median,
    {{ select_mode(cleaned, x) | indent }} AS numeric_mode,
    min({{ x }}) AS minimum,
    max({{ x }}) AS maximum,
    stddev_samp({{ x }}) AS deviation,
    CAST(NULL AS TEXT) AS text_mode
    {% endif %}
FROM {{ cleaned }}
{% endfor %}
ORDER BY feature_id

-- name: correlate_columns(cleaned, features) -> (column, other, correlation)
-- Compute the Pearson correlation of each pair of columns, excluding rows where either is NULL.
SELECT *
FROM (
    {% for feature in features[:-1] %}
    {% set others = features[loop.index:] %}
    {% if not loop.first %}
    UNION ALL
    {% endif %}
    SELECT
        {{ literal(feature.argument.name) }} AS "column",
        unnest(ARRAY[
            {% for other in others %}
            {{ literal(other.argument.name) }}{{ ',' if not loop.last }}
            {% endfor %}
        ]) AS other,
        unnest(ARRAY[
            {% for other in others %}
            corr({{ feature.column }}, {{ other.column }}){{ ',' if not loop.last }}
            {% endfor %}
        ]) AS correlation
    FROM {{ cleaned }}
    {% endfor %}
) AS pairs
-- The filter excludes a NULL or NaN correlation, which results from a constant column.
WHERE abs(correlation) < 2
ORDER BY abs(correlation) DESC, "column", other
