{#
    Vectors, in the form that an engine multiplies fastest. This portable form has a column for each
    element, and duckdb/vectors.sql has one array. `axes` has a row with a term_id for each one.

    Each engine defines:
    select_min_cost(rows, key, choices, group, number, cost)
        A SELECT of (`key`, `group`, `number`). For each of `rows` and each `group` of `choices`,
        it has the `number` of the choice with the least `cost`. A `cost` is not negative, and a
        `number` is below 1,024.
#}
{% from 'common/expansion.sql' import expand_columns, expand_sum, render_sum %}

{# Render a select list with one `pattern` column per row of `axes`: x_2 AS z_2, x_3 AS z_3. #}
{% macro pack_vector(axes, pattern) -%}
{{ expand_columns(axes, pattern ~ ' AS z_<term_id>', 'term_id') }}
{%- endmacro %}

{# The dot product of the vectors of the table aliases `a` and `b`. #}
{% macro multiply_vectors(axes, a, b) -%}
{{ expand_sum(axes, a ~ '.z_<term_id> * ' ~ b ~ '.z_<term_id>', 'term_id') }}
{%- endmacro %}

{# The sum of the squared elements of an array of doubles. #}
{% macro sum_array_squares(array) -%}
(SELECT sum(element * element) FROM unnest({{ array }}) AS elements (element))
{%- endmacro %}

{#
Select the SQL text of an argmax expression: the output_id with the maximum sum of weight * term,
or the minimum output_id in a tie. `products` has one row (output_id, term_id, weight, term) per
output and term, where `term` is SQL text.
#}
{% macro render_linear_argmax(products) -%}
SELECT {{ render_argmax('score', 'output_id') }}
FROM (
    SELECT output_id, {{ render_sum('<weight:double> * <term>', 'term_id') }} AS score
    FROM {{ products }} AS products
    GROUP BY output_id
) AS scores
{%- endmacro %}
