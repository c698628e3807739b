-- Forecasts: exponential smoothing of many candidates at once. train.sql has the equations.
--
-- A candidate is a kind of season, a kind of trend, and an index into each parameter's grid:
--     alpha = ALPHA_GRID[alpha_index]
--     beta  = BETA_GRID[beta_index] * alpha
--     gamma = GAMMA_GRID[gamma_index] * (1 - alpha)
--     phi   = DAMPING for a damped trend, and otherwise 1
--
-- compute_initial_states runs once. search.sql and models.sql both use smooth_series.
{% from 'forecast/macros.sql' import compute_phase, flush_to_zero %}

{% set ALPHA_GRID = [0.01, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0] %}
{% set BETA_GRID = [0.0, 0.02, 0.05, 0.12, 0.3, 0.7] %}
{% set GAMMA_GRID = [0.0, 0.1, 0.2, 0.35, 0.55, 0.8] %}
{% set DAMPING = 0.95 %}
{% set TREND_KINDS = ['none', 'damped', 'linear'] %}
{% set NO_TREND, DAMPED, LINEAR = 0, 1, 2 %}
{% set CANDIDATE = 'fit_id, is_multiplicative, trend_index, alpha_index, beta_index, gamma_index' %}

{# If alpha_index, beta_index or gamma_index is at most its SLOW_*_INDEX or MEDIUM_*_INDEX
   threshold, the initial state is estimated from a longer prefix of the series. #}
{% set SLOW_ALPHA_INDEX, MEDIUM_ALPHA_INDEX, SLOW_BETA_INDEX, SLOW_GAMMA_INDEX = 1, 5, 2, 2 %}
{% set SHORT_STEPS, MEDIUM_STEPS = 2, 10 %}
{% set PERSISTENCE_Z_SCORE = 3 %}

{% set MIN_MULTIPLICATIVE_Y, MIN_FACTOR, MAX_ERROR = '1e-6', '1e-9', 1000 %}

{# STATE_WIDTH approximates the number of values in a row of smooth_series, excluding seasons. #}
{% set STATE_WIDTH = 20 %}

{% macro get_element(numbers, index) -%}
(CAST(ARRAY{{ numbers }} AS DOUBLE PRECISION[]))[{{ index }}]
{%- endmacro %}

{#
    Select the `candidates` of the first fits whose states total at most `max_round_values` values.
    The limit bounds memory use, because PostgreSQL keeps every row of a recursive query.
#}
{% macro limit_candidates_per_round(candidates, fit_ranges, max_round_values) -%}
SELECT {{ CANDIDATE }}
FROM (
    SELECT
        candidates.*,
        sum({{ double('n - first_t + 1') }} * (period + {{ STATE_WIDTH }})) OVER (ORDER BY fit_id)
            AS cumulative_values,
        min(fit_id) OVER () AS first_fit_id
    FROM {{ candidates | indent }} AS candidates
    JOIN {{ fit_ranges }} AS ranges USING (fit_id)
) AS sizes
WHERE cumulative_values < {{ max_round_values }} OR fit_id = first_fit_id
{%- endmacro %}

-- name: compute_initial_states(fit_ranges, trends, seasons, seasonal)
--     -> (fit_id, is_multiplicative, ..., short_*, medium_*, all_*, early_*, min_gamma_index)
-- Compute the statistics for the initial state, for each fit and each allowed seasonality type.
-- The initial level and trend come from a linear fit to the seasonally adjusted values.
-- The intercept is estimated from a prefix of the series, whose length decreases with alpha.
{% set prefixes = {
    'short': 'step_number <= %d' % SHORT_STEPS,
    'medium': 'step_number <= %d' % MEDIUM_STEPS,
    'all': 'true',
} %}
WITH kinds AS (
    SELECT ranges.*, is_multiplicative
    FROM {{ fit_ranges }} AS ranges, (VALUES (false), (true)) AS kinds (is_multiplicative)
    {% if seasonal == 'auto' %}
    WHERE NOT is_multiplicative OR (min_y > {{ MIN_MULTIPLICATIVE_Y }} AND period > 1)
    {% else %}
    WHERE is_multiplicative = (period > 1 AND {{ literal(seasonal == 'multiplicative') }})
    {% endif %}
),

lines AS (
    SELECT
        {% for prefix, condition in prefixes.items() %}
        avg(adjusted_y) FILTER (WHERE {{ condition }}) AS {{ prefix }}_mean_y,
        avg(step_number) FILTER (WHERE {{ condition }}) AS {{ prefix }}_mean_step,
        {% endfor %}
        coalesce(covar_pop(adjusted_y, step_number) / nullif(var_pop(step_number), 0), 0)
            AS all_slope,
        coalesce(
            covar_pop(adjusted_y, step_number) FILTER (WHERE is_early)
                / nullif(var_pop(step_number) FILTER (WHERE is_early), 0),
            0
        ) AS early_slope,
        count(y) AS value_count,
        fit_id,
        is_multiplicative
    FROM (
        SELECT
            kinds.fit_id, is_multiplicative, y,
            {{ double('t - first_t + 1') }} AS step_number,
            t - first_t < greatest({{ MEDIUM_STEPS }}, period) AS is_early,
            CASE
                WHEN y IS NULL THEN trend
                WHEN is_multiplicative THEN y / all_ratio
                ELSE {{ flush_to_zero('y - all_difference') }}
            END AS adjusted_y
        FROM kinds
        JOIN (SELECT fit_id, t, y, trend FROM {{ trends }}) AS trends
            ON trends.fit_id = kinds.fit_id AND t >= first_t
        JOIN {{ seasons }} AS seasons
            ON seasons.fit_id = kinds.fit_id AND phase = {{ compute_phase('kinds.period') }}
    ) AS adjusted_points
    GROUP BY fit_id, is_multiplicative
),

cycles AS (
    SELECT
        {% for subset in ('all', 'early') %}
        array_agg(
            CASE WHEN is_multiplicative
                THEN {{ subset }}_ratio ELSE {{ flush_to_zero(subset ~ '_difference') }}
            END
            ORDER BY phase
        ) AS {{ subset }}_seasons,
        {% endfor %}
        max(CASE WHEN is_multiplicative THEN ratio_persistence ELSE difference_persistence END)
            AS persistence,
        fit_id,
        is_multiplicative
    FROM kinds
    JOIN {{ seasons }} AS seasons USING (fit_id)
    GROUP BY fit_id, is_multiplicative
)

-- With gamma_index <= SLOW_GAMMA_INDEX, the seasons are initialized from all steps, which biases
-- the AICc downward. min_gamma_index excludes these indexes if the seasonal autocorrelation
-- `persistence` is significant.
SELECT *, CASE
    WHEN period > 1 AND persistence > {{ PERSISTENCE_Z_SCORE }} / sqrt({{ double('value_count') }})
    THEN {{ SLOW_GAMMA_INDEX + 1 }} ELSE 1
END AS min_gamma_index
FROM kinds
JOIN lines USING (fit_id, is_multiplicative)
JOIN cycles USING (fit_id, is_multiplicative)

-- name: smooth_series(candidates, initial_states, fit_ranges, points, every_step=false)
--     -> (..., t, level, trend, fitted, squared_errors, log_scales, seasons)
-- Apply the smoothing equations to each candidate, one step at a time.
-- `seasons` is a queue of seasonal components, whose first element applies to the next step.
-- The divisors season_factor and base_factor are 1 if seasons are additive.
{% set constants = CANDIDATE ~ ', series_id, n, period, alpha, beta, gamma, phi' %}
{% set alpha = get_element(ALPHA_GRID, 'alpha_index') %}
{% set initial_trend -%}
CASE
    WHEN trend_index = {{ NO_TREND }} THEN 0
    WHEN trend_index = {{ LINEAR }} AND beta_index <= {{ SLOW_BETA_INDEX }} THEN all_slope
    ELSE early_slope
END
{%- endset %}
{% set clipped_error %}least(greatest(y - forecast, -{{ MAX_ERROR }}), {{ MAX_ERROR }}){% endset %}
WITH RECURSIVE parameters AS (
    SELECT
        *,
        {{ alpha }} AS alpha,
        {{ alpha }} * {{ get_element(BETA_GRID, 'beta_index') }} AS beta,
        (1 - {{ alpha }}) * {{ get_element(GAMMA_GRID, 'gamma_index') }} AS gamma,
        CAST(CASE WHEN trend_index = {{ DAMPED }} THEN {{ DAMPING }} ELSE 1 END AS DOUBLE PRECISION)
            AS phi,
        {{ flush_to_zero(initial_trend) | indent(8) }} AS slope
    FROM (SELECT {{ CANDIDATE }} FROM {{ candidates }} AS candidates) AS candidates
    JOIN {{ initial_states }} AS initial_states USING (fit_id, is_multiplicative)
),

steps AS MATERIALIZED (
    SELECT fit_id, t, y
    FROM {{ fit_ranges }} AS ranges
    JOIN {{ points }} AS points USING (series_id)
    WHERE t BETWEEN first_t AND n AND fit_id IN (SELECT fit_id FROM {{ candidates }} AS candidates)
),

states AS (
    SELECT
        {{ constants }},
        first_t - 1 AS t,
        CASE
            WHEN alpha_index = {{ SLOW_ALPHA_INDEX }} AND beta_index <= {{ SLOW_BETA_INDEX }}
                AND trend_index <> {{ DAMPED }} THEN all_mean_y - slope * all_mean_step
            WHEN alpha_index <= {{ MEDIUM_ALPHA_INDEX }}
                THEN medium_mean_y - slope * medium_mean_step
            ELSE short_mean_y - slope * short_mean_step
        END AS level,
        slope AS trend,
        CASE WHEN gamma_index <= {{ SLOW_GAMMA_INDEX }} THEN all_seasons ELSE early_seasons END
            AS seasons,
        {{ double('NULL') }} AS fitted,
        {{ double(0) }} AS squared_errors,
        {{ double(0) }} AS log_scales
    {# PostgreSQL estimates 1,000 rows for generate_series, so it hashes `steps`, not `states`. #}
    FROM parameters, generate_series(1, (SELECT 1)) AS estimate (one)
    UNION ALL
    SELECT
        {{ constants }},
        t + 1,
        base + alpha * error / season_factor,
        phi * trend + beta * error / season_factor,
        {# In PostgreSQL, || is faster than array_append. #}
        seasons[2:period] || ARRAY[season + gamma * error / base_factor],
        forecast,
        squared_errors
            + (error / (season_factor * base_factor)) * (error / (season_factor * base_factor)),
        CASE WHEN is_multiplicative AND y IS NOT NULL
            THEN log_scales + ln(season_factor * base_factor) ELSE log_scales
        END
    FROM (
        SELECT
            *,
            CASE WHEN y IS NULL THEN 0 ELSE {{ flush_to_zero(clipped_error) }} END AS error,
            CASE WHEN is_multiplicative THEN greatest(season, {{ MIN_FACTOR }}) ELSE 1 END
                AS season_factor,
            CASE WHEN is_multiplicative THEN greatest(base, {{ MIN_FACTOR }}) ELSE 1 END
                AS base_factor
        FROM (
            SELECT
                states.*,
                y,
                level + phi * trend AS base,
                seasons[1] AS season,
                CASE WHEN is_multiplicative
                    THEN (level + phi * trend) * seasons[1] ELSE level + phi * trend + seasons[1]
                END AS forecast
            FROM states
            JOIN steps ON steps.fit_id = states.fit_id AND steps.t = states.t + 1
        ) AS forecasts
        {{ optimization_barrier }}
    ) AS errors
)

SELECT
    {{ constants }},
    t, level, trend, fitted, squared_errors, log_scales,
    CASE WHEN t = n THEN seasons END AS seasons
FROM states
{% if not every_step %}
WHERE t = n
{% endif %}
