{# DuckDB's array aggregates. postgresql/arrays.sql documents them. #}

{# An aggregate with ORDER BY takes twice as long. #}
{% macro aggregate_in_order(element, key) -%}
list_select(list({{ element }}), list_grade_up(list({{ key }})))
{%- endmacro %}

{# The lambda iterates over the indexes, because an index parameter would be 0-based on Spark. #}
{% macro sum_elements(array, element) -%}
{% set addend = double(element) | substitute_identifier('cell', array ~ '[place]') %}
list_reduce(
    list_transform(generate_series(1, array_length({{ array }}, 1)), lambda place: {{ addend }}),
    lambda subtotal, addend: subtotal + addend,
    {{ double(0) }}
)
{%- endmacro %}

{% macro densify_array(indexes, elements) -%}
list_transform(
    generate_series(1, {{ indexes }}[array_length({{ indexes }}, 1)]),
    lambda dense_index: coalesce({{ elements }}[list_position({{ indexes }}, dense_index)], 0)
)
{%- endmacro %}

{#
    Each group sums BLOCK_SIZE elements. One sum() per element increases the planning time. One row
    per element is slow in a correlated call, whose group key includes the function's arguments.
#}
{% macro sum_arrays_with_totals(cte, elements, weight, length, totals) -%}
{% set BLOCK_SIZE = 16 %}
{% set max_index %}
{% call dynamic_sql() %}SELECT CAST({{ length }} AS TEXT){% endcall %}
{%- endset %}
SELECT
    {% for name in totals %}
    coalesce(min({{ name }}), 0) AS {{ name }},
    {% endfor %}
    flatten({{ aggregate_in_order('sums', 'start') }}) AS sums
FROM (
    SELECT
        start,
        {% for name, addend in totals.items() %}
        sum({{ addend }}) AS {{ name }},
        {% endfor %}
        [
            {% for offset in range(1, BLOCK_SIZE + 1) %}
            sum({{ elements }}[start + {{ offset }}] * {{ weight }}){{ ',' if not loop.last }}
            {% endfor %}
        ] AS sums
    FROM {{ cte }}, range(0, {{ max_index }}, {{ BLOCK_SIZE }}) AS blocks (start)
    GROUP BY start
) AS block_sums
{%- endmacro %}
