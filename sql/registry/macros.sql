{# Test whether the stored `source` is a table or view name, which is always fully quoted. #}
{% macro is_table_name(source) -%}
{{ regexp_matches(source, '^("([^"]|"")+"[.])+"([^"]|"")+"$') }}
{%- endmacro %}

{# Render `names` as an SQL array literal, such as ARRAY['a', 'b'], wrapped at 80 columns. #}
{% macro render_text_array(names) -%}
ARRAY[
    {% filter wordwrap(80) | indent %}'{{ names | join("', '") }}'{% endfilter +%}
]
{%- endmacro %}
