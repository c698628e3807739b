-- Forecasts: the conversion of rows with times to series of evenly spaced steps t = 1..n.
--
-- Steps, with the table that each one creates:
--     1. infer_calendar                           calendar: the time between steps
--     2. select_origins                           origins
--     3. assign_steps                             step_values
--     4. compute_series_statistics, check_step_sparsity, warn_irregular_steps
--                                                 series
--     5. fill_gaps                                points: a row for every step
--     6. list_calendar_periods                    calendar_periods
-- times.sql describes time_value and the columns of a calendar.
{% from 'forecast/macros.sql' import aggregate_step_value, flush_to_zero %}
{% from 'forecast/times.sql' import DAY, HOUR, SECOND, WEEKDAYS_PER_WEEK, ZONED_TYPE,
    count_steps_from_origin, is_month_end, is_weekday, convert_to_timestamp %}

{% set MIN_REGULARITY = 0.9 %}
{% set DAYS_PER_MONTH, MONTH_TOLERANCE_DAYS, MIN_MONTH_DAYS = 30.44, 3.5, 20 %}
{% set ROUND_STEP_SECONDS = [1, 5, 10, 15, 30, 60, 300, 600, 900, 1800, 3600, 86400, 604800] %}
{% set MIN_MEDIAN_RATIO, MAX_MEDIAN_RATIO, MIN_QUARTILE_RATIO = 0.95, 1.05, 0.8 %}
{% set WEEKDAYS_PER_YEAR = 261 %}

