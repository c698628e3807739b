{# DuckDB's implementations of the vector macros that engines/vectors.sql documents. #}
{% from 'common/expansion.sql' import expand_columns %}

{% macro pack_vector(axes, pattern) -%}
[{{ expand_columns(axes, pattern, 'term_id') }}] AS z
{%- endmacro %}

{% macro multiply_vectors(axes, a, b) %}list_inner_product({{ a }}.z, {{ b }}.z){% endmacro %}

{% macro sum_array_squares(array) %}list_inner_product({{ array }}, {{ array }}){% endmacro %}

{% macro select_min_cost(rows, key, choices, group, number, cost) -%}
SELECT {{ key }}, {{ group }}, arg_min({{ number }}, {{ cost }}) AS {{ number }}
FROM {{ rows }}, {{ choices }}
GROUP BY {{ key }}, {{ group }}
{%- endmacro %}

{# Render the argmax of linear scores. Each term occurs only once, which reduces planning time.
   -> [1, 2][list_transform(
          list_transform([[1, x]], lambda t: [list_inner_product(t, w_1), ...]),
          lambda s: list_position(s, list_max(s))
      )[1]] #}
{% macro render_linear_argmax(products) -%}
SELECT CAST(list(output_id ORDER BY output_id) AS TEXT)
    || '[list_transform(list_transform([[' || min(terms) || ']], lambda _sqlml_terms: ['
    || string_agg('list_inner_product(_sqlml_terms, ' || weights || ')', ', ' ORDER BY output_id)
    || ']), lambda _sqlml_scores: list_position(_sqlml_scores, list_max(_sqlml_scores)))[1]]'
FROM (
    SELECT
        output_id,
        string_agg(term, ', ' ORDER BY term_id) AS terms,
        {{ render_array('weight', 'term_id') }} AS weights
    FROM {{ products }} AS products
    GROUP BY output_id
) AS outputs
{%- endmacro %}
