-- Forecasts (Holt-Winters exponential smoothing): training. All series are fitted at once.
--
-- A series has a level, a trend, and a season for each of the `period` steps of its cycle.
-- For each value y, with the season of y's step:
--     base     = level + phi * trend
--     forecast = base + season                   or, if multiplicative, base * season
--     error    = y - forecast                    or 0 if y is unknown
--     level    = base + alpha * error            or base + alpha * error / season
--     trend    = phi * trend + beta * error      or phi * trend + beta * error / season
--     season   = season + gamma * error          or season + gamma * error / base
-- Training chooses the period, the initial state, the kinds of trend and season, and alpha, beta
-- and gamma. The model is those parameters and the final state. predict.sql extrapolates it.
--
-- Steps, with the table that each one creates:
--     1. infer_time_format, only when the model is defined
--     2. read_rows, check_rows                    source_rows
--     3. calendar.sql: number the steps t = 1..n  series, points
--     4. list_fits, check_positive_values         fits
--     5. seasonality.sql: choose each fit's period, and decompose its series
--     6. smoothing.sql and search.sql: choose each fit's initial state and parameters
--     7. models.sql: store each series' model
--     8. inspect.sql: compute the backtest's metrics
--     9. count_rows
{% from 'common/features/reading.sql' import cast_to_number %}
{% from 'common/macros.sql' import MAX_QUOTED_LENGTH %}
{% from 'forecast/macros.sql' import floor_divide, read_series_key %}
{% from 'forecast/times.sql' import DAY, DAY_PATTERN, MONTH_PATTERN, YEAR_LAST_PATTERN,
    describe_valid_times, matches_patterns, read_time_value, format_time_value %}

{% set MIN_MAGNITUDE, MAX_MAGNITUDE = '1e-100', '1e100' %}
{% set MIN_YEAR, MAX_YEAR = 1800, 2200 %}
{% set YEAR_PATTERN = '(18|19|20|21)[0-9]{2}' %}
{% set MAX_WEEK = 53 %}

{% set DEFAULT_BACKTEST_STEPS, BACKTEST_DIVISOR = 12, 4 %}
{% set MIN_BACKTEST_OBSERVATIONS, MIN_BACKTEST_FIT_VALUES = 8, 4 %}

{% macro qualify_column(column) -%}
source.{{ quote(column.name) }}
{%- endmacro %}

