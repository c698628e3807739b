{# Macros for unconverted values. Each macro reads a relation whose alias is `raw`. #}

{# Return a column's value without surrounding spaces, or NULL if it is blank. #}
{% macro trim_value(name) -%}
nullif(trim(raw.{{ quote(name) }}), '')
{%- endmacro %}

{% macro list_trimmed_values(names) -%}
[{% for name in names %}{{ trim_value(name) }}, {% endfor %}]
{%- endmacro %}

{% macro list_literals(values) -%}
[{% for value in values %}{{ literal(value) }}, {% endfor %}]
{%- endmacro %}
