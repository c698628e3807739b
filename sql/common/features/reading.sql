{#
    Features: macros that read a value as a number, or as a level (a value of a category).

    read_feature is the entry point. A numeric feature becomes a double, and a categorical feature
    becomes text. `column` describes the value's own type, and `argument` describes the type that
    the model's stored functions take for it. `value`, `text` and `x` are SQL expressions.
#}
{% from 'common/features/parsing.sql' import parse_typed_text %}
{% from 'common/macros.sql' import MAX_QUOTED_LENGTH, fold_collated, format_error,
    normalize_stored_key, format_column_value %}

{% set DOUBLE = 'DOUBLE PRECISION' %}
{% set MAX_MAGNITUDE = 1e100 %}
{% set MIN_DOUBLE, MAX_DOUBLE = '1e-307', '1e308' %}
{% set MAX_INTEGER_LEVEL = '1e18' %}
{# Both engines format a REAL from MIN_PLAIN_REAL to MAX_PLAIN_REAL without an exponent. #}
{% set MIN_PLAIN_REAL, MAX_PLAIN_REAL = '0.001', '1e5' %}
{% set SECONDS_PER_DAY = 86400 %}

{# Text that matches NUMBER_PATTERN fits in a double. ANY_NUMBER_PATTERN has no such limit. #}
{% set NUMBER_PATTERN =
    '^ *[+-]?([0-9]{1,99}[.]?[0-9]{0,99}|[.][0-9]{1,99})([eE][+-]?[0-9]{1,2})? *$' %}
{% set ANY_NUMBER_PATTERN = '^\\s*[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?\\s*$' %}
{% set INTEGER_INPUT_PATTERN = '^\\s*[+-]?([0-9]{1,38}([.]0*)?)\\s*$' %}
{% set DECIMAL_INPUT_PATTERN =
    '^\\s*[+-]?([0-9]{1,99}([.][0-9]{0,99})?|nan|NaN|inf|Inf|Infinity)\\s*$' %}
{% set MISSING_MARKERS = (
    '', '-', '?', '.', 'na', 'n/a', '#n/a', 'nan', 'none', 'null', 'unknown',
    'inf', '-inf', 'infinity', '-infinity',
) %}

{# The following macros validate numeric values and cast them to doubles. #}

{# Test that abs(`x`) < MAX_MAGNITUDE, which excludes NaN and infinity. NULL input returns NULL. #}
{% macro is_number(x) -%}
abs({{ x }}) < {{ literal(MAX_MAGNITUDE) }}
{%- endmacro %}

{% macro is_missing_marker(text) -%}
lower({{ canonicalize_text(text) }}) IN {{ MISSING_MARKERS }}
{%- endmacro %}

{# Cast any numeric type to a double. PostgreSQL's own cast fails outside the range of a double. #}
{% macro cast_to_double(value, column) -%}
{% if column.is_money %}
CAST(CAST({{ value }} AS NUMERIC) AS DOUBLE PRECISION)
{%- elif column.type == 'numeric' %}
CASE
    WHEN abs({{ value }}) < {{ MIN_DOUBLE }} THEN 0
    WHEN abs({{ value }}) < {{ MAX_DOUBLE }} THEN {{ double(value) }}
END
{%- else %}
{{ double(value) }}
{%- endif %}
{%- endmacro %}

{# Cast a column of numbers or of text to a double. Text that is not a number becomes NULL. #}
{% macro cast_to_number(value, column) -%}
{% if column.is_number or column.is_money %}
{{ cast_to_double(value, column) }}
{%- else %}
CASE WHEN {{ regexp_matches(as_text(value), NUMBER_PATTERN) }} THEN {{ double(as_text(value)) }} END
{%- endif %}
{%- endmacro %}

{% macro format_invalid_number(text, column_name) -%}
{{ literal('The column "%s" is read as numbers, but has the value "' % column_name) }}
    || left({{ text }}, {{ MAX_QUOTED_LENGTH }})
    || '". Correct the value, or train with the option invalid_numbers set to missing.'
{%- endmacro %}

{# Cast a text column to a double. MISSING_MARKERS become NULL. Invalid text raises an error. #}
{% macro parse_number_column(text, column_name) -%}
CAST(CASE
    WHEN {{ regexp_matches(text, NUMBER_PATTERN) }} THEN {{ text }}
    WHEN {{ regexp_matches(canonicalize_text(text), ANY_NUMBER_PATTERN) }}
        THEN {{ clamp_number_text(canonicalize_text(text)) }}
    WHEN NOT {{ is_missing_marker(text) }}
        THEN {{ format_error(format_invalid_number(text, column_name)) }}
END AS DOUBLE PRECISION)
{%- endmacro %}

{# The following macros read the arguments of the stored functions. #}

{# Parse `text` as a number. Blank text is NULL. Invalid text raises an error that quotes `name`. #}
{% macro parse_number(text, name, is_whole=false, type=DOUBLE) -%}
{% set expected = 'whole number' if is_whole else 'number' %}
{% set message -%}
'The input "' || {{ name }} || '" takes a {{ expected }}, not "'
        || left({{ text }}, {{ MAX_QUOTED_LENGTH }}) || '".'
{%- endset %}
CAST(CASE
    {% if is_whole %}
    WHEN {{ regexp_matches(text, INTEGER_INPUT_PATTERN) }} THEN {{ text }}
    {% else %}
    WHEN {{ regexp_matches(text, DECIMAL_INPUT_PATTERN) }} THEN {{ text }}
    WHEN {{ regexp_matches(text, ANY_NUMBER_PATTERN) }} THEN {{ clamp_number_text(text) }}
    {% endif %}
    WHEN trim({{ text }}) <> '' THEN {{ format_error(message) }}
END AS {{ 'DECIMAL(38, 0)' if is_whole else type }})
{%- endmacro %}

{# Cast text to the type of `argument`. #}
{% macro parse_argument(text, argument) -%}
{% set has_zero_scale = (argument.type.split() | join).endswith(',0)') %}
{% if argument.type == 'TEXT' %}
{{ text }}
{%- elif argument.has_fraction and not has_zero_scale %}
{{ parse_number(text, literal(argument.name), type=argument.type) }}
{%- elif argument.is_number %}
CAST({{ parse_number(text, literal(argument.name), is_whole=true) }} AS {{ argument.type }})
{%- else %}
{{ parse_typed_text(text, argument) }}
{%- endif %}
{%- endmacro %}

{# Cast a value of `column` to the type of `argument`. #}
{% macro cast_to_argument(value, column, argument) -%}
{% set are_numbers = column.is_number and argument.is_number %}
{% set are_times = column.is_time and argument.is_time
    and column.has_time_zone == argument.has_time_zone %}
{% if column.type == argument.type %}
{{ value }}
{%- elif (column.is_number or column.is_money) and argument.type == DOUBLE %}
{{ cast_to_double(value, column) }}
{%- elif are_numbers or are_times %}
CAST({{ value }} AS {{ argument.type }})
{%- else %}
{{ parse_argument(format_column_value(value, column), argument) }}
{%- endif %}
{%- endmacro %}

{# The following macros format the levels of categorical features. #}

{# Trim text and normalize it to NFC. A missing value becomes the empty string. #}
{% macro normalize_level(x) -%}
coalesce({{ canonicalize_text(x) }}, '')
{%- endmacro %}

{#
    Format the double `x` as a level. A value that equals a REAL is formatted as a REAL, so that 0.1
    stays 0.1.
#}
{% macro format_as_level(x) -%}
CASE
    WHEN abs({{ x }}) < {{ MAX_INTEGER_LEVEL }} AND {{ x }} = floor({{ x }})
        THEN CAST(CAST({{ x }} AS BIGINT) AS TEXT)
    WHEN {{ x }} = CAST(
        CASE WHEN abs({{ x }}) BETWEEN {{ MIN_PLAIN_REAL }} AND {{ MAX_PLAIN_REAL }}
            THEN {{ x }}
        END AS REAL
    ) THEN CAST(CAST({{ x }} AS REAL) AS TEXT)
    WHEN {{ is_number(x) }} THEN {{ format_decimal(x) }}
END
{%- endmacro %}

{# Format a decimal with all its digits. PostgreSQL's NaN becomes NULL. #}
{% macro format_decimal_level(x, column) -%}
nullif({{ format_column_value(x, column) }}, 'NaN')
{%- endmacro %}

{# Apply normalize_stored_key to a level of any of `features`. The row must have feature_id. #}
{% macro normalize_stored_level(level, features) -%}
{% set branches %}
{% for feature in features if feature.is_category %}
{% set normalized = normalize_stored_key(level, feature.argument) %}
{% if normalized != level %}
    WHEN {{ feature.number }} THEN {{ normalized }}
{% endif %}
{% endfor %}
{% endset %}
{% if branches %}
CASE feature_id
{{ branches }}    ELSE {{ level }}
END
{%- else %}
{{ level }}
{%- endif %}
{%- endmacro %}

{# The following macros read a feature of either kind, numeric or categorical. #}

{# Convert `value` to `feature`. `column` describes its type, and defaults to `feature.argument`. #}
{% macro read_feature(feature, value, column=none) -%}
{% if feature.is_category %}
{{ read_category(value, column or feature.argument, feature.argument) }}
{%- else %}
{{ read_number(value, column or feature.argument, feature) }}
{%- endif %}
{%- endmacro %}

{% macro read_category(value, column, argument) -%}
{% set x = cast_to_argument(value, column, argument) %}
{% if argument.type == DOUBLE %}
{{ as_text(format_as_level(x)) }}
{%- elif argument.is_number and column.has_fraction %}
{# Skip the cast to the argument's type, which could round 2.5 to another level. #}
{% set is_decimal = column.type.upper().startswith(('DECIMAL', 'NUMERIC')) %}
{{ as_text(format_decimal_level(value, column) if is_decimal else format_as_level(double(value))) }}
{%- elif argument.has_fraction %}
{{ as_text(format_decimal_level(x, argument)) }}
{%- else %}
{{ fold_collated(format_column_value(x, argument), argument) }}
{%- endif %}
{%- endmacro %}

{# Convert `value` to a double: a boolean to 0 or 1, and a date or timestamp to days since 1970. #}
{% macro read_number(value, column, feature) -%}
{% set argument = feature.argument %}
{% set x = cast_to_argument(value, column, argument) %}
{% if argument.is_number %}
{{ x }}
{%- elif argument.is_boolean %}
CAST(CAST({{ x }} AS INTEGER) AS DOUBLE PRECISION)
{%- elif argument.is_time %}
(CAST(date_part('epoch', {{ x }}) AS DOUBLE PRECISION) / {{ SECONDS_PER_DAY }})
{%- elif feature.rejects_invalid_numbers %}
{{ parse_number_column(as_text(x), argument.name) }}
{%- else %}
{{ cast_to_number(x, argument) }}
{%- endif %}
{%- endmacro %}
