-- Forecasts: the public views.
{% from 'forecast/macros.sql' import flush_to_zero %}
{% from 'forecast/predict.sql' import select_forecasts %}
{% from 'forecast/times.sql' import DAY, HOUR, MINUTE, SECOND, compute_time_value,
    convert_to_timestamp %}

{% set DURATIONS = {
    'week': 7 * DAY, 'day': DAY, 'hour': HOUR, 'minute': MINUTE, 'second': SECOND, 'microsecond': 1,
} %}
{% set MIN_FORECAST_STEPS, MIN_AUTOCORRELATION_LAGS = 12, 24 %}
{# A series whose scaled variance is below this is constant. #}
{% set MIN_VARIANCE = 1e-26 %}
{# Critical values at the 5% level. #}
{% set NORMAL_CRITICAL_VALUE, KPSS_CRITICAL_VALUE = 1.96, 0.463 %}

{# List the leading columns of a view. Timestamps and integer times need separate columns. #}
{% macro list_key_columns(with_time=false) -%}
versions.model,  -- The model's name.
versions.version,  -- The version's number.
versions.is_live,  -- Whether predictions use this version.
nullif(series.series, '') AS series,  -- The value of the column by, as text. NULL without one.
{% if with_time %}
CASE WHEN unit <> 'number' THEN {{ convert_to_timestamp('moment') }} END
    AS time,  -- The step's time, in UTC if the source has zones. NULL for integer times.
CASE WHEN unit = 'number' THEN moment END
    AS time_number,  -- The step's time, if times are integers.
{% endif %}
{%- endmacro %}

{#
    Select the deviations from the mean of the outer query's `series`, scaled to at most 2.
    It is a lateral subquery, so that a query on one series reads no other.
#}
{% macro select_deviations() -%}
SELECT
    t,
    {{ flush_to_zero('(value - avg(value / series.scale) OVER () * series.scale) / series.scale') }}
        AS deviation
FROM sqlml._series_points AS points
WHERE points.version_id = series.version_id AND points.series_id = series.series_id
{%- endmacro %}

{# Sum deviation(t) * deviation(t - lag), for each lag from 0 to `max_lag`. #}
{% macro sum_lagged_products(max_lag) -%}
SELECT lag, sum(product) AS product
FROM (
    SELECT
        lag,
        deviation * lag(deviation, CAST(lag AS INTEGER)) OVER (PARTITION BY lag ORDER BY t)
            AS product
    FROM (
        {{ select_deviations() | indent(8) }}
    ) AS deviations, generate_series(0, least({{ max_lag }}, series.n - 1)) AS lags (lag)
) AS products
GROUP BY lag
{%- endmacro %}

-- name: forecast_series_history() -> (...)
-- Each series of a forecast, and the model that was chosen for it.
SELECT
    {{ list_key_columns() | trim | indent }}
    series.observations,  -- The number of steps that have a value.
    series.n - series.observations AS gaps,  -- The number of steps that have no value.
    CASE
        WHEN unit = 'number' THEN CAST(step AS TEXT)
        WHEN unit <> 'microsecond' THEN step || ' ' || unit
        {% for name, duration in DURATIONS.items() %}
        WHEN step % {{ duration }} = 0 THEN CAST(step / {{ duration }} AS BIGINT) || ' {{ name }}'
        {% endfor %}
    END AS step,  -- The time from one step to the next, such as 3 month or 1 weekday.
    series.period,  -- The number of steps in a seasonal cycle. 1 means no seasons.
    series.trend_kind,  -- The kind of trend: none, damped or linear.
    CASE WHEN period = 1 THEN 'none' WHEN multiplies THEN 'multiplicative' ELSE 'additive' END
        AS seasonal_kind,  -- The kind of seasons: none, additive or multiplicative.
    series.alpha,  -- The fraction of each error that is added to the level.
    series.beta,  -- The fraction of each error that is added to the trend.
    series.gamma,  -- The fraction of each error that is added to the season.
    series.phi,  -- The damping factor: the fraction of the trend that remains after a step.
    series.level,  -- The level at the last step.
    series.trend,  -- The trend at the last step, as the change in one step.
    series.sigma,  -- The standard error one step ahead. It is relative for multiplicative seasons.
    errors.backtest_mae,  -- The mean absolute error in the backtest.
    errors.naive_mae  -- The mean absolute error of the seasonal naive forecast in the backtest.
FROM sqlml.versions AS versions
JOIN sqlml._series AS series ON series.version_id = versions.version_id
LEFT JOIN LATERAL (
    SELECT
        sum(abs(actual - forecast)) / count(*) AS backtest_mae,
        sum(abs(actual - naive)) / count(*) AS naive_mae
    FROM sqlml._backtests AS backtests
    WHERE backtests.version_id = series.version_id AND backtests.series_id = series.series_id
) AS errors ON true

-- name: forecasts_history() -> (...)
-- The next steps of each series: two periods, and at least 12. NAME_forecast gives any number.
{% set models -%}
(SELECT series.*, greatest({{ MIN_FORECAST_STEPS }}, 2 * series.period) AS steps)
{%- endset %}
SELECT
    {{ list_key_columns(with_time=true) | trim | indent }}
    CAST(future.ahead AS INTEGER) AS steps_ahead,  -- The number of steps after the series' last.
    future.forecast,  -- The forecast.
    future.lower,  -- The lower bound of the prediction interval.
    future.upper  -- The upper bound of the prediction interval.
FROM sqlml.versions AS versions
JOIN sqlml._series AS series ON series.version_id = versions.version_id
CROSS JOIN LATERAL (
    SELECT ahead, {{ compute_time_value('t') | indent }} AS moment, forecast, lower, upper
    FROM (
        {{ select_forecasts(models) | indent(8) }}
    ) AS forecasts
) AS future

-- name: decomposition_history() -> (...)
-- The training values of each series, decomposed into trend, season and remainder.
SELECT
    {{ list_key_columns(with_time=true) | trim | indent }}
    points.value,  -- The value. In a gap it is interpolated, or with gaps=zero, 0.
    points.is_gap,  -- Whether the source had no value for this step.
    points.trend,  -- The centered moving average over a period, or else 5 steps. NULL at the ends.
    points.seasonal,  -- The season's mean difference from the trend, or ratio if multiplicative.
    CASE WHEN multiplies
        THEN value / nullif(points.trend * seasonal, 0) ELSE value - points.trend - seasonal
    END AS remainder,  -- The value without its trend and season: a difference, or a ratio.
    points.fitted  -- The forecast from the previous step. NULL before the first smoothed step.
FROM sqlml.versions AS versions
JOIN sqlml._series AS series ON series.version_id = versions.version_id
JOIN sqlml._series_points AS points
    ON points.version_id = series.version_id AND points.series_id = series.series_id

-- name: backtests_history() -> (...)
-- The last steps of each series, as forecast by a model that was fitted without them.
SELECT
    {{ list_key_columns(with_time=true) | trim | indent }}
    backtests.ahead AS steps_ahead,  -- The number of steps after the last fitted step.
    backtests.actual,  -- The actual value.
    backtests.forecast,  -- The forecast.
    backtests.lower,  -- The lower bound of the prediction interval.
    backtests.upper,  -- The upper bound of the prediction interval.
    backtests.naive  -- The seasonal naive forecast: the last fitted value in the same season.
FROM sqlml.versions AS versions
JOIN sqlml._series AS series ON series.version_id = versions.version_id
JOIN sqlml._backtests AS backtests
    ON backtests.version_id = series.version_id AND backtests.series_id = series.series_id

-- name: autocorrelations_history() -> (...)
-- The autocorrelation function of each series of a forecast.
{% set max_lag %}greatest({{ MIN_AUTOCORRELATION_LAGS }}, 2 * series.period){% endset %}
SELECT
    {{ list_key_columns() | trim | indent }}
    CAST(lags.lag AS INTEGER) AS lag,  -- The lag in steps, up to two periods and at least up to 24.
    lags.product / nullif(lags.total, 0)
        AS autocorrelation,  -- The autocorrelation, from -1 to 1. NULL for a constant series.
    {{ NORMAL_CRITICAL_VALUE }} / sqrt({{ double('series.n') }})
        AS noise_bound  -- The bound that white noise stays within with a probability of 95%.
FROM sqlml.versions AS versions
JOIN sqlml._series AS series ON series.version_id = versions.version_id
CROSS JOIN LATERAL (
    SELECT
        lag,
        product,
        max(CASE WHEN product > {{ MIN_VARIANCE }} * series.n THEN product END) OVER () AS total
    FROM (
        {{ sum_lagged_products(max_lag) | indent(8) }}
    ) AS products
) AS lags
WHERE lags.lag > 0

-- name: stationarity_history() -> (...)
-- The KPSS test of whether each series of a forecast has a constant mean.
{# The number of lags is Schwert's rule, and the long-run variance has Bartlett weights. #}
{% set lags %}CAST(floor(4 * sqrt(sqrt({{ double('series.n') }} / 100))) AS INTEGER){% endset %}
{% set kpss -%}
partial_sum_squares / series.n
        / CASE WHEN long_run_squares > {{ MIN_VARIANCE }} * series.n THEN long_run_squares END
{%- endset %}
SELECT
    {{ list_key_columns() | trim | indent }}
    {{ kpss }} AS kpss,  -- The statistic, which is large if the mean changes. NULL if constant.
    {{ lags }} AS lags,  -- The number of lags in the estimate of the long-run variance.
    {{ double(KPSS_CRITICAL_VALUE) }} AS critical_value,  -- The critical value at the 5% level.
    coalesce({{ kpss }} < {{ KPSS_CRITICAL_VALUE }}, true)
        AS is_stationary  -- Whether the statistic is below the critical value.
FROM sqlml.versions AS versions
JOIN sqlml._series AS series ON series.version_id = versions.version_id
CROSS JOIN LATERAL (
    SELECT sum(partial_sum * partial_sum) AS partial_sum_squares
    FROM (
        SELECT sum(deviation) OVER (ORDER BY t ROWS UNBOUNDED PRECEDING) AS partial_sum
        FROM (
            {{ select_deviations() | indent(12) }}
        ) AS deviations
    ) AS sums
) AS sums
CROSS JOIN LATERAL (
    SELECT sum(
        product * CASE WHEN lag = 0 THEN 1 ELSE 2 - 2 * {{ double('lag') }} / ({{ lags }} + 1) END
    ) AS long_run_squares
    FROM (
        {{ sum_lagged_products(lags) | indent(8) }}
    ) AS products
) AS variances
