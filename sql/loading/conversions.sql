{#
    Conversions from text, for a `format` that is a ValueFormat of value_formats.py.
    Each `value` is a text expression that matches format.pattern.
#}
{% set FLOAT_TYPES = ['FLOAT', 'DOUBLE'] %}
{% set NUMBER_PARSERS = ['number', 'amount', 'full_width_number'] %}
{% set MAX_PRINTED_DECIMALS = 99 %}
{% set SECONDS_PER_DAY = 86400 %}
{% set EXCEL_EPOCH = '1899-12-30' %}

{# Convert a value to format.type. The result is NULL for an invalid value such as 30 February. #}
{% macro convert_value(format, value) -%}
{% if format.rejects_decimal_point -%}
CASE WHEN NOT regexp_full_match({{ value }}, '-?\d+\.\d+')
    THEN {{ parse_value(format, value, format.type) | indent }}
END
{%- elif format.assumes_utc -%}
timezone('UTC', {{ parse_value(format, value, 'TIMESTAMP') }})
{%- else -%}
{{ parse_value(format, value, format.type) }}
{%- endif %}
{%- endmacro %}

{% macro parse_value(format, value, type) -%}
{% if format.parser in NUMBER_PARSERS -%}
{{ cast_number(normalize_number(format, value), type) }}
{%- elif format.parser == 'cast' -%}
TRY_CAST({{ value }} AS {{ type }})
{%- elif format.parser == 'boolean_word' -%}
regexp_matches({{ value }}, '^[tTyY1]')
{%- elif format.parser == 'time' -%}
{{ parse_time(format, value) }}
{%- elif format.parser in ['date', 'date_and_time'] and type == 'DATE' -%}
{{ parse_date(format, value) }}
{%- elif format.parser in ['date', 'date_and_time'] -%}
({{ parse_date(format, value) }} + {{ parse_time(format, value) }})
{%- elif format.parser == 'strptime' -%}
CAST(try_strptime({{ value }}, {{ format.strptime_format }}) AS {{ type }})
{%- elif format.parser == 'excel' -%}
CAST(
    TIMESTAMP '{{ EXCEL_EPOCH }}'
        + to_seconds(round(TRY_CAST({{ value }} AS DOUBLE) * {{ SECONDS_PER_DAY }}, 3))
    AS {{ type }}
)
{%- endif %}
{%- endmacro %}

{# Test whether converting `value` preserves every digit of a number and the time of a date. #}
{% macro is_exact(format, value) -%}
{% if format.parser in NUMBER_PARSERS -%}
{{ is_exact_number(normalize_number(format, value), format.type) }}
{%- elif format.type == 'DATE' and format.parser == 'date_and_time' -%}
regexp_full_match(
    regexp_extract({{ value }}, '{{ format.TIME_PATTERN }}$'), '(?i)[0:.]*|12[0:.]*\pZ?am'
)
{%- elif format.type == 'DATE' and format.parser == 'strptime' -%}
{{ parse_value(format, value, 'DATE') }} = try_strptime({{ value }}, {{ format.strptime_format }})
{%- elif format.type == 'DATE' and format.parser == 'excel' -%}
TRY_CAST({{ value }} AS DOUBLE) % 1 = 0
{%- elif format.type.startswith('TIME') and format.parser not in ['strptime', 'excel'] -%}
NOT regexp_matches({{ value }}, ':\d\d\.\d{6}0*[1-9]')
{%- else -%}
true
{%- endif %}
{%- endmacro %}

{# Return the currency or percent sign that the conversion drops, or NULL. #}
{% macro extract_unit(format, value) -%}
{% if format.parser == 'amount' -%}
nullif(regexp_extract({{ value }}, '{{ format.UNIT_PATTERN }}'), '')
{%- else -%}
NULL
{%- endif %}
{%- endmacro %}

{# Normalize `value` for CAST: ($1,200.50) becomes -1200.50, and 7,5 % becomes 7.5e-2. #}
{% macro normalize_number(format, value) -%}
{% set mark = ',' if format.convention == 'comma' else '.' %}
{% if format.parser == 'amount' -%}
(CASE WHEN regexp_matches({{ value }}, '^\D*[-−(]|-$') THEN '-' ELSE '' END
    || replace(
        regexp_replace({{ value }}, '^[^\d{{ mark }}]+|\D+$|[^-+\deE{{ mark }}]', '', 'g'), ',', '.'
    )
    || CASE WHEN contains({{ value }}, '%') THEN 'e-2' ELSE '' END)
{%- elif format.parser == 'full_width_number' -%}
translate({{ value }}, '０１２３４５６７８９．－', '0123456789.-')
{%- else -%}
{{ value }}
{%- endif %}
{%- endmacro %}

{#
Cast `number` to `type`. A float overflow returns NULL, because 12E345 is probably an identifier.
An overflow of another type returns 0, so that it is reported as inexact instead of invalid.
#}
{% macro cast_number(number, type) -%}
{% if type in FLOAT_TYPES -%}
CASE WHEN isfinite(TRY_CAST({{ number }} AS {{ type }})) OR NOT regexp_matches({{ number }}, '\d')
    THEN TRY_CAST({{ number }} AS {{ type }})
END
{%- elif type == 'TEXT' -%}
{{ number }}
{%- else -%}
coalesce(TRY_CAST({{ number }} AS {{ type }}), 0)
{%- endif %}
{%- endmacro %}

{#
    Test whether a number has the same significant digits after a cast, cheapest comparison first.
    A float is also printed at the text's precision: some programs print 0.1 as 0.10000000000000001.
#}
{% macro is_exact_number(number, type) -%}
{% set converted %}TRY_CAST({{ number }} AS {{ type }}){% endset %}
{% set shortest_text %}CAST({{ converted }} AS TEXT){% endset %}
{% set digits = extract_significant_digits(number) %}
{% set printed_text -%}
printf(
    '%.*e', least(greatest(length({{ digits }}) - 1, 0), {{ MAX_PRINTED_DECIMALS }}),
    {{ converted }}
)
{%- endset %}
{% if type == 'TEXT' -%}
true
{%- else -%}
CASE
    WHEN {% if type == 'DOUBLE' %}regexp_full_match({{ number }}, '[-.0-9]{1,15}') OR {% endif %}
        {{ shortest_text }} = {{ number }}
    THEN true
    ELSE coalesce(
        {{ extract_significant_digits(shortest_text) }} = {{ digits }}
        {% if type in FLOAT_TYPES %}
        OR {{ extract_significant_digits(printed_text) }} = {{ digits }}
        {% endif %}
        , false
    )
END
{%- endif %}
{%- endmacro %}

{% macro extract_significant_digits(number) -%}
trim(regexp_replace({{ number }}, '[eE].*|\D', '', 'g'), '0')
{%- endmacro %}

{#
    Normalize the separators in `value` ("Sept. 3rd, 2024" becomes "Sep 3 2024"), and parse it.
    Two-digit years are tried first, because %Y would read 24 as the year 24.
#}
{% macro parse_date(format, value) -%}
{% set normalized -%}
replace(regexp_replace(
    regexp_replace({{ value }}, '{{ format.TIME_SUFFIX_PATTERN }}$', ''),
    '(\d)(st|nd|rd|th)?[-./, ]+|t?\.[-/, ]*|[-/, ]+', '\1 ', 'g'
), 'Sept ', 'Sep ')
{%- endset %}
CAST(CASE
    WHEN regexp_matches({{ value }}, '^\d{4}')
    THEN try_strptime({{ normalized | indent }}, '%Y %m %d')
    ELSE try_strptime({{ normalized | indent }}, [
        {% if format.convention == 'dmy' %}
        '%d %m %y', '%d %m %Y',
        {% elif format.convention == 'mdy' %}
        '%m %d %y', '%m %d %Y',
        {% endif %}
        '%d %b %y', '%d %B %y', '%b %d %y', '%B %d %y',
        '%d %b %Y', '%d %B %Y', '%b %d %Y', '%B %d %Y'
    ])
END AS DATE)
{%- endmacro %}

{# Parse the time suffix of `value`. The default is 00:00. #}
{% macro parse_time(format, value) -%}
{% set time -%}
regexp_replace(upper(regexp_extract({{ value }}, '{{ format.TIME_PATTERN }}$')), '\pZ', '')
{%- endset %}
CASE
    WHEN NOT contains({{ value }}, ':') THEN TIME '00:00'
    WHEN {{ value }} ILIKE '%m'
    THEN CAST(try_strptime({{ time }}, ['%I:%M%p', '%I:%M:%S%p', '%I:%M:%S.%f%p']) AS TIME)
    ELSE TRY_CAST({{ time }} AS TIME)
END
{%- endmacro %}
