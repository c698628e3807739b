-- Features: the distributions that `sqlml drift` compares. Feature 0 is the prediction.
--
-- In training, on a sample:
--     1. add_predictions
--     2. compute_bins, on unpivot_numbers      stored in sqlml._bins
--     3. count_predicted_levels                stored in sqlml._bins, for labels and clusters
-- The counts of each category's levels are in sqlml._terms.
-- For a source: add_predictions, then count_drift_bins, and with text columns also combine_drift.
{% from 'common/features/reading.sql' import is_number, normalize_stored_level, normalize_level %}

{% set BIN_COUNT = 10 %}

{# Count each level of one feature in `rows`, for the `counts` CTE of count_drift_bins. #}
{% macro count_source_levels(rows, feature_id, level, is_unknown) -%}
SELECT
    {{ feature_id }}, coalesce(nullif(source_levels.level, ''), '(missing)'), NULL,
    {{ is_unknown }}, 0, seen
FROM (
    SELECT {{ as_text(level) }} AS level, count(*) AS seen FROM {{ rows }} AS all_rows GROUP BY 1
) AS source_levels
LEFT JOIN levels ON feature_id = {{ feature_id }} AND levels.level = source_levels.level
{%- endmacro %}

-- name: add_predictions(rows, formula, predictions=none) -> (..., prediction)
-- Add the column `prediction` to each row, for drift detection.
{% if formula %}
SELECT *, {{ formula | indent }} AS prediction FROM {{ rows }} AS all_rows
{% else %}
SELECT all_rows.*, predictions.prediction
FROM {{ rows }} AS all_rows
{{ row_join }} {{ predictions }} AS predictions ON predictions.row_id = all_rows.row_id
{% endif %}

-- name: unpivot_numbers(rows, numeric_features, with_predictions) -> (feature_id, x)
-- Unpivot the numeric features to rows of (feature_id, x). A missing value is NULL.
{% set features = numeric_features + [{'number': 0, 'column': 'prediction'}]
    if with_predictions else numeric_features %}
SELECT feature_id, CASE WHEN {{ is_number('x') }} THEN x END AS x
FROM (
    SELECT
        unnest(ARRAY[{{ features | map(attribute='number') | join(', ') }}]) AS feature_id,
        unnest(ARRAY[{{ features | map(attribute='column') | join(', ') }}]) AS x
    FROM {{ rows | indent }} AS all_rows
) AS feature_values

-- name: compute_bins(feature_values) -> (feature_id, start, row_count)
-- Divide each numeric feature into {{ BIN_COUNT }} quantile bins, as the drift reference.
-- Equal values stay in one bin. Missing values have a bin whose start is NULL.
{# Sums of doubles are exact here, and faster than the decimal sums of integers. #}
SELECT /* summary */ feature_id, min(x) AS start, CAST(sum(value_count) AS BIGINT) AS row_count
FROM (
    SELECT *, floor(
        {{ BIN_COUNT }} * (sum(value_count) OVER (by_feature ORDER BY x) - value_count / 2)
        / sum(value_count) OVER by_feature
    ) AS bin_index
    FROM (
        SELECT feature_id, x, {{ double('count(*)') }} AS value_count
        FROM {{ feature_values | indent(8) }} AS feature_values
        GROUP BY feature_id, x
    ) AS value_counts
    WINDOW by_feature AS (PARTITION BY feature_id, x IS NULL)
) AS binned
GROUP BY feature_id, x IS NULL, bin_index

-- name: count_predicted_levels(rows) -> (feature_id, level, row_count)
-- Count the rows with each predicted value, as the reference distribution for drift.
SELECT /* summary */ 0 AS feature_id, CAST(prediction AS TEXT) AS level, count(*) AS row_count
FROM {{ rows }} AS all_rows
GROUP BY 2

-- name: count_drift_bins(rows, feature_values, terms, bins, group_levels, features,
--     categorical_features, predicts_levels) -> (feature, bin, start, is_unknown, trained, seen)
-- Count the rows in each bin and with each level, in training and in the source.
WITH names (feature_id, feature) AS (
    VALUES
        (0, '(prediction)')
        {% for feature in features %}
        , ({{ feature.number }}, {{ literal(feature.argument.name) }})
        {% endfor %}
),

bins AS (
    SELECT
        *,
        lag(start) OVER by_start IS NULL AS is_first,
        lead(start) OVER by_start AS stop
    FROM {{ bins }} AS bins
    WHERE level IS NULL
    WINDOW by_start AS (PARTITION BY feature_id ORDER BY start NULLS LAST)
),

stored_levels (feature_id, level, row_count) AS (
    SELECT feature_id, level, row_count FROM {{ terms }} AS terms WHERE kind IN ('level', 'other')
    UNION ALL
    SELECT feature_id, level, row_count FROM {{ bins }} AS bins WHERE level IS NOT NULL
    {% if group_levels %}
    UNION ALL
    {{ group_levels }}
    {% endif %}
),

levels AS (
    SELECT feature_id, {{ normalize_stored_level('level', features) }} AS level, row_count
    FROM stored_levels
),

counts (feature_id, bin, start, is_unknown, trained, seen) AS (
    SELECT
        feature_id, {{ as_text("CASE WHEN start IS NULL THEN '(missing)' END") }}, start,
        false, row_count, 0
    FROM bins
    UNION ALL
    SELECT
        feature_id, CASE WHEN level = '' THEN '(missing)' ELSE level END, NULL,
        level IS NULL, row_count, 0
    FROM levels
    {% if feature_values %}
    UNION ALL
    SELECT
        feature_values.feature_id, CASE WHEN x IS NULL THEN '(missing)' END, start,
        x IS NOT NULL AND start IS NULL, 0, count(*)
    FROM {{ feature_values | indent }} AS feature_values
    LEFT JOIN bins
        ON bins.feature_id = feature_values.feature_id
        AND (x >= start OR (is_first AND x < start)) AND (x >= stop) IS NOT TRUE
    GROUP BY 1, 2, 3, 4
    {% endif %}
    {% for feature in categorical_features %}
    {% set level = normalize_level(feature.column) %}
    UNION ALL
    {{ count_source_levels(rows, feature.number, level, 'levels.level IS NULL') | indent }}
    {% endfor %}
    {% if predicts_levels %}
    UNION ALL
    {{ count_source_levels(rows, 0, 'prediction', is_unknown='false') | indent }}
    {% endif %}
)

SELECT feature, bin, start, is_unknown, trained, seen FROM counts JOIN names USING (feature_id)

-- name: combine_drift(of_columns, of_words, text_columns)
--     -> (feature, bin, start, is_unknown, trained, seen)
-- Combine the drift rows of the tabular features with the word drift rows of the text columns.
SELECT *
FROM {{ of_columns }} AS column_drift
WHERE feature NOT IN (
    {% for name in text_columns %}
    {{ literal(name) }}{{ ',' if not loop.last }}
    {% endfor %}
)
UNION ALL
SELECT * FROM {{ of_words }} AS word_drift
