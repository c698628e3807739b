-- Forecasts: prediction. `models` has a row of sqlml._series for each series.
--
-- For the forecast horizon h, with the season of that step:
--     base     = level + trend * (phi + ... + phi^h)
--     forecast = base + season, or base * season if the column multiplies is true
--     interval = forecast +- critical_t * sigma * sqrt(effect(0)^2 + ... + effect(h - 1)^2 + v)
-- effect(j) is how much an error changes the forecast j steps later. effect(0) = 1, and otherwise
--     effect(j) = alpha + beta * (phi + ... + phi^j), plus gamma if j is a multiple of the period.
-- v is the variance of the estimated initial state, which was fitted to `known` values.
-- For a multiplicative model, sigma is relative to the forecast.
--
-- For given times (NAME_predict, NAME_score and batch prediction):
--     read_inputs, resolve_request_steps, select_requested_models, forecast_steps, predict_rows,
--     and for a single time score_single_row.
-- For a number of steps (NAME_forecast and NAME_forecast_series):
--     select_models, forecast_steps, list_forecasts.
{% from 'common/macros.sql' import MAX_QUOTED_LENGTH, fold_collated, format_error,
    normalize_stored_key %}
{% from 'forecast/macros.sql' import read_series_key %}
{% from 'forecast/times.sql' import compute_time_value, count_steps_from_origin,
    describe_valid_times, read_time_value, format_time_value, convert_to_output_type %}

