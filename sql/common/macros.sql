{#
    Macros for messages, and for converting a value of any type to text that can be compared.
    `column` and `argument` are Column objects. Every other parameter is an SQL expression.
#}

{% set MAX_LISTED_NAMES = 20 %}
{# Error messages quote at most MAX_QUOTED_LENGTH characters of a value. #}
{% set MAX_QUOTED_LENGTH = 60 %}
{% set TRAILING_ZEROS_PATTERN = '(\\.[0-9]*[1-9])0+$|\\.0+$' %}

{# Aggregate names to text for a message, such as `a, b, c and 4 more`. #}
{% macro format_name_list(names, order) -%}
array_to_string((array_agg({{ names }} ORDER BY {{ order }}))[1:{{ MAX_LISTED_NAMES }}], ', ')
    || CASE WHEN count(*) > {{ MAX_LISTED_NAMES }}
        THEN ' and ' || (count(*) - {{ MAX_LISTED_NAMES }}) || ' more' ELSE ''
    END
{%- endmacro %}

{#
    Mark a message as an error. A query can raise an error on both engines only by a cast that
    fails, so the caller casts this text. Python extracts the message from between the brackets.
#}
{% macro format_error(sentence) -%}
'[sqlml: ' || {{ sentence }} || ']'
{%- endmacro %}

{#
    Convert a value to text. A number's text does not depend on its type: 1.0 is 1, and 1.50 is 1.5.
    With the dialect's text_settings in effect, no other session setting changes the result.
#}
{% macro format_column_value(value, column) -%}
{% if column.has_fraction %}
{{- replace_all(as_text(format_decimal(value)), TRAILING_ZEROS_PATTERN, '\\1') -}}
{% elif column.has_time_zone %}
{{- as_text(format_timestamptz(value)) -}}
{% elif column.type == 'tstzrange' %}
{{- as_text(format_tstzrange(value)) -}}
{% else %}
{{- as_text(value) -}}
{% endif %}
{%- endmacro %}

{# Format a tstzrange as PostgreSQL does when the session's TimeZone is UTC. #}
{% macro format_tstzrange(range) -%}
CASE WHEN isempty({{ range }}) THEN 'empty' ELSE
    CASE lower_inc({{ range }}) WHEN true THEN '[' WHEN false THEN '(' END
    || coalesce('"' || {{ format_timestamptz('lower(' ~ range ~ ')') }} || '"', '') || ','
    || coalesce('"' || {{ format_timestamptz('upper(' ~ range ~ ')') }} || '"', '')
    || CASE WHEN upper_inc({{ range }}) THEN ']' ELSE ')' END
END
{%- endmacro %}

{# Remove the differences in case and accents that the collation of `column` ignores. #}
{% macro fold_collated(text, column) -%}
{% set folded = as_text(lower_nfc(text)) if column.ignores_case else text %}
{{- as_text(strip_accents(folded)) if column.ignores_accents else folded -}}
{%- endmacro %}

{#
    Normalize a stored level, label or key, for comparison with
    fold_collated(format_column_value(input)).
    A time is formatted again, because a version from release 0.1.0 stores it in the format of the
    training session, and a copied version stores it in the format of the other engine.
#}
{% macro normalize_stored_key(text, column) -%}
{% if column.has_time_zone or column.type | lower in ('interval', 'tstzrange') %}
{% set value %}CAST(nullif({{ text }}, '') AS {{ column.type }}){% endset %}
{% set reformatted %}coalesce({{ format_column_value(value, column) }}, {{ text }}){% endset %}
{{- as_text(reformatted) -}}
{% else %}
{{- fold_collated(text, column) -}}
{% endif %}
{%- endmacro %}
