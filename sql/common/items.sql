{#
    Macros that convert items and users to the text that association rules and recommenders store.
    In these macros `value` and `text` are SQL expressions, and `column` describes the value's type.
#}
{% from 'common/features/reading.sql' import format_as_level %}
{% from 'common/macros.sql' import format_column_value %}

{% set DOUBLE_TYPES = ('DOUBLE', 'DOUBLE PRECISION') %}
{% set FLOAT_TYPES = ('REAL', 'FLOAT') + DOUBLE_TYPES %}
{% set MANTISSA_PATTERN = '^-?[0-9]{1,99}([.][0-9]{1,99})?' %}
{% set TRAILING_ZEROS_PATTERN = '([.][0-9]*[1-9])0+$|[.]0+$' %}
{% set DECIMAL_TYPE = 'DECIMAL(38, 18)' %}
{% set DECIMAL_PATTERN = '^[+-]?[0-9]{1,20}([.][0-9]{0,18})?$' %}

{# Test that a value is neither NULL nor NaN. On every engine, NaN equals NaN. #}
{% macro is_present(value, column) -%}
{% if column.has_fraction %}
{{ value }} <> {{ double("'NaN'") }}
{%- else %}
{{ value }} IS NOT NULL
{%- endif %}
{%- endmacro %}

{# Convert a value to trimmed text in Unicode form NFC. Blank text becomes NULL. #}
{% macro format_item(value, is_number=false) -%}
{% if is_number %}
{{ as_text(value) }}
{%- else %}
nullif({{ canonicalize_text(as_text(value)) }}, '')
{%- endif %}
{%- endmacro %}

{#
    Format a number's text identically for every engine and numeric type: 10.0, 10.00 and 1e1 all
    become 10. NaN and infinity become NULL. Text that is not a number is unchanged.
#}
{% macro normalize_number(text) -%}
CASE
    WHEN {{ regexp_matches(text, '^-0([.]0+)?$') }} THEN '0'
    WHEN {{ regexp_matches(text, MANTISSA_PATTERN ~ '$') }}
        THEN {{ replace_all(text, TRAILING_ZEROS_PATTERN, '\\1') }}
    WHEN {{ regexp_matches(text, MANTISSA_PATTERN ~ '[eE][+-]?[0-9]{1,2}$') }}
        THEN {{ format_as_level(double(text)) }}
    WHEN lower({{ text }}) NOT IN ('nan', '-nan', 'inf', '-inf', 'infinity', '-infinity')
        THEN {{ text }}
END
{%- endmacro %}

{# Convert a column of lists, or of text with `separator` between the items, to an array. #}
{% macro parse_item_list(value, column, separator) -%}
{% if column.is_list %}
{{ value }}
{%- else %}
string_to_array(CAST({{ value }} AS TEXT), {{ literal(separator) }})
{%- endif %}
{%- endmacro %}

{#
    Convert a basket's item to its stored text. Training skips NaN even without `normalize_numbers`.
    Prediction then keeps NaN, because an older version may have stored NaN as an item.
#}
{% macro read_item(value, column, normalize_numbers, is_training=true) -%}
{% set zoneless = format_timestamptz(value) if column.has_time_zone else value %}
{% set text = format_item(zoneless, column.is_number) %}
{% if normalize_numbers and (column.has_fraction or not column.is_number) %}
{{- as_text(normalize_number(text)) -}}
{% elif column.has_fraction and is_training %}
{% set present %}CASE WHEN {{ is_present(value, column) }} THEN {{ text }} END{% endset %}
{{- as_text(present) -}}
{% else %}
{{- text -}}
{% endif %}
{%- endmacro %}

{#
    Convert a recommender's user or item to its stored text.
    Without `normalize_numbers`, the text of a floating-point number depends on the engine.
#}
{% macro format_key(value, column, normalize_numbers) -%}
{% if normalize_numbers and column.type | upper in FLOAT_TYPES %}
{{- as_text(format_as_level(double(value))) -}}
{% else %}
{{- format_item(format_column_value(value, column), column.is_number) -}}
{% endif %}
{%- endmacro %}

{#
    Apply format_key to a value whose type may differ from that of `training_column`.
    A value that cannot be cast to the training type keeps its own text, and so matches no key.
#}
{% macro read_key(value, column, training_column, normalize_numbers) -%}
{% set text = format_key(value, column, normalize_numbers) %}
{% set training_type = training_column.type %}
{% if column.type == 'TEXT' and training_column.is_number %}
{% set type = training_type if training_type | upper in DOUBLE_TYPES else DECIMAL_TYPE %}
{{- as_text(reformat_number(text, type, normalize_numbers)) -}}
{% elif column.type == 'TEXT' and training_type | upper == 'UUID' %}
{{- as_text(reformat_uuid(text)) -}}
{% elif column.type != training_type and column.is_time and training_column.is_time %}
{% set time %}CAST({{ value }} AS {{ training_type }}){% endset %}
{{- format_key(time, training_column, normalize_numbers) -}}
{% else %}
{{- text -}}
{% endif %}
{%- endmacro %}

{% macro reformat_number(text, type, normalize_numbers) -%}
{% set number %}CAST({{ text }} AS {{ type }}){% endset %}
{% set column = {'type': type, 'is_number': true, 'has_fraction': true} %}
CASE
    WHEN {{ regexp_matches(text, DECIMAL_PATTERN) }}
        THEN {{ format_key(number, column, normalize_numbers) }}
    ELSE {{ text }}
END
{%- endmacro %}

{% macro reformat_uuid(text) -%}
{% set digits = replace_all(text, '[{}-]', '') %}
{% set uuid %}CAST({{ digits }} AS UUID){% endset %}
CASE
    WHEN {{ regexp_matches(digits, '^[0-9a-fA-F]{32}$') }} THEN {{ as_text(uuid) }}
    ELSE {{ text }}
END
{%- endmacro %}
