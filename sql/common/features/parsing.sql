{#
    Features: parsing text as a date, a time, an interval or a boolean.
    Both engines accept the same formats, whatever the session's settings.
#}
{% from 'common/macros.sql' import MAX_QUOTED_LENGTH, format_error %}

{% set DATE = '[0-9]{4}[-/](0?[1-9]|1[0-2])[-/](0?[1-9]|[12][0-9]|3[01])' %}
{% set TIME = '([01]?[0-9]|2[0-4]):[0-5][0-9](:[0-5][0-9]([.][0-9]+)?)?' %}
{% set ZONE = '( ?(Z|[+-][01][0-9](:?[0-5][0-9]){0,2})| UTC| [A-Z][a-z]+/[A-Za-z_/-]+)' %}
{% set TIMESTAMP = '%s([ T]%s%s?)?|-?infinity' % (DATE, TIME, ZONE) %}

{#
    FORMATS maps the first word of a type name to the type's input pattern and its description in
    error messages.
#}
{% set FORMATS = {
    'BOOLEAN': ('(?i)^(t|true|y|yes|1|f|false|n|no|0)$', 'true or false'),
    'DATE': ('^(%s)$' % TIMESTAMP, 'a date such as 2026-03-31'),
    'TIMESTAMP': ('^(%s)$' % TIMESTAMP, 'a timestamp such as 2026-03-31 17:30'),
    'TIME': ('^%s%s?$' % (TIME, ZONE), 'a time such as 17:30'),
    'INTERVAL': ('^(P|@ )?T?[+-]?[0-9]', 'an interval such as 2 days 12 hours'),
} %}

{# Cast text to the type of `argument`. Blank text is NULL, and an unknown format is an error. #}
{% macro parse_typed_text(text, argument) -%}
{% set trimmed %}trim({{ text }}){% endset %}
{% set type_name = argument.type.upper().replace('_', ' ').split()[0] %}
{% if type_name in FORMATS %}
{% set pattern, description = FORMATS[type_name] %}
{% set message -%}
{{ literal('The input "%s" takes %s, not "' % (argument.name, description)) }}
        || left({{ text }}, {{ MAX_QUOTED_LENGTH }}) || '".'
{%- endset %}
CAST(CASE
    {% if argument.has_time_zone %}
    {# Text without an offset is in UTC, and not in the caller's TimeZone. #}
    WHEN {{ regexp_matches(trimmed, '^%s$' % DATE) }} THEN {{ trimmed }} || ' 00:00:00+00'
    WHEN {{ regexp_matches(trimmed, '^%s[ T]%s$' % (DATE, TIME)) }} THEN {{ trimmed }} || '+00'
    {% endif %}
    WHEN {{ regexp_matches(trimmed, pattern) }} THEN {{ trimmed }}
    WHEN {{ trimmed }} <> '' THEN {{ format_error(message) }}
END AS {{ argument.type }})
{%- else %}
CAST(nullif({{ trimmed }}, '') AS {{ argument.type }})
{%- endif %}
{%- endmacro %}
