-- Forecasts: the backtest, and the queries of the commands evaluate, show and diff.
--
-- Forecasts are compared with the seasonal naive forecast, which repeats the last period:
--     skill = 1 - mae / naive_mae
-- In training:
--     select_backtest_models, forecast_steps of predict.sql, join_backtest_values,
--     warn_no_backtest, compute_metrics.
-- For the command evaluate:
--     read_rows of train.sql; resolve_request_steps, select_requested_models and forecast_steps of
--     predict.sql; join_source_values, compute_metrics.
{% from 'forecast/macros.sql' import aggregate_step_value %}
{% from 'forecast/times.sql' import compute_time_value %}

{% set MIN_MAPE_MAGNITUDE = 1e-50 %}
{% set RELATIVE_TOLERANCE, ABSOLUTE_TOLERANCE = '1e-9', 1e-100 %}
{% set MIN_SKILL_MARGIN, SKILL_MARGIN_PER_SERIES = 0.15, 0.4 %}
{% set MAX_SHOWN_SERIES, MAX_SHOWN_STEPS = 20, 12 %}
{% set PARAMETERS = ['level', 'trend', 'period', 'alpha', 'beta', 'gamma'] %}

{% macro compute_mape(forecast) -%}
{% set relative_error -%}
CASE WHEN abs(actual) > {{ MIN_MAPE_MAGNITUDE }} THEN abs(actual - {{ forecast }}) / abs(actual) END
{%- endset %}
sum({{ relative_error }}) / count({{ relative_error }})
{%- endmacro %}

