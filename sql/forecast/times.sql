{#
    Forecasts: macros that parse times, and convert between times and step numbers.

    A time value is a BIGINT: microseconds since 1970 in UTC, or the source's own integer.
    The model tables store it in the column `moment`. A series numbers its steps t = 1, 2, ...
    The macros that convert between the two read these columns of the series:
        unit, step          One step is `step` units: microsecond, weekday, month or number.
        origin, origin_t    The step number origin_t has the time value `origin`.
        at_month_end        Whether monthly times are the last days of their months.
        lead                An offset that maps midnight in any time zone to the same UTC date.
#}
{% from 'common/macros.sql' import format_column_value %}

{# SECOND, MINUTE, HOUR and DAY are durations in microseconds. #}
{% set SECOND = 1000000 %}
{% set MINUTE = 60 * SECOND %}
{% set HOUR = 60 * MINUTE %}
{% set DAY = 24 * HOUR %}

{% set WEEKDAYS_PER_WEEK = 5 %}
{# 1970-01-01 was a Thursday, and Monday is day 0. #}
{% set EPOCH_DAY_OF_WEEK = 3 %}
{% set MAX_INTEGER_TIME = '4e18' %}
{% set ZONED_TYPE = 'TIMESTAMP WITH TIME ZONE' %}

{% set MONTH_PATTERN = '(0[1-9]|1[0-2])' %}
{% set DAY_PATTERN = '(0[1-9]|[12][0-9]|3[01])' %}
{% set SHORT_MONTH_PATTERN = '(0?[1-9]|1[0-2])' %}
{% set SHORT_DAY_PATTERN = '(0?[1-9]|[12][0-9]|3[01])' %}
{% set TIME_PATTERN = '[ T][0-2]?[0-9]:[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)?' %}
{% set ZONE_PATTERN = ' ?(Z|[+-][01][0-9](:?[0-5][0-9])?)' %}
{% set YEAR_LAST_PATTERN = '^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]([0-9]{4})' %}
{% set MONTH_NAME_PATTERN = '(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?'
    '|sep(t|tember)?|oct(ober)?|nov(ember)?|dec(ember)?)' %}
{% set MONTH_ABBREVIATIONS = 'jan feb mar apr may jun jul aug sep oct nov dec' %}

{# These macros convert between time values (BIGINT) and timestamps. #}

{% macro floor_to_bigint(number) -%}
CAST(floor({{ number }}) AS BIGINT)
{%- endmacro %}

{% macro convert_to_microseconds(timestamp) -%}
CAST(round(extract(epoch FROM {{ timestamp }}) * {{ SECOND }}) AS BIGINT)
{%- endmacro %}

{% macro convert_to_timestamp(time_value) -%}
(TIMESTAMP '1970-01-01' + {{ double(time_value) }} * INTERVAL '1 microsecond')
{%- endmacro %}

{% macro convert_to_output_type(time_value, output_type) -%}
{% if output_type == 'BIGINT' %}
{{ time_value }}
{%- elif output_type == ZONED_TYPE %}
to_timestamp({{ double(time_value) }} / 1e6)
{%- else %}
{{ convert_to_timestamp(time_value) }}
{%- endif %}
{%- endmacro %}

{# These macros implement calendar arithmetic on time values. #}

{% macro is_month_end(time_value) -%}
{% set next_day %}({{ time_value }} + {{ DAY }}){% endset %}
extract(day FROM {{ convert_to_timestamp(next_day) }}) = 1
{%- endmacro %}

{# Count the days since the Monday before 1970-01-01. #}
{% macro count_days(time_value) -%}
CAST(floor({{ double(time_value ~ ' + lead') }} / {{ DAY }} + {{ EPOCH_DAY_OF_WEEK }}) AS BIGINT)
{%- endmacro %}

{% macro get_day_of_week(time_value) -%}
({{ count_days(time_value) }} % 7 + 7) % 7
{%- endmacro %}

{% macro is_weekday(time_value) -%}
{{ get_day_of_week(time_value) }} < {{ WEEKDAYS_PER_WEEK }}
{%- endmacro %}

{% macro count_weekdays(time_value) -%}
{% set weeks = floor_to_bigint(count_days(time_value) ~ ' / 7.0') %}
({{ WEEKDAYS_PER_WEEK }} * {{ weeks }} + {{ get_day_of_week(time_value) }})
{%- endmacro %}

{% macro count_months(time_value) -%}
{% set time = convert_to_timestamp('(' ~ time_value ~ ' + lead)') %}
CAST(12 * extract(year FROM {{ time }}) + extract(month FROM {{ time }}) - 1 AS DOUBLE PRECISION)
{%- endmacro %}

{#
    Count the steps from `origin` to `time_value`. If unit is month, use the step that contains
    `time_value`, and otherwise the nearest step. If unit is weekday, a weekend date gives NULL.
#}
{% macro count_steps_from_origin(time_value) -%}
CASE unit
    WHEN 'month' THEN {{ floor_to_bigint(count_months(time_value) ~ ' / step') }}
        - {{ floor_to_bigint(count_months('origin') ~ ' / step') }}
    WHEN 'weekday' THEN CASE WHEN {{ is_weekday(time_value) }}
        THEN {{ count_weekdays(time_value) }} - {{ count_weekdays('origin') }}
    END
    ELSE CAST(floor({{ double(time_value ~ ' - origin') }} / step + 0.5) AS BIGINT)
END
{%- endmacro %}

{# Compute the time value of step `t`. If at_month_end, the result is the last day of the month. #}
{% macro compute_time_value(t) -%}
{% set steps %}CAST({{ t }} - origin_t AS BIGINT){% endset %}
{% set month_end_offset %}CASE WHEN at_month_end THEN {{ DAY }} ELSE 0 END{% endset %}
{% set month -%}
{{ convert_to_timestamp('(origin + ' ~ month_end_offset ~ ')') }}
        + CAST({{ steps }} * step AS INTEGER) * INTERVAL '1 month'
{%- endset %}
{% set weekends -%}
CAST(floor(({{ get_day_of_week('origin') }} + {{ steps }}) / {{ WEEKDAYS_PER_WEEK }}.0) AS BIGINT)
{%- endset %}
CASE unit
    WHEN 'month' THEN {{ convert_to_microseconds(month) }} - {{ month_end_offset }}
    WHEN 'weekday' THEN origin + {{ DAY }} * ({{ steps }} + 2 * {{ weekends }})
    ELSE origin + {{ steps }} * step
END
{%- endmacro %}

{# These macros parse text and column values to time values. #}

{% macro describe_valid_times(output_type) -%}
{% if output_type == 'BIGINT' %}
a whole number
{%- else %}
a time such as 2024, 2024-Q1, 2024-03, Mar 2024, 2024-03-31 or 2024-03-31 09:30
{%- endif %}
{%- endmacro %}

{% macro format_time_value(value, column) -%}
trim({{ format_column_value(value, column) }})
{%- endmacro %}

{% macro matches_patterns(text, parts) -%}
{{ regexp_matches(text, '^' ~ parts | join ~ '$') }}
{%- endmacro %}

{# Normalize `text` without a time zone to year-month-day order, or return NULL if it matches no
   supported format. #}
{% macro normalize_time_text(text, date_order) -%}
{% set year, month, day = '[0-9]{4}', SHORT_MONTH_PATTERN, SHORT_DAY_PATTERN %}
{% set optional_time = '(' ~ TIME_PATTERN ~ ')?' %}
CASE
    {# Match a date with an optional time, such as 2024-03-31 09:30. #}
    WHEN {{ matches_patterns(text, [year, '-', month, '-', day, optional_time]) }}
        THEN {{ text }}
    {# Match a date with slashes and an optional time, such as 2024/03/31 09:30. #}
    WHEN {{ matches_patterns(text, [year, '/', month, '/', day, optional_time]) }}
        THEN replace({{ text }}, '/', '-')
    {# Match a year and a month, such as 2024-03. #}
    WHEN {{ matches_patterns(text, [year, '[-/]', month]) }}
        THEN replace({{ text }}, '/', '-') || '-01'
    {# Match a year and a month without a separator, such as 202403. #}
    WHEN {{ matches_patterns(text, [year, MONTH_PATTERN]) }}
        THEN left({{ text }}, 4) || '-' || right({{ text }}, 2) || '-01'
    {# Match a date without separators, such as 20240331. #}
    WHEN {{ matches_patterns(text, [year, MONTH_PATTERN, DAY_PATTERN]) }}
        THEN left({{ text }}, 4) || '-' || substr({{ text }}, 5, 2) || '-' || right({{ text }}, 2)
    {# Match a year and a quarter, such as 2024-Q1. #}
    WHEN {{ matches_patterns(text, [year, '[- ]?Q[1-4]']) }}
        THEN left({{ text }}, 4) || '-' || (3 * CAST(right({{ text }}, 1) AS INTEGER) - 2) || '-01'
    {# Match a four-digit year, such as 2024. #}
    WHEN {{ matches_patterns(text, [year]) }}
        THEN {{ text }} || '-01-01'
    {# Match a month name and a year, such as Mar 2024. #}
    WHEN {{ matches_patterns('lower(' ~ text ~ ')', [MONTH_NAME_PATTERN, '[.]?[- /]', year]) }}
        THEN right({{ text }}, 4) || '-' || CAST(
            (strpos('{{ MONTH_ABBREVIATIONS }}', lower(left({{ text }}, 3))) + 3) / 4 AS INTEGER
        ) || '-01'
    {% if date_order == 'month-first' %}
    {# Match a month-first date, such as 3/31/2024. #}
    WHEN {{ matches_patterns(text, [month, '[-/.]', day, '[-/.]', year, optional_time]) }}
        THEN {{ replace_all(text, YEAR_LAST_PATTERN, '\\3-\\1-\\2') }}
    {% elif date_order == 'day-first' %}
    {# Match a day-first date, such as 31/3/2024. #}
    WHEN {{ matches_patterns(text, [day, '[-/.]', month, '[-/.]', year, optional_time]) }}
        THEN {{ replace_all(text, YEAR_LAST_PATTERN, '\\3-\\2-\\1') }}
    {% endif %}
END
{%- endmacro %}

{#
    Parse text to microseconds. Text without a time zone is UTC, regardless of the TimeZone setting.
    The casts match the type of `time_argument`, so batch and single-row predictions agree.
#}
{% macro parse_time_text(text, output_type, time_argument, date_order) -%}
{% set is_date = output_type == 'DATE' %}
{# DuckDB parses a time zone offset only if it directly follows the seconds field. #}
{% set without_space = replace_all(text, ' ([Z+-])', '\\1') %}
{% set with_seconds = replace_all(without_space, '([ T][0-9]+:[0-9]+)([Z+-])', '\\1:00\\2') %}
{% set zoned_time -%}
{% if is_date %}
CAST(left({{ text }}, 10) AS DATE)
{%- else %}
CAST({{ with_seconds }} AS {{ output_type if time_argument.is_time else ZONED_TYPE }})
{%- endif %}
{%- endset %}
{% set local_type = 'DATE' if is_date and time_argument.is_time else 'TIMESTAMP' %}
{% set local_text = normalize_time_text(text, date_order) %}
{% set local_time %}CAST({{ local_text }} AS {{ local_type }}){% endset %}
{% set zoned_parts = ['[0-9]{4}-', MONTH_PATTERN, '-', DAY_PATTERN, TIME_PATTERN, ZONE_PATTERN] %}
CASE
    WHEN {{ matches_patterns(text, zoned_parts) }} THEN {{ convert_to_microseconds(zoned_time) }}
    ELSE {{ convert_to_microseconds(local_time) | indent }}
END
{%- endmacro %}

{# Convert a value of `column` to a time value, or to NULL if it is not a valid time. #}
{% macro read_time_value(value, column, output_type, time_argument, date_order) -%}
{% if output_type == 'BIGINT' %}
CASE WHEN {{ double(value) }} BETWEEN -{{ MAX_INTEGER_TIME }} AND {{ MAX_INTEGER_TIME }} THEN
    CASE WHEN {{ value }} = CAST({{ value }} AS BIGINT) THEN CAST({{ value }} AS BIGINT) END
END
{%- elif column.is_time %}
CASE WHEN isfinite({{ value }}) THEN {{ convert_to_microseconds(value) }} END
{%- else %}
{{ parse_time_text(format_time_value(value, column), output_type, time_argument, date_order) }}
{%- endif %}
{%- endmacro %}