{# The exponent of phi is capped, because floating-point underflow is an error in PostgreSQL. #}
{% set MAX_DAMPING_EXPONENT = 2000 %}

{# Compute phi + phi^2 + ... + phi^steps. #}
{% macro sum_damping_powers(steps) -%}
CASE WHEN phi < 1
    THEN phi * (1 - power(phi, least({{ steps }}, {{ MAX_DAMPING_EXPONENT }}))) / (1 - phi)
    ELSE {{ steps }}
END
{%- endmacro %}

{# Select the forecasts of `models`, for forecast_steps and for the view forecasts_history. #}
{% macro select_forecasts(models) -%}
SELECT *, forecast - margin AS lower, forecast + margin AS upper
FROM (
    SELECT
        *,
        CASE WHEN multiplies THEN base * season ELSE base + season END AS forecast,
        critical_t * sigma
            * CASE WHEN multiplies THEN greatest(abs(base), abs(level)) * abs(season) ELSE 1 END
            * sqrt(
                sum(effect * effect)
                    OVER (PARTITION BY series_id ORDER BY ahead ROWS UNBOUNDED PRECEDING)
                + initial_variance
            ) AS margin
    FROM (
        SELECT
            version_id, series_id, series, unit, step, at_month_end, lead, origin, origin_t,
            multiplies, level, sigma, critical_t, ahead,
            n + ahead AS t,
            level + trend * {{ sum_damping_powers('ahead') | indent(12) }} AS base,
            seasons[CAST((ahead - 1) % period + 1 AS INTEGER)] AS season,
            last_values[CAST((ahead - 1) % period + 1 AS INTEGER)] AS naive,
            CASE WHEN ahead = 1 THEN 1 ELSE
                alpha + beta * {{ sum_damping_powers('ahead - 1') | indent(16) }}
                + CASE WHEN (ahead - 1) % period = 0 THEN gamma ELSE 0 END
            END AS effect,
            -- A least-squares slope over n steps has a variance of about 12 / n^3.
            {{ double('period') }} / known + power({{ double('ahead') }}, 2) * (
                alpha * alpha
                + CASE WHEN trend_kind = 'none' THEN 0 ELSE 12 / power({{ double('known') }}, 2) END
            ) / known AS initial_variance
        FROM {{ models | indent(8) }} AS models, generate_series(1, steps) AS horizons (ahead)
    ) AS components
) AS margins
{%- endmacro %}

{% macro is_same_series(stored_key, input_key, argument) -%}
{{ normalize_stored_key(stored_key, argument) }} = {{ fold_collated(input_key, argument) }}
{%- endmacro %}

-- name: read_inputs(rows, time_column, output_type, time_argument, date_order, by_column=none)
--     -> (row_id, series, time_value)
-- Read each row's series and time. A time that is neither blank nor valid raises an error.
{% set time = time_column.name %}
{% set message -%}
'The time ' || left(time_text, {{ MAX_QUOTED_LENGTH }})
        || ' is not {{ describe_valid_times(output_type) }}.'
{%- endset %}
SELECT row_id, series, coalesce(time_value, CAST(CASE
    WHEN time_value IS NULL AND time_text <> '' THEN {{ format_error(message) }}
END AS BIGINT)) AS time_value
FROM (
    SELECT
        row_id,
        {{ read_series_key(by_column and by_column.name, by_column) }} AS series,
        {% if time_column.is_time %}
        CAST(NULL AS TEXT) AS time_text,
        {% elif time_column.is_number %}
        nullif(lower({{ format_time_value(time, time_column) }}), 'nan') AS time_text,
        {% else %}
        {{ format_time_value(time, time_column) }} AS time_text,
        {% endif %}
        {{ read_time_value(time, time_column, output_type, time_argument, date_order) | indent(8) }}
            AS time_value
    FROM {{ rows }} AS inputs
    {{ optimization_barrier }}
) AS inputs
{{ optimization_barrier }}

-- name: resolve_request_steps(rows, models, series_argument, max_steps) -> (..., series_id, ahead)
-- Find each row's series_id and its forecast horizon `ahead`, in steps.
SELECT *
FROM (
    SELECT
        inputs.*,
        series_id,
        origin_t + {{ count_steps_from_origin('time_value') | indent(8) }} - n AS ahead
    FROM {{ rows | indent }} AS inputs
    JOIN {{ models }} AS models
        ON {{ is_same_series('models.series', 'inputs.series', series_argument) }}
) AS located
WHERE ahead BETWEEN 1 AND {{ max_steps }}

-- name: select_requested_models(models, requests) -> (..., steps)
-- Select the models of the requested series, with the maximum requested horizon as `steps`.
SELECT models.*, steps
FROM {{ models }} AS models
JOIN (
    SELECT /* summary */ series_id, max(ahead) AS steps
    FROM {{ requests | indent }} AS requests
    GROUP BY series_id
) AS horizons USING (series_id)

-- name: select_models(models, series_argument, max_steps, series_column=none) -> (..., steps)
-- Select the series to forecast. input_1 is the number of steps, and input_2 is a series key.
{% set message %}'A forecast has at most {{ max_steps }} steps, not ' || input_1 || '.'{% endset %}
SELECT models.*, CAST(CASE
    WHEN input_1 > {{ max_steps }} THEN {{ format_error(message) }}
    WHEN input_1 < 0 THEN '0'
    ELSE CAST(input_1 AS TEXT)
END AS INTEGER) AS steps
FROM _sqlml_inputs, {{ models }} AS models
{% if series_column %}
WHERE {{ is_same_series('series', read_series_key('input_2', series_column), series_argument) }}
{% endif %}

-- name: forecast_steps(models) -> (..., ahead, t, naive, forecast, lower, upper)
-- Forecast each series at the horizons 1 to `steps`.
-- naive is the seasonal naive forecast: the last value in the same phase.
{{ select_forecasts(models) }}

-- name: predict_rows(requests, forecasts) -> (row_id, prediction, lower, upper)
-- Join each input row to its forecast.
SELECT row_id, forecast AS prediction, lower, upper
FROM {{ requests }} AS requests
JOIN {{ forecasts }} AS forecasts USING (series_id, ahead)

-- name: score_single_row(predictions, version_id) -> (prediction, lower, upper, version, place)
-- Return exactly one row for the input time. Its prediction is NULL if there is no forecast.
SELECT prediction, lower, upper, version, 1 AS place
FROM (SELECT version FROM sqlml._versions WHERE version_id = {{ version_id }}) AS versions
LEFT JOIN {{ predictions }} AS predictions ON true

-- name: list_forecasts(forecasts, output_type) -> (series, time, forecast, lower, upper, place)
-- List the forecasts with their times.
SELECT
    series,
    {{ convert_to_output_type(compute_time_value('t'), output_type) | indent }} AS "time",
    forecast,
    lower,
    upper,
    row_number() OVER (ORDER BY series_id, ahead) AS place
FROM {{ forecasts }} AS forecasts
