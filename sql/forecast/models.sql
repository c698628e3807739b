-- Forecasts: the final models, computed with the smoothing parameters that search.sql selects.
--
-- Steps, with the table that each one creates or replaces:
--     1. select_next_fits                         batch
--     2. smooth_series, with every_step           smoothed
--     3. While has_unsmoothed_fits:
--            select_next_fits                     batch
--            smooth_series, with every_step       appended to smoothed
--     4. build_models, add_calendar_and_critical_t
--                                                 models
--     5. select_series_models                     stored in sqlml._series
--     6. decompose_series                         stored in sqlml._series_points
{% from 'forecast/macros.sql' import compute_phase %}
{% from 'forecast/smoothing.sql' import NO_TREND, TREND_KINDS, limit_candidates_per_round %}
{% from 'forecast/times.sql' import compute_time_value %}

{% set MIN_ALPHA_VALUES = 4 %}

-- name: select_next_fits(best, fit_ranges, max_round_values, batch=none)
--     -> (fit_id, is_multiplicative, trend_index, alpha_index, beta_index, gamma_index)
-- Select the best smoothing parameters for the next batch of fits, in ascending fit_id order.
{% set remaining -%}
(SELECT * FROM {{ best }} WHERE fit_id > (SELECT max(fit_id) FROM {{ batch }}))
{%- endset %}
{{ limit_candidates_per_round(remaining if batch else best, fit_ranges, max_round_values) }}

-- name: has_unsmoothed_fits(best, batch) -> (row)
-- Smooth the remaining series with their best parameters.
SELECT 1 FROM {{ best }} WHERE fit_id > (SELECT max(fit_id) FROM {{ batch }}) LIMIT 1

-- name: build_models(smoothed, best, initial_states, fit_ranges, points, series)
--     -> (fit_id, series_id, n, period, trend_kind, multiplies, alpha, beta, gamma, phi, level,
--     trend, last_values, known, seasons, sigma, d2)
-- Compute each fit's final state in the source's units, and the standard error sigma.
-- d2 is the residual degrees of freedom: value_count minus the number of estimated parameters.
{% set scaled_season = 'CASE WHEN is_multiplicative THEN cell ELSE cell * scale END' %}
WITH last_values AS (
    SELECT fit_id, array_agg(value ORDER BY t) AS last_values
    FROM {{ fit_ranges }} AS ranges
    JOIN {{ points }} AS points USING (series_id)
    WHERE t > n - period AND t <= n
    GROUP BY fit_id
)

SELECT
    fit_id, smoothed.series_id, smoothed.n, smoothed.period,
    (ARRAY{{ TREND_KINDS }})[trend_index + 1] AS trend_kind,
    is_multiplicative AS multiplies,
    alpha, beta, gamma, phi,
    level * scale AS level,
    trend * scale AS trend,
    last_values,
    value_count AS known,
    {{ zip_arrays('seasons', 'seasons', scaled_season) | indent }} AS seasons,
    CASE WHEN value_count > 1
        THEN sqrt(squared_errors / d2) * CASE WHEN is_multiplicative THEN 1 ELSE scale END
    END AS sigma,
    d2
FROM (SELECT * FROM {{ smoothed }} WHERE t = n) AS smoothed
JOIN (
    SELECT fit_id, value_count, greatest(
        1,
        value_count - period
            - CASE WHEN trend_index > {{ NO_TREND }} THEN 1 ELSE 0 END
            - CASE WHEN value_count >= {{ MIN_ALPHA_VALUES }} THEN 1 ELSE 0 END
    ) AS d2
    FROM {{ best }} AS best
    JOIN {{ initial_states }} AS initial_states USING (fit_id, is_multiplicative)
) AS degrees_of_freedom USING (fit_id)
JOIN last_values USING (fit_id)
JOIN (SELECT series_id, scale FROM {{ series }}) AS scales ON scales.series_id = smoothed.series_id

-- name: add_calendar_and_critical_t(models, critical_values, series)
--     -> (..., critical_t, series, unit, step, at_month_end, lead, origin, origin_t, scale,
--     observations)
-- Add each fit's calendar, and the critical value of Student's t for its prediction intervals.
SELECT
    models.*, critical_t,
    series, unit, step, at_month_end, lead, origin, origin_t, scale, observations
FROM {{ models }} AS models
JOIN {{ critical_values | indent }} AS critical_values USING (d2)
JOIN {{ series }} AS series USING (series_id)

-- name: select_series_models(models)
--     -> (series_id, series, unit, step, at_month_end, lead, origin, origin_t, n, observations,
--     known, scale, period, trend_kind, multiplies, alpha, beta, gamma, phi, level, trend, seasons,
--     last_values, sigma, critical_t)
-- Select the models fitted on all steps (fit_id > 0), excluding the backtest models.
SELECT
    series_id, series, unit, step, at_month_end, lead, origin, origin_t, n, observations,
    known, scale, period, trend_kind, multiplies, alpha, beta, gamma, phi, level, trend, seasons,
    last_values, sigma, critical_t
FROM {{ models }}
WHERE fit_id > 0

-- name: decompose_series(points, trends, seasons, smoothed, models, fit_ranges)
--     -> (series_id, t, moment, value, is_gap, trend, seasonal, fitted)
-- List each step's value, trend, season and one-step forecast, in the source's units.
SELECT
    points.series_id,
    t,
    {{ compute_time_value('t') | indent }} AS moment,
    value,
    is_gap,
    CASE WHEN has_full_window THEN trends.trend * scale END AS trend,
    CASE WHEN multiplies THEN interior_ratio ELSE interior_difference * scale END AS seasonal,
    fitted * scale AS fitted
FROM (SELECT series_id AS fit_id, * FROM {{ points }}) AS points
JOIN {{ trends }} AS trends USING (fit_id, t)
LEFT JOIN (SELECT fit_id, t, fitted FROM {{ smoothed }}) AS smoothed USING (fit_id, t)
JOIN {{ models }} AS models USING (fit_id)
JOIN {{ fit_ranges }} AS ranges USING (fit_id)
JOIN {{ seasons }} AS seasons
    ON seasons.fit_id = ranges.fit_id AND phase = {{ compute_phase('ranges.period') }}