{# Sum the absolute errors of `forecast`, with RELATIVE_TOLERANCE and ABSOLUTE_TOLERANCE terms that
   prevent a division by zero. #}
{% macro sum_absolute_errors(forecast) -%}
(
    sum(abs(actual - {{ forecast }}))
    + {{ RELATIVE_TOLERANCE }} * sum(abs(actual)) + {{ ABSOLUTE_TOLERANCE }}
)
{%- endmacro %}

-- name: select_backtest_models(models, series) -> (version_id, ..., steps)
-- Select the backtest models (fit_id < 0), with the number of holdout steps as `steps`.
SELECT 0 AS version_id, models.*, series.n - models.n AS steps
FROM {{ models }} AS models
JOIN {{ series }} AS series USING (series_id)
WHERE fit_id < 0

-- name: join_backtest_values(forecasts, points)
--     -> (series_id, ahead, moment, actual, forecast, lower, upper, naive)
-- Join the backtest forecasts to the actual values of the holdout steps.
SELECT
    series_id,
    ahead,
    {{ compute_time_value('t') | indent }} AS moment,
    value AS actual,
    forecast, lower, upper, naive
FROM {{ forecasts }} AS forecasts
JOIN {{ points }} AS points USING (series_id, t)
WHERE y IS NOT NULL

-- name: warn_no_backtest(outcomes) -> (message)
-- Warn if the backtest has no rows, because every series is too short.
SELECT 'There are too few rows for a back-test, so the model has no metrics.' AS message
WHERE NOT EXISTS (SELECT 1 FROM {{ outcomes }})

-- name: join_source_values(forecasts, requests, repeats)
--     -> (series_id, ahead, actual, row_count, ...)
-- Join the forecasts to the source's values at the same steps.
SELECT *
FROM (
    SELECT
        series_id, ahead, {{ aggregate_step_value(repeats) }} AS actual,
        sum(row_count) AS row_count
    FROM {{ requests }}
    GROUP BY series_id, ahead
) AS actuals
JOIN {{ forecasts }} AS forecasts USING (series_id, ahead)

-- name: compute_metrics(outcomes, measured_on, source)
--     -> (measured_on, metric, value, lower, upper, label, predicted, threshold)
-- Compute the errors of the forecasts and of the seasonal naive forecast.
-- The confidence interval of `skill` is a heuristic for the promotion gate, symmetric in ln(1 + mae
-- / naive_mae). Errors within a series are correlated, so its width depends on the series count. It
-- is conservative, so the gate accepts a version retrained after a level shift.
SELECT
    {{ literal(measured_on) }} AS measured_on,
    metric,
    value,
    CASE WHEN metric = 'skill' THEN 2 - (2 - value) * exp(log_margin) END AS lower,
    CASE WHEN metric = 'skill' THEN least(1, 2 - (2 - value) * exp(-log_margin)) END AS upper,
    CAST(NULL AS TEXT) AS label,
    CAST(NULL AS TEXT) AS predicted,
    {{ double('NULL') }} AS threshold
FROM (
    SELECT
        unnest(ARRAY[
            'rmse', 'mae', 'mape', 'naive_mae', 'naive_mape', 'skill', 'interval_coverage',
            'rows', 'rows_skipped'
        ]) AS metric,
        unnest(ARRAY[
            sqrt(sum((actual - forecast) * (actual - forecast)) / count(*)),
            sum(abs(actual - forecast)) / count(*),
            {{ compute_mape('forecast') }},
            sum(abs(actual - naive)) / count(*),
            {{ compute_mape('naive') }},
            1 - {{ sum_absolute_errors('forecast') | indent(12) }}
                / {{ sum_absolute_errors('naive') | indent(16) }},
            avg(CAST(CAST(
                abs(actual - forecast) <= upper - forecast + {{ RELATIVE_TOLERANCE }} * abs(actual)
                AS INTEGER
            ) AS DOUBLE PRECISION)),
            nullif(count(*), 0),
            {% if measured_on == 'holdout' %}
            NULL
            {% else %}
            (SELECT count(*) FROM {{ source }} AS source) - sum(row_count)
            {% endif %}
        ]) AS value,
        CASE WHEN bool_or(actual <> naive)
            THEN {{ MIN_SKILL_MARGIN }} + {{ SKILL_MARGIN_PER_SERIES }}
                / sqrt({{ double('nullif(count(DISTINCT series_id), 0)') }})
            ELSE 0
        END AS log_margin
    FROM {{ outcomes | indent }} AS outcomes
) AS metrics
WHERE value IS NOT NULL

-- name: show_series(model, version, has_many_series)
--     -> (series?, observations, step, period, trend_kind, seasonal_kind, alpha, beta, gamma,
--     backtest_mae, naive_mae)
-- List the fitted parameters of the first MAX_SHOWN_SERIES series.
SELECT
    {% if has_many_series %}
    series,
    {% endif %}
    observations, step, period, trend_kind, seasonal_kind, alpha, beta, gamma,
    backtest_mae, naive_mae
FROM sqlml.forecast_series_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY series
LIMIT {{ MAX_SHOWN_SERIES }}

-- name: show_forecast(model, version, has_many_series) -> (series?, time, forecast, lower, upper)
-- List the first series' forecasts, up to a horizon of MAX_SHOWN_STEPS.
{% set is_version %}model = '{{ model }}' AND version = {{ version }}{% endset %}
SELECT
    {% if has_many_series %}
    series,
    {% endif %}
    coalesce(replace(CAST("time" AS TEXT), ' 00:00:00', ''), CAST(time_number AS TEXT)) AS "time",
    forecast, lower, upper
FROM sqlml.forecasts_history
WHERE {{ is_version }} AND steps_ahead <= {{ MAX_SHOWN_STEPS }}
    {% if has_many_series %}
    AND series = (SELECT min(series) FROM sqlml.forecast_series_history WHERE {{ is_version }})
    {% endif %}
ORDER BY steps_ahead

-- name: select_parameters(models) -> (name, value)
-- List each series' final state and smoothing parameters.
SELECT
    CASE WHEN series = '' THEN '' ELSE series || ': ' END || (ARRAY{{ PARAMETERS }})[i] AS name,
    (ARRAY[{{ PARAMETERS | join(', ') }}])[i] AS value
FROM {{ models }} AS models, generate_series(1, {{ PARAMETERS | length }}) AS subscripts (i)
