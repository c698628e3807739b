-- Forecasts: the choice of each fit's period, and the classical decomposition of its series.
--
--     trend(t)      = the centered moving average of y over one period
--     season(phase) = the mean of y - trend, or of y / trend, over the steps in that phase
-- A period is accepted if an analysis of variance finds that y - trend depends on the phase.
--
-- Steps, with the table that each one creates:
--     1. list_candidate_periods                   period_candidates
--     2. select_periods, on compute_trends        periods
--     3. search_lags, for fits without a period   lag_candidates
--     4. select_periods, on compute_trends        appended to periods
--     5. compute_fit_ranges, warn_short_series    fit_ranges
--     6. compute_trends                           trends
--     7. compute_seasons                          seasons
-- With the option period, step 1 creates periods, and steps 2 to 4 are skipped.
{% from 'forecast/macros.sql' import compute_phase, floor_divide, flush_to_zero %}

{% set NONSEASONAL_WIDTH = 5 %}

{#
    A period's z-score must exceed min_z_score, and its cost is multiplied by
    period ^ length_penalty. SEARCH_TEST is stricter than CALENDAR_TEST, because a lag from
    search_lags may be spurious, or a multiple of the true period.
#}
{% set CALENDAR_TEST = {'min_z_score': 2.3, 'length_penalty': 0.07} %}
{% set SEARCH_TEST = {'min_z_score': 4.5, 'length_penalty': 0.4} %}
{% set AUTOCORRELATION_EXPONENT = 1.4 %}
{# A period is significant if cbrt(F) exceeds DECISIVE_F_ROOT and within_df >= MIN_DECISIVE_DF. #}
{% set DECISIVE_F_ROOT, MIN_DECISIVE_DF = 10, 3 %}
{% set VARIANCE_EPSILON, SQUARES_EPSILON, COST_EPSILON = 1e-24, 1e-20, 1e-14 %}

{# search_lags tests lags up to MAX_LAG, or up to REDUCED_MAX_LAG if the series count exceeds
   MAX_SERIES_COUNT. #}
{% set MAX_LAG, REDUCED_MAX_LAG, MAX_SERIES_COUNT = 400, 60, 20 %}
{% set MIN_SEARCH_STEPS, MIN_LAG_PAIRS, SEARCH_WINDOW_LAGS = 8, 3, 4 %}
{% set MAX_VARIANCE_RATIO, VARIANCE_RATIO_OFFSET = 0.7, 0.05 %}
{% set MAX_LAG_CANDIDATES = 5 %}

{% set SMOOTHED_STEPS, SMOOTHED_PERIODS = 500, 4 %}
{% set EARLY_PERIODS = 3 %}

-- name: list_candidate_periods(fits, calendar_periods) -> (fit_id, series_id, n, period)
-- List each fit's candidate seasonal periods, which require n >= 2 * period steps.
SELECT fit_id, series_id, n, period FROM {{ fits }}, {{ calendar_periods }} WHERE n >= 2 * period

-- name: compute_trends(fit_periods, points)
--     -> (fit_id, period, t, y, filled_y, has_full_window, trend)
-- Compute the trend as a centered moving average over one period.
-- `average` is avg(filled_y) OVER (ROWS BETWEEN half_width PRECEDING AND half_width FOLLOWING),
-- computed as a difference of running sums. If `width` is even, both endpoints have weight 0.5.
{% set by_time = 'by_time AS (PARTITION BY fit_id, period ORDER BY t)' %}
{% set extrapolated -%}
average + coalesce(
    (t - center) * (lead(average, inner_t - t) OVER by_time - average)
        / nullif(inner_t - center, 0),
    0
)
{%- endset %}
WITH widths AS (
    SELECT *, CASE
        WHEN period > 1 THEN period
        WHEN n >= {{ NONSEASONAL_WIDTH }} THEN {{ NONSEASONAL_WIDTH }}
        ELSE 1
    END AS width
    FROM {{ fit_periods | indent }} AS fit_periods
),

-- `center` is the step nearest to t whose moving-average window is entirely within the series.
running_sums AS (
    SELECT
        fit_id, period, n, width, half_width, t, y, filled_y,
        {{ double('1 - width % 2') }} / 2 AS end_weight,
        greatest(half_width + 1, least(n - half_width, t)) AS center,
        sum(filled_y) OVER (by_time ROWS UNBOUNDED PRECEDING) AS running_sum
    FROM (SELECT *, {{ floor_divide('width', 2) }} AS half_width FROM widths) AS windows
    JOIN {{ points }} AS points USING (series_id)
    WHERE t <= n
    WINDOW {{ by_time }}
),

-- inner_t is `width` steps from `center`, toward the middle of the series.
averages AS (
    SELECT
        fit_id, period, t, y, filled_y, center,
        greatest(half_width + 1, least(
            n - half_width, CASE WHEN t < center THEN center + width ELSE center - width END
        )) AS inner_t,
        (
            lead(running_sum - end_weight * filled_y, center + half_width - t) OVER by_time
            - lead(running_sum - (1 - end_weight) * filled_y, center - half_width - t) OVER by_time
        ) / width AS average
    FROM running_sums
    WINDOW {{ by_time }}
)

-- Without a full window, extrapolate the trend linearly from the averages at center and inner_t.
SELECT
    fit_id, period, t, y, filled_y,
    t = center AS has_full_window,
    {{ flush_to_zero(extrapolated) | indent }} AS trend
FROM averages
WINDOW {{ by_time }}

-- name: select_periods(trends, is_search=false) -> (fit_id, period)
-- Select each fit's lowest-cost period among the periods with significant seasonality.
-- The test is a one-way analysis of variance of y - trend by phase. Autocorrelated residuals reduce
-- the degrees of freedom (df). Paulson's approximation converts F to a z-score.
{% set test = SEARCH_TEST if is_search else CALENDAR_TEST %}
WITH phases AS (
    SELECT
        fit_id,
        period,
        count(detrended) AS value_count,
        avg(detrended) AS mean,
        var_pop(detrended) AS variance,
        covar_pop(detrended, previous_detrended) AS covariance,
        count(change) AS change_count,
        sum(change) AS change_sum,
        sum(change * change) AS change_squares
    FROM (
        SELECT
            fit_id, period, t,
            y - trend AS detrended,
            lag(y - trend) OVER by_time AS previous_detrended,
            y - lag(y, period) OVER by_time AS change
        FROM {{ trends | indent(8) }} AS trends
        WINDOW by_time AS (PARTITION BY fit_id, period ORDER BY t)
    ) AS detrended_points
    GROUP BY fit_id, period, t % period
    HAVING count(detrended) > 0
),

variances AS (
    SELECT
        fit_id,
        period,
        {{ double('count(*)') }} - 1 AS between_df,
        {{ double('sum(value_count)') }} * (1 - 1.0 / period) - count(*) + 1 AS within_df,
        sum(value_count * mean * mean) - power(sum(value_count * mean), 2) / sum(value_count)
            AS between_squares,
        sum(value_count * variance) + {{ VARIANCE_EPSILON }} AS within_squares,
        coalesce(sum(value_count * covariance), 0) AS covariance,
        sum(change_squares) / sum(change_count) - power(sum(change_sum) / sum(change_count), 2)
            AS naive_variance
    FROM phases
    GROUP BY fit_id, period
    HAVING count(*) > 1 AND sum(change_count) > 1
),

tests AS (
    SELECT
        *,
        cbrt(between_squares / between_df / within_squares * within_df) AS f_root,
        2 / (9 * greatest(1, between_df * (1 - rho) / (1 + rho))) AS a,
        2 / (9 * greatest(1, within_df * (1 - rho) / (1 + rho))) AS b
    FROM (
        SELECT *, least(power(
            abs({{ flush_to_zero('covariance / within_squares') }}), {{ AUTOCORRELATION_EXPONENT }}
        ), 1) AS rho
        FROM variances
        WHERE within_df >= 1
    ) AS autocorrelations
)

SELECT DISTINCT ON (fit_id) fit_id, period
FROM tests
WHERE between_squares > {{ SQUARES_EPSILON }}
    AND (
        ((1 - b) * f_root - (1 - a)) / sqrt(a + b * f_root * f_root) > {{ test.min_z_score }}
        OR (f_root > {{ DECISIVE_F_ROOT }} AND within_df >= {{ MIN_DECISIVE_DF }})
    )
-- A multiple of the true period has the same residual variance, so apply length_penalty.
ORDER BY
    fit_id,
    (greatest(naive_variance, 0) + 2 * within_squares / within_df + {{ COST_EPSILON }})
        * power({{ double('period') }}, {{ test.length_penalty }}),
    period

-- name: search_lags(fits, periods, series, points) -> (fit_id, series_id, n, period)
-- Search the variogram for candidate periods, for the fits that have no calendar period.
-- A candidate is a lag where the variance of y(t) - y(t - lag) has a local minimum that is below
-- MAX_VARIANCE_RATIO times its maximum at shorter lags.
WITH remaining_fits AS MATERIALIZED (
    SELECT
        fit_id, series_id, n,
        CASE WHEN (SELECT count(*) FROM {{ series }}) <= {{ MAX_SERIES_COUNT }}
            THEN {{ MAX_LAG }} ELSE {{ REDUCED_MAX_LAG }}
        END AS max_lag
    FROM {{ fits }} AS fits
    WHERE n >= {{ MIN_SEARCH_STEPS }}
        AND NOT EXISTS (SELECT 1 FROM {{ periods }} AS periods WHERE periods.fit_id = fits.fit_id)
),

pairs AS (
    SELECT fit_id, series_id, lag, t - lag AS earlier_t, y
    FROM remaining_fits
    JOIN {{ points }} AS points USING (series_id)
    JOIN generate_series(1, {{ MAX_LAG + 1 }}) AS lags (lag)
        ON lag <= least(max_lag, {{ floor_divide('n', 2) }}) + 1
    WHERE t BETWEEN n - {{ SEARCH_WINDOW_LAGS }} * max_lag AND n AND t > lag
),

variogram AS (
    SELECT fit_id, lag, var_pop(pairs.y - earlier.y) AS variance
    FROM pairs
    JOIN {{ points }} AS earlier
        ON earlier.series_id = pairs.series_id AND earlier.t = pairs.earlier_t
    GROUP BY fit_id, lag
    HAVING count(pairs.y - earlier.y) >= {{ MIN_LAG_PAIRS }}
),

local_minima AS (
    SELECT fit_id, lag, row_number() OVER (
        PARTITION BY fit_id
        ORDER BY
            (variance / max_variance + {{ VARIANCE_RATIO_OFFSET }})
                * power({{ double('lag') }}, {{ SEARCH_TEST.length_penalty }}),
            lag
    ) AS lag_rank
    FROM (
        SELECT
            *,
            max(variance) OVER by_lag AS max_variance,
            lag(variance) OVER by_lag AS previous_variance,
            lead(variance) OVER by_lag AS next_variance
        FROM variogram
        WINDOW by_lag AS (PARTITION BY fit_id ORDER BY lag)
    ) AS adjacent_lags
    WHERE variance < previous_variance
        AND variance < next_variance
        AND variance < {{ MAX_VARIANCE_RATIO }} * max_variance
        AND max_variance > {{ VARIANCE_EPSILON }}
)

SELECT fit_id, series_id, n, CAST(lag AS INTEGER) AS period
FROM local_minima
JOIN remaining_fits USING (fit_id)
WHERE lag_rank <= {{ MAX_LAG_CANDIDATES }}

-- name: compute_fit_ranges(fits, periods) -> (fit_id, series_id, n, min_y, period, first_t)
-- Set each fit's period (1 if non-seasonal) and first_t, the first step to smooth.
-- Steps before first_t are skipped because their weight in the final state is negligible.
SELECT
    fits.*,
    period,
    greatest(1, n + 1 - greatest({{ SMOOTHED_STEPS }}, {{ SMOOTHED_PERIODS }} * period)) AS first_t
FROM (
    SELECT fit_id, coalesce(period, 1) AS period
    FROM {{ fits }} AS fits
    LEFT JOIN {{ periods }} AS periods USING (fit_id)
) AS periods
JOIN {{ fits }} AS fits USING (fit_id)

-- name: warn_short_series(fit_ranges, period, by_column) -> (message)
-- Warn about series that have fewer than 2 * period steps.
SELECT {% if by_column %}count(*) || ' series have'{% else %}'The series has'{% endif %}

    || ' fewer than two periods of {{ period }} steps, and so no seasons.' AS message
FROM {{ fit_ranges }}
WHERE fit_id > 0 AND period < {{ period }}
HAVING count(*) > 0

-- name: compute_seasons(trends, fit_ranges)
--     -> (all_*, early_*, interior_*, difference_persistence, ratio_persistence, fit_id, phase)
-- Compute each phase's mean difference from the trend, and its mean ratio to the trend.
-- The initial seasonal components are means over all smoothed steps, or over the first
-- EARLY_PERIODS periods if gamma_index > SLOW_GAMMA_INDEX.
-- The stored decomposition uses the interior steps, where the moving average has a full window.
-- The *_persistence columns are the autocorrelation of the residuals at a lag of one period.
{% set kinds = ('difference', 'ratio') %}
{% set subsets = {
    'all': 't >= first_t',
    'early': 't >= first_t AND t < first_t + %d * period' % EARLY_PERIODS,
    'interior': 'has_full_window',
} %}
WITH detrended AS (
    SELECT
        fit_id, ranges.period, first_t, t, y, has_full_window,
        {{ compute_phase('ranges.period') }} AS phase,
        filled_y - trend AS difference,
        CASE WHEN min_y > 0 THEN filled_y / greatest(trend, min_y / 2) END AS ratio
    FROM {{ trends }} AS trends
    JOIN {{ fit_ranges }} AS ranges USING (fit_id)
),

lagged AS (
    SELECT
        *,
        lag(difference, period) OVER by_time AS previous_difference,
        lag(ratio, period) OVER by_time AS previous_ratio
    FROM detrended
    WINDOW by_time AS (PARTITION BY fit_id ORDER BY t)
),

means AS (
    SELECT
        {% for subset, condition in subsets.items() %}
        {% for kind in kinds %}
        coalesce(
            avg({{ kind }}) FILTER (WHERE {{ condition }} AND y IS NOT NULL),
            avg({{ kind }}) FILTER (WHERE y IS NOT NULL),
            avg({{ kind }})
        ) AS {{ subset }}_{{ kind }},
        {% endfor %}
        {% endfor %}
        {% for kind in kinds %}
        covar_pop({{ kind }}, previous_{{ kind }}) FILTER (WHERE t >= first_t AND y IS NOT NULL)
            AS {{ kind }}_covariance,
        var_pop({{ kind }}) FILTER (WHERE t >= first_t AND y IS NOT NULL) AS {{ kind }}_variance,
        {% endfor %}
        fit_id,
        phase
    FROM lagged
    GROUP BY fit_id, phase
)

-- Normalize each fit's differences to a mean of 0, and its ratios to a mean of 1.
SELECT
    {% for subset in subsets %}
    {{ subset }}_difference - avg({{ subset }}_difference) OVER fit AS {{ subset }}_difference,
    {{ subset }}_ratio / avg({{ subset }}_ratio) OVER fit AS {{ subset }}_ratio,
    {% endfor %}
    {% for kind in kinds %}
    sum({{ kind }}_covariance) OVER fit
        / (sum({{ kind }}_variance) OVER fit + {{ SQUARES_EPSILON }}) AS {{ kind }}_persistence,
    {% endfor %}
    fit_id,
    phase
FROM means
WINDOW fit AS (PARTITION BY fit_id)