{# MAX_SPARSITY limits the ratio of all steps to observed steps, for each value of `gaps`. #}
{% set MAX_SPARSITY = {'unknown': 10, 'zero': 200} %}
{% set MAX_EVENT_SPARSITY, WARNING_SPARSITY = 10, 1.5 %}
{% set MAX_GAP_STEPS = 20000000 %}

-- name: infer_calendar(source_rows, output_type) -> (unit, step, at_month_end, lead)
-- Infer the sampling interval, which is common to all series.
-- The step is the lower quartile of the time differences (`gap`), if at least the fraction
-- MIN_REGULARITY of the differences are multiples of that quartile. Missing timestamps therefore do
-- not affect the step.
{% set default_step = 1 if output_type == 'BIGINT' else DAY %}
{% set quartile_days %}quartile / {{ double(DAY) }}{% endset %}
{% set quartile_months %}floor({{ quartile_days }} / {{ DAYS_PER_MONTH }} + 0.5){% endset %}
WITH gaps AS MATERIALIZED (
    SELECT gap
    FROM (
        SELECT time_value - lag(time_value) OVER (PARTITION BY series ORDER BY time_value) AS gap
        FROM {{ source_rows }}
    ) AS gaps
    WHERE gap > 0
),

gap_statistics AS (
    SELECT
        percentile_disc(0.25) WITHIN GROUP (ORDER BY gap) AS quartile,
        percentile_disc(0.5) WITHIN GROUP (ORDER BY gap) AS median,
        min(gap) AS min_gap,
        max(gap) AS max_gap,
        CAST({{ 12 * HOUR if output_type == ZONED_TYPE else 0 }} AS BIGINT) AS lead
    FROM gaps
),

spacing AS (
    SELECT *
    FROM gap_statistics, LATERAL (
        SELECT
            avg(CASE WHEN gap % quartile = 0 THEN 1 ELSE 0 END) AS regularity,
            -- Use a common divisor: time differences of 2 and 3 days give a step of 1 day.
            CASE
                WHEN bool_and(gap % min_gap = 0) THEN min_gap
                WHEN bool_and(gap % {{ default_step }} = 0) THEN {{ default_step }}
                ELSE coalesce(min_gap, {{ default_step }})
            END AS fallback_step
        FROM gaps
    ) AS multiples
){% if output_type == 'BIGINT' %}


SELECT
    CAST('number' AS TEXT) AS unit,
    CASE WHEN regularity >= {{ MIN_REGULARITY }} THEN quartile ELSE fallback_step END AS step,
    false AS at_month_end,
    lead
FROM spacing
{% else %},

dates AS (
    SELECT
        bool_and({{ is_month_end('time_value') }}) AS at_month_end,
        count(DISTINCT extract(day FROM {{ convert_to_timestamp('time_value') }})) = 1
            AS on_same_day,
        bool_and({{ is_weekday('time_value') }}) AND count(*) > {{ WEEKDAYS_PER_WEEK }}
            AS on_weekdays
    FROM (SELECT DISTINCT time_value FROM {{ source_rows }}) AS time_values, gap_statistics
),

estimates AS (
    SELECT
        *,
        CASE WHEN abs({{ quartile_days }} - {{ DAYS_PER_MONTH }} * {{ quartile_months }})
                < {{ MONTH_TOLERANCE_DAYS }}
            AND quartile > {{ MIN_MONTH_DAYS }} * {{ DAY }}
            AND (regularity < {{ MIN_REGULARITY }} OR on_same_day OR at_month_end)
            THEN CAST({{ quartile_months }} AS BIGINT)
        END AS months,
        CASE WHEN regularity >= {{ MIN_REGULARITY }} THEN quartile ELSE coalesce(
            -- For timestamps with jitter, use the ROUND_STEP_SECONDS entry near the median `gap`.
            (
                SELECT max(seconds * CAST({{ SECOND }} AS BIGINT))
                FROM unnest(ARRAY{{ ROUND_STEP_SECONDS }}) AS round_steps (seconds)
                WHERE median / {{ double(SECOND) }} / seconds
                        BETWEEN {{ MIN_MEDIAN_RATIO }} AND {{ MAX_MEDIAN_RATIO }}
                    AND quartile / {{ double(SECOND) }} / seconds > {{ MIN_QUARTILE_RATIO }}
            ),
            fallback_step
        ) END AS duration
    FROM spacing, dates
),

units AS (
    SELECT *, CASE
        WHEN months IS NOT NULL THEN 'month'
        WHEN duration = {{ DAY }} AND on_weekdays AND max_gap > 2 * {{ DAY }} THEN 'weekday'
        ELSE 'microsecond'
    END AS unit
    FROM estimates
)

SELECT
    unit,
    CASE unit WHEN 'month' THEN months WHEN 'weekday' THEN 1 ELSE duration END AS step,
    at_month_end,
    lead
FROM units
{% endif %}

-- name: select_origins(source_rows, calendar)
--     -> (series_id, series, origin, unit, step, at_month_end, lead)
-- Assign each series a series_id and a reference time, `origin`.
-- The origin is the latest time that has the series' most frequent offset within a step.
WITH offsets AS (
    SELECT series, max(time_value) AS origin, count(*) AS time_count
    FROM {{ source_rows }}, {{ calendar }}
    GROUP BY series, CASE unit
        WHEN 'month' THEN CAST(extract(day FROM {{ convert_to_timestamp('time_value') }}) AS BIGINT)
        ELSE (time_value % step + step) % step
    END
)

SELECT CAST(row_number() OVER (ORDER BY series) AS INTEGER) AS series_id, series, origin, calendar.*
FROM (
    SELECT DISTINCT ON (series) series, origin
    FROM offsets
    ORDER BY series, time_count DESC, origin DESC
) AS origins, {{ calendar }} AS calendar

-- name: assign_steps(source_rows, origins, repeats) -> (series_id, step_offset, value, row_count)
-- Assign each row to a step, and aggregate the rows of each step.
SELECT
    series_id, step_offset, {{ aggregate_step_value(repeats) }} AS value,
    sum(row_count) AS row_count
FROM (
    SELECT
        series_id,
        {{ count_steps_from_origin('time_value') | indent(8) }} AS step_offset,
        total,
        row_count
    FROM {{ source_rows }} AS source_rows
    JOIN {{ origins }} AS origins USING (series)
) AS assigned
GROUP BY series_id, step_offset

-- name: compute_series_statistics(origins, step_values, source_rows, gaps)
--     -> (..., origin_t, scale, observations, n)
-- Compute each series' step count `n`, and its maximum absolute value `scale`.
SELECT
    origins.*,
    1 - first_offset AS origin_t,
    scale,
    observations,
    {% if gaps == 'zero' %}
    -- Pad each series with zeros up to the source's maximum time value, last_time.
    greatest(last_offset, {{ count_steps_from_origin('last_time') | indent }})
        - first_offset + 1 AS n
    {% else %}
    last_offset - first_offset + 1 AS n
    {% endif %}
FROM {{ origins }} AS origins
JOIN (
    SELECT
        series_id,
        min(step_offset) AS first_offset,
        max(step_offset) AS last_offset,
        count(*) AS observations,
        coalesce(nullif(max(abs(value)), 0), 1) AS scale
    FROM {{ step_values }}
    GROUP BY series_id
) AS extents USING (series_id)
CROSS JOIN (SELECT max(time_value) AS last_time FROM {{ source_rows }}) AS source_end

-- name: check_step_sparsity(series, calendar, source_rows, time_column, gaps) -> (message)
-- Check that the ratio of all steps to observed steps is at most MAX_SPARSITY.
{% set subject = literal('The times in "%s"' % time_column.name) %}
SELECT {{ subject }} || ' are not evenly spaced: only ' || sum(observations) || ' of ' || sum(n)
    || ' steps have a row. Round them in a SELECT, as with date_trunc, or exclude outliers.'
    AS message
FROM {{ series }}
HAVING sum(n) > {{ MAX_SPARSITY[gaps] }} * sum(observations)
    OR sum(n) - sum(observations) > {{ MAX_GAP_STEPS }}
{% if gaps == 'zero' %}
UNION ALL
-- Reject unaggregated event times: a step below one hour, and a ratio of steps to distinct times
-- above MAX_EVENT_SPARSITY.
SELECT {{ subject }}
    || ' look like those of single events: at their resolution, most steps would be 0. '
    || 'Round them in a SELECT, as with date_trunc(''day'', ...) or date_trunc(''hour'', ...).'
FROM {{ calendar }}, (
    SELECT count(DISTINCT time_value) AS time_count, max(time_value) - min(time_value) AS duration
    FROM {{ source_rows }}
) AS extent
WHERE unit = 'microsecond'
    AND step < {{ HOUR }}
    AND duration / step > {{ MAX_EVENT_SPARSITY }} * time_count
{% endif %}

-- name: warn_irregular_steps(step_values, series, repeats, gaps) -> (message)
-- Warn about duplicate and missing timestamps.
SELECT message
FROM (
    SELECT nullif(concat_ws(' ',
        (
            SELECT 'Several rows share a time in ' || count(*)
                || ' cases, so their {{ repeats }} is used. See the option repeats.'
            FROM {{ step_values }}
            WHERE row_count > 1 AND {{ literal(repeats == 'mean') }}
            HAVING count(*) > 0
        ),
        (
            SELECT 'No row has a value for ' || sum(n - observations) || ' of ' || sum(n)
                || ' steps, so they count as unknown. See the option gaps.'
            FROM {{ series }}
            WHERE {{ literal(gaps == 'unknown') }}
            HAVING sum(n - observations) > 0
        ),
        (
            SELECT 'A step is not a whole number of hours, and ' || sum(n - observations)
                || ' of ' || sum(n) || ' have no row and count as 0. '
                || 'For totals by the day or hour, round the times with date_trunc.'
            FROM {{ series }}
            WHERE {{ literal(gaps == 'zero') }} AND unit = 'microsecond' AND step % {{ HOUR }} <> 0
            HAVING sum(n) > {{ WARNING_SPARSITY }} * sum(observations)
        )
    ), '') AS message
) AS messages
WHERE message IS NOT NULL

-- name: fill_gaps(step_values, series, gaps) -> (series_id, t, y, filled_y, value, is_gap)
-- Create a row for every step of each series, with y = value / scale.
-- At a missing step, y is NULL and filled_y is interpolated linearly.
-- If gaps = zero, y and filled_y are 0 at a missing step.
{% set interpolated = 'value + (next_value - value) * ahead / gap' %}
WITH observed AS MATERIALIZED (
    SELECT
        series_id,
        CAST(step_offset + origin_t AS INTEGER) AS t,
        value,
        {{ flush_to_zero('value / scale') }} AS y,
        scale,
        lead(value) OVER by_time AS next_value,
        coalesce(lead(step_offset) OVER by_time, n + 1 - origin_t) - step_offset AS gap
    FROM {{ step_values }} AS step_values
    JOIN {{ series }} AS series USING (series_id)
    WINDOW by_time AS (PARTITION BY series_id ORDER BY step_offset)
)

SELECT series_id, t, y, y AS filled_y, value, false AS is_gap FROM observed
UNION ALL
{% if gaps == 'zero' %}
SELECT series_id, CAST(t + ahead AS INTEGER), 0, 0, 0, true
{% else %}
SELECT
    series_id, CAST(t + ahead AS INTEGER), NULL,
    {{ flush_to_zero('(' ~ interpolated ~ ') / scale') }}, {{ interpolated }}, true
{% endif %}
FROM (SELECT * FROM observed WHERE gap > 1) AS gaps, generate_series(1, gap - 1) AS steps (ahead)

-- name: list_calendar_periods(calendar, period, max_period) -> (period)
-- List the candidate seasonal periods: the option period, or else calendar cycles such as a week.
{% if period %}
SELECT {{ period }} AS period
{% else %}
SELECT DISTINCT CAST(floor(length / step) AS INTEGER) AS period
FROM {{ calendar }}
JOIN (
    VALUES
        ('month', {{ double(12) }}),
        ('weekday', {{ WEEKDAYS_PER_WEEK }}),
        ('weekday', {{ WEEKDAYS_PER_YEAR }}),
        ('microsecond', 60e6),  -- microseconds per minute
        ('microsecond', 3600e6),  -- microseconds per hour
        ('microsecond', {{ DAY }}),
        ('microsecond', 7 * {{ DAY }}),
        ('microsecond', 365 * {{ DAY }})
) AS cycles (unit, length) USING (unit)
WHERE length / step BETWEEN 2 AND {{ max_period }}
{% endif %}