{# Extract the date field at `index` (1 to 3) from `text` such as 3/1/2024. #}
{% macro extract_date_part(text, index) -%}
CASE WHEN {{ regexp_matches(text, YEAR_LAST_PATTERN) }}
    THEN CAST({{ replace_all(text, YEAR_LAST_PATTERN ~ '.*', '\\' ~ index) }} AS INTEGER)
END
{%- endmacro %}

-- name: infer_time_format(source, time_column) -> (time_type, date_order)
-- Infer the options time_type and date_order for a column of text or numbers.
-- If the day and month are ambiguous (both <= 12) and the dates span multiple years, the field that
-- always equals 1 is treated as the day.
SELECT
    {% if time_column.is_number %}
    CASE WHEN bool_and({{ matches_patterns('time_text', [YEAR_PATTERN, MONTH_PATTERN]) }})
        OR bool_and({{ matches_patterns('time_text', [YEAR_PATTERN, MONTH_PATTERN, DAY_PATTERN]) }})
        THEN 'date'
    END AS time_type,
    {% else %}
    CASE WHEN bool_or({{ regexp_matches('time_text', ':') }}) THEN 'timestamp' ELSE 'date' END
        AS time_type,
    {% endif %}
    CASE
        WHEN max(first_part) > 12 THEN 'day-first'
        WHEN max(second_part) > 12 THEN 'month-first'
        WHEN min(year_part) < max(year_part) AND max(second_part) = 1 THEN 'month-first'
        WHEN min(year_part) < max(year_part) AND max(first_part) = 1 THEN 'day-first'
    END AS date_order
FROM (
    SELECT
        time_text,
        {{ extract_date_part('time_text', 1) | indent(8) }} AS first_part,
        {{ extract_date_part('time_text', 2) | indent(8) }} AS second_part,
        {{ extract_date_part('time_text', 3) | indent(8) }} AS year_part
    FROM (
        SELECT {{ format_time_value('raw_time', time_column) }} AS time_text
        FROM (
            SELECT DISTINCT {{ qualify_column(time_column) }} AS raw_time
            FROM {{ source }} AS source
        ) AS raw_times
    ) AS texts
) AS parts

-- name: read_rows(source, time_column, value_column, by_column, output_type, time_argument,
--     date_order) -> (series, time_value, raw_time, total, row_count)
-- Read the source, and sum the values of each series and time.
SELECT
    series,
    {{ read_time_value('raw_time', time_column, output_type, time_argument, date_order) | indent }}
        AS time_value,
    raw_time,
    total,
    row_count
FROM (
    SELECT
        series,
        raw_time,
        sum(CASE WHEN abs(value) > {{ MIN_MAGNITUDE }} THEN value ELSE 0 END) AS total,
        count(*) AS row_count
    FROM (
        SELECT
            {{ read_series_key(by_column and qualify_column(by_column), by_column) }} AS series,
            {{ qualify_column(time_column) }} AS raw_time,
            {{ cast_to_number(qualify_column(value_column), value_column) }} AS value
        FROM {{ source }} AS source
    ) AS renamed
    WHERE series IS NOT NULL
        AND raw_time IS NOT NULL
        AND value BETWEEN -{{ MAX_MAGNITUDE }} AND {{ MAX_MAGNITUDE }}
        {% if time_column.type == 'TEXT' %}
        AND trim(CAST(raw_time AS TEXT)) <> ''
        {% elif time_column.is_time %}
        AND isfinite(raw_time)
        {% endif %}
    GROUP BY series, raw_time
) AS totals

-- name: check_rows(source_rows, source_name, time_column, output_type, date_order) -> (message)
-- Check that the source has rows, and that their times are valid.
{% set subject = 'The column "%s"' % time_column.name %}
{% set invalid_time = 'CASE WHEN time_value IS NULL THEN CAST(raw_time AS TEXT) END' %}
SELECT message
FROM (
    SELECT CASE
        WHEN count(*) = 0
            THEN {{ literal('There are no rows with a time and a value in %s.' % source_name) }}
        {% if time_column.type == 'TEXT' and not date_order %}
        WHEN bool_or({{ regexp_matches('trim(CAST(raw_time AS TEXT))', YEAR_LAST_PATTERN) }})
            THEN {{ literal(subject ~ ' holds "') }}
                || left(max({{ invalid_time }}), {{ MAX_QUOTED_LENGTH }})
                || '", where either the day or the month may come first. '
                || 'Set the option date_order to day-first or month-first.'
        {% endif %}
        WHEN count(time_value) < count(*)
            THEN {{ literal(subject ~ ' holds "') }}
                || left(min({{ invalid_time }}), {{ MAX_QUOTED_LENGTH }})
                || '", which is not {{ describe_valid_times(output_type) }}. '
                || 'Convert it in a SELECT.'
        {% if output_type == 'BIGINT' %}
        WHEN min(time_value) > {{ MIN_YEAR }}00 AND max(time_value) < {{ MAX_YEAR }}00
            AND bool_and(time_value % 100 <= {{ MAX_WEEK }})
            AND (max(time_value) - min(time_value) > {{ MAX_WEEK }} OR min(time_value) % 100 > 0)
            THEN {{ literal(subject ~ ' seems to hold years and weeks, such as ') }}
                || max(time_value) || '. Convert each to the date of its Monday in a SELECT. '
                || 'If the values are step indexes, subtract their minimum.'
        WHEN min(time_value) > {{ MIN_YEAR }}0000 AND max(time_value) < {{ MAX_YEAR }}0000
            AND bool_and(
                time_value % 100 BETWEEN 1 AND 31 AND time_value % 10000 BETWEEN 101 AND 1231
            )
            THEN {{ literal(subject ~ ' holds dates written as numbers, such as ') }}
                || min(time_value) || '. Train with time_type date.'
        {% endif %}
        {% if time_column.type == 'TEXT' and output_type == 'DATE' %}
        WHEN bool_or(time_value % {{ DAY }} <> 0)
            THEN {{ literal(subject ~ ' has times of day. Train with time_type timestamp.') }}
        {% endif %}
    END AS message
    FROM {{ source_rows }}
) AS messages
WHERE message IS NOT NULL

-- name: list_fits(series, points, calendar_periods, backtest) -> (fit_id, series_id, n, min_y)
-- List two fits per series: one on all steps, and one that excludes the backtest's steps.
-- Their fit_ids are series_id and -series_id. Later statements process each fit separately.
WITH last_steps AS (
    SELECT series_id AS fit_id, series_id, n AS last_t FROM {{ series }}
    {% if backtest != 0 %}
    UNION ALL
    {% if backtest %}
    SELECT -series_id, series_id, n - {{ backtest }}
    {% else %}
    SELECT -series_id, series_id, n - least(
        {{ floor_divide('n', BACKTEST_DIVISOR) }},
        greatest({{ DEFAULT_BACKTEST_STEPS }}, (SELECT min(period) FROM {{ calendar_periods }}))
    )
    {% endif %}
    FROM {{ series }}
    WHERE observations >= {{ MIN_BACKTEST_OBSERVATIONS }}
    {% endif %}
)

SELECT fit_id, series_id, max(t) AS n, min(y) AS min_y
FROM last_steps
JOIN {{ points }} AS points USING (series_id)
WHERE t <= last_t AND y IS NOT NULL
GROUP BY fit_id, series_id
HAVING fit_id > 0 OR count(*) >= {{ MIN_BACKTEST_FIT_VALUES }}

-- name: check_positive_values(fits, series, value_column, by_column) -> (message)
-- Check that every value is positive, as multiplicative seasons require.
SELECT 'Multiplicative seasons need values above 0, and "' || {{ literal(value_column.name) }}
    || '" has values <= 0'
    {% if by_column %}
    || ' in the series "' || min(series) || '"'
    {% endif %}
    || '. Omit the option seasonal.' AS message
FROM {{ fits }} AS fits
JOIN {{ series }} AS series USING (series_id)
WHERE min_y <= 0
HAVING count(*) > 0

-- name: count_rows(source, step_values) -> (rows_used, rows_skipped)
-- Count the source rows that were used and skipped.
SELECT
    sum(row_count) AS rows_used,
    (SELECT count(*) FROM {{ source }} AS source) - sum(row_count) AS rows_skipped
FROM {{ step_values }}
