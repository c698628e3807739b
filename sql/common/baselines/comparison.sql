-- Baselines: the score, on the same rows, of a predictor that ignores the inputs.
--     classification   accuracy     always the majority label
--     regression       rmse         always the mean
--     recommendation   ndcg_at_10   the most popular items
--     forecasting      mae          the naive forecast
-- Baselines are derived from stored measurements, so versions from every release have them.

{% set PIVOTED_METRICS = [
    'accuracy', 'rows', 'rmse', 'baseline_rmse', 'r2', 'mae', 'naive_mae',
    'ndcg_at_10', 'popular_ndcg_at_10'
] %}

{# TOLERANCE is the relative rounding error within which a metric equals its baseline. #}
{% set TOLERANCE = 1e-9 %}

{# Format `number` with three decimals. Clamp it to 1e30 in magnitude to prevent cast overflow. #}
{% macro format_score(number) -%}
CAST(CAST(least(greatest({{ number }}, -1e30), 1e30) AS NUMERIC(38, 3)) AS TEXT)
{%- endmacro %}

-- name: compare_scores(measurements)
--     -> (version_id, measured_on, metric, value, baseline, baseline_value, beats_baseline)
-- Compare each version's primary metric with its baseline.
{# `measurements` has the columns of sqlml._measurements. #}
WITH pivoted AS (
    SELECT
        version_id,
        measured_on,
        {% for name in PIVOTED_METRICS %}
        max(value) FILTER (WHERE metric = '{{ name }}' AND label IS NULL) AS all_{{ name }},
        {% endfor %}
        max(value) FILTER (WHERE metric = 'rows' AND label IS NOT NULL) AS majority_rows
    FROM {{ measurements }} AS measurements
    WHERE predicted IS NULL AND threshold IS NULL
    GROUP BY version_id, measured_on
),

scores (version_id, measured_on, metric, value, baseline, baseline_value, direction) AS (
    SELECT
        version_id, measured_on, 'accuracy', all_accuracy,
        'majority label', majority_rows / all_rows, 1
    FROM pivoted WHERE majority_rows IS NOT NULL
    UNION ALL
    -- R^2 = 1 - (rmse / baseline_rmse)^2 covers a version that did not store baseline_rmse.
    SELECT
        version_id, measured_on, 'rmse', all_rmse,
        'mean', coalesce(all_baseline_rmse, all_rmse / nullif(sqrt(1 - all_r2), 0)), -1
    FROM pivoted WHERE coalesce(all_baseline_rmse, all_r2) IS NOT NULL
    UNION ALL
    SELECT
        version_id, measured_on, 'ndcg_at_10', all_ndcg_at_10,
        'popularity', all_popular_ndcg_at_10, 1
    FROM pivoted WHERE all_popular_ndcg_at_10 IS NOT NULL
    UNION ALL
    SELECT version_id, measured_on, 'mae', all_mae, 'naive forecast', all_naive_mae, -1
    FROM pivoted WHERE all_naive_mae IS NOT NULL
)

SELECT
    version_id, measured_on, metric, value, baseline, baseline_value,
    coalesce(direction * (value - baseline_value) > {{ literal(TOLERANCE) }} * value, true)
        AS beats_baseline
FROM scores

-- name: compare_literal_scores(rows) -> (metric, value, baseline, baseline_value, beats_baseline)
-- Compare the primary metric of the literal measurements in `rows` with its baseline.
{# An index replaces each label, because PostgreSQL logs the text of a statement that fails. #}
{% set measurements %}
(
    SELECT
        0 AS version_id, 'source' AS measured_on, metric, CAST(label AS TEXT) AS label, value,
        NULL AS predicted, NULL AS threshold
    FROM (
        VALUES
        {% for row in rows %}
        {% set label_index = 'NULL' if row.label is none else loop.index %}
        ({{ literal(row.metric) }}, {{ label_index }}, {{ double(literal(row.value)) }})
        {{- ',' if not loop.last }}
        {% endfor %}
    ) AS literals (metric, label, value)
)
{% endset %}
SELECT metric, value, baseline, baseline_value, beats_baseline
FROM (
    {{ render('common/baselines/compare_scores', measurements=measurements) | indent }}
) AS scores

-- name: has_holdout_measurements(measurements) -> (row)
-- Compare the new version with its baseline, if it has a holdout.
SELECT 1 FROM {{ measurements }} AS measurements WHERE measured_on = 'holdout' LIMIT 1

-- name: warn_if_not_above_baseline(measurements) -> (message)
-- Warn if the new version does not outperform its baseline on the holdout.
SELECT
    'The model does not beat the baseline. Its ' || metric || ' on held-out rows is '
    || {{ format_score('value') }} || ', and that of the baseline (' || baseline || ') is '
    || {{ format_score('baseline_value') }} || '.' AS message
FROM (
    {{ render('common/baselines/compare_scores', measurements=measurements) | indent }}
) AS scores
WHERE measured_on = 'holdout' AND NOT beats_baseline
