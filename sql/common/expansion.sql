{#
    Column expansion: one expression for each row of a small table, such as each label or term.
    One column per label is several times as fast as one row per label, but the labels are known
    only at run time, so dynamic SQL generates the select list before the statement runs.

    In a pattern, <column> is the row's value and <column:double> is that value as a constant.
    A short pattern is an argument, and a longer one is the body of a call block:

        {{ expand_labels(labels, 'sum(count_<label_id>)') }}
        -> sum(count_1), sum(count_2), sum(count_3)

        {% call expand_columns(terms, order_by='term_id') %}
        <weight:double> * t_<term_id> AS part_<term_id>
        {% endcall %}
        -> 0.5e0 * t_1 AS part_1, -2.25e0 * t_2 AS part_2
#}

{# Engines limit the depth of an expression, so summands are grouped by SUM_GROUP_SIZE. #}
{% set SUM_GROUP_SIZE = 50 %}

{% macro expand_columns(rows, pattern=none, order_by=none, separator=', ') -%}
{% set text = pattern if caller is undefined else caller() %}
{% call dynamic_sql() %}
SELECT coalesce(string_agg(
    {{ render_pattern(text if caller is undefined else text | trim) }},
    {{ literal(separator) }} ORDER BY {{ order_by }}
), '')
FROM {{ rows }} AS each_row
{% endcall %}
{{- '\n' if caller is defined }}
{%- endmacro %}

{# Expand `pattern` for each of `rows` as a sum. `order_by` must number the rows consecutively. #}
{% macro expand_sum(rows, pattern=none, order_by=none) -%}
{% set text = pattern if caller is undefined else caller() | trim %}
{% call dynamic_sql() %}
SELECT {{ render_sum(text, order_by) }} FROM {{ rows }} AS each_row
{% endcall %}
{{- '\n' if caller is defined }}
{%- endmacro %}

{# Expand `pattern` for each of `labels` as a list, in label_id order. #}
{% macro expand_labels(labels, pattern=none, separator=', ') -%}
{% set text = pattern if caller is undefined else caller() | trim %}
{{ expand_columns(labels, text, 'label_id', separator) }}{{ '\n' if caller is defined }}
{%- endmacro %}

{# Expand `pattern` for each of `labels` as a sum, in label_id order. #}
{% macro expand_label_sum(labels, pattern=none) -%}
{% set text = pattern if caller is undefined else caller() | trim %}
{{ expand_sum(labels, text, 'label_id') }}{{ '\n' if caller is defined }}
{%- endmacro %}

{# Aggregate `pattern` to the SQL text of a sum, in a query that builds several expressions. #}
{% macro render_sum(pattern, order_by) -%}
'((' || string_agg(
    CASE WHEN {{ order_by }} % {{ SUM_GROUP_SIZE }} = 0 THEN '0) + (' ELSE '' END
        || {{ render_pattern(pattern) }},
    ' + ' ORDER BY {{ order_by }}
) || '))'
{%- endmacro %}
