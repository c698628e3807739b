-- Regression: the holdout and the metrics.
--
--     RMSE = sqrt(mean(error^2))    MAE = mean(|error|)    R^2 = 1 - mean(error^2) / var(target)
{% from 'common/features/reading.sql' import is_number %}
{% from 'common/holdout.sql' import is_holdout_row %}
{% set PROFILED_ROW_COUNT = 1000 %}

-- name: profile_target(examples, max_values) -> (value_count, are_integers, row_count)
-- Count up to max_values + 1 distinct target values, and test whether they are integers.
SELECT
    count(*) AS value_count,
    bool_and(target = floor(target)) AS are_integers,
    (
        SELECT count(*)
        FROM (SELECT 1 FROM {{ examples }} AS examples LIMIT {{ PROFILED_ROW_COUNT }}) AS first_rows
    ) AS row_count
FROM (
    SELECT DISTINCT target FROM {{ examples }} AS examples LIMIT {{ max_values + 1 }}
) AS distinct_values

-- name: add_key_fingerprints(examples) -> (..., row_fingerprint)
-- Use each example's key as its fingerprint.
SELECT *, coalesce(row_key, '') AS row_fingerprint FROM {{ examples }} AS examples

-- name: select_holdout(examples, row_counts, columns, split) -> (...)
-- Select the holdout.
SELECT {{ columns | join(', ') }}
FROM (
    SELECT
        *,
        {{ is_holdout_row(examples, 'SELECT rows_used FROM ' ~ row_counts, split) }} AS is_holdout
    FROM {{ examples | indent }} AS examples
) AS marked
WHERE is_holdout

-- name: attach_targets(rows, predictions) -> (target, prediction)
-- Pair each row's target with its prediction.
SELECT all_rows.target, prediction
FROM {{ rows }} AS all_rows
{{ row_join }} {{ predictions }} AS predictions ON predictions.row_id = all_rows.row_id

-- name: compute_metrics(rows, prediction, measured_on)
--     -> (measured_on, metric, value, lower, upper, label, predicted, threshold)
-- Compute RMSE, MAE and R^2.
-- ln(1 - R^2) has a variance of about 4 R^2 / n, or more if the errors have heavy tails.
{# Bound the magnitude of `error`, because PostgreSQL raises an error on underflow and overflow. #}
{% set bounded_error = 'least(abs(error), 1e60) * sign(abs(error)) + 1e-60' %}
{% set mean_squared_error %}
sum(CASE WHEN abs(error) < 1e-140 THEN 0 ELSE error * error END) / count(error)
{%- endset %}
{# Rounding error can make the variance of a constant target greater than 0. #}
{% set variance = 'nullif(CASE WHEN min(actual) < max(actual) THEN var_pop(actual) END, 0)' %}
{% set kurtosis %}
count(error) * sum(power({{ bounded_error }}, 4)) / power(sum(power({{ bounded_error }}, 2)), 2)
{%- endset %}
SELECT
    {{ literal(measured_on) }} AS measured_on, metric, value,
    CASE WHEN metric = 'r2' THEN 1 - (1 - value) * exp(2 * standard_error) END AS lower,
    CASE WHEN metric = 'r2' THEN 1 - (1 - value) * exp(-2 * standard_error) END AS upper,
    CAST(NULL AS TEXT) AS label, CAST(NULL AS TEXT) AS predicted, {{ double('NULL') }} AS threshold
FROM (
    SELECT /* summary */
        unnest(ARRAY['rmse', 'mae', 'r2', 'baseline_rmse', 'rows', 'rows_skipped']) AS metric,
        unnest(ARRAY[
            sqrt({{ mean_squared_error }}),
            avg(abs(error)),
            1 - {{ mean_squared_error }} / {{ variance }},
            CASE WHEN count(actual) > 0 THEN coalesce(sqrt({{ variance }}), 0) END,
            nullif(count(actual), 0),
            {{ 'NULL' if measured_on == 'holdout' else 'count(*) - count(actual)' }}
        ]) AS value,
        sqrt((
            0.5 + 2 * greatest({{ kurtosis }} - 1, 2)
                * least(abs(1 - {{ mean_squared_error }} / {{ variance }}), 1)
        ) / nullif(count(actual), 0)) AS standard_error
    FROM (
        SELECT actual, actual - {{ prediction }} AS error{{ projection_barrier }}
        FROM (
            SELECT *, CASE WHEN {{ is_number('target') }} THEN target END AS actual
            FROM {{ rows | indent(12) }} AS all_rows
        ) AS examples
    ) AS errors
) AS measured
WHERE value IS NOT NULL
