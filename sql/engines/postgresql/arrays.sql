{# PostgreSQL's array aggregates. duckdb/arrays.sql defines the same macros. #}

{# Aggregate `element` to an array, sorted by the unique `key`. #}
{% macro aggregate_in_order(element, key) -%}
array_agg({{ element }} ORDER BY {{ key }})
{%- endmacro %}

{# Sum `element`, an expression of each item `cell` of `array` and its 1-based index `place`. #}
{% macro sum_elements(array, element) -%}
(
    SELECT sum({{ double(element) }})
    FROM (SELECT unnest({{ array }}), generate_subscripts({{ array }}, 1)) AS items (cell, place)
)
{%- endmacro %}

{#
    Convert a sparse vector, given by the ascending `indexes` and their `elements`, to a dense array
    that ends at the last of `indexes`. Every other element is 0.
    The slices decompress each array once, and width_bucket is a binary search.
#}
{% macro densify_array(indexes, elements) -%}
ARRAY(
    SELECT CASE
        WHEN sparse_indexes[width_bucket(dense_index, sparse_indexes)] = dense_index
        THEN sparse_elements[width_bucket(dense_index, sparse_indexes)]
        ELSE 0
    END
    FROM (
        SELECT *, generate_series(1, sparse_indexes[cardinality(sparse_indexes)])
        FROM (SELECT {{ indexes }}[1:], {{ elements }}[1:] {{ optimization_barrier }})
            AS sparse (sparse_indexes, sparse_elements)
    ) AS entries (sparse_indexes, sparse_elements, dense_index)
)
{%- endmacro %}

{#
    Select one row, whose array `sums` is the element-wise sum of `weight` times the array
    `elements`, over the rows of `cte`. An array has at most `length` elements. An index that is
    beyond the end of every array reads as NULL.
    `totals` maps the name of each other result column to the integer expression that it sums.
#}
{% macro sum_arrays_with_totals(cte, elements, weight, length, totals) -%}
SELECT
    {% for name, addend in totals.items() %}
    coalesce(sum(CAST({{ addend }} AS INTEGER)), 0) AS {{ name }},
    {% endfor %}
    {{ sum_arrays(cte, elements, weight, length) | indent }} AS sums
FROM {{ cte }}
{%- endmacro %}
