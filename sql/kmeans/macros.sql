{#
    k-means: macros for points, centers and the distances between them. train.sql has the tables.
    common/expansion.sql explains patterns such as z_<term_id> and <factor:double>.
#}
{% from 'common/expansion.sql' import expand_columns %}

{# A gain below ROUNDING_ERROR times the sum of |z|^2 is floating-point rounding error. #}
{% set ROUNDING_ERROR = '1e-24' %}
{% set TIE_BREAK_STEP = 1e-9 %}

{# Render `pattern` once for each axis. For example, expand_axes(axes) -> z_2, z_3, z_4 #}
{% macro expand_axes(axes, pattern='z_<term_id>') -%}
{{ expand_columns(axes, pattern, 'term_id') }}
{%- endmacro %}

{# Return 1 + `number` * TIE_BREAK_STEP. Multiplying a positive cost by this factor breaks ties in
   favor of the lowest `number`, regardless of the engine's rounding. #}
{% macro break_ties(number) -%}
(1 + {{ number }} * {{ literal(TIE_BREAK_STEP) }})
{%- endmacro %}

{# Select `points` with the packed vector and squared_norm that compute_squared_distance needs. #}
{% macro select_point_vectors(axes, points) -%}
(SELECT point_id, weight, squared_norm, {{ pack_vector(axes, 'z_<term_id>') }} FROM {{ points }})
{%- endmacro %}

{# Select `centers` with the packed vector and squared_norm that compute_squared_distance needs. The
   coordinate of a term is center[term_id - 1]. #}
{% macro select_center_vectors(axes, centers) -%}
(
    SELECT
        restart_id, cluster, size, {{ sum_array_squares('center') }} AS squared_norm,
        {{ pack_vector(axes, 'center[<term_id> - 1]') }}
    FROM {{ centers }}
)
{%- endmacro %}

{# Compute |a - b|^2 = |a|^2 + |b|^2 - 2 a . b, for the table aliases `a` and `b`. abs() prevents a
   negative result from floating-point rounding error. #}
{% macro compute_squared_distance(axes, a, b) -%}
abs({{ a }}.squared_norm + {{ b }}.squared_norm - 2 * {{ multiply_vectors(axes, a, b) }})
{%- endmacro %}

{#
    Select each point's nearest center in each restart. The query is equivalent to:

        SELECT point_id, restart_id, arg_min(cluster, |point - center|^2) AS cluster
        FROM points, centers
        GROUP BY point_id, restart_id
#}
{% macro assign_points(axes, points, centers) -%}
WITH center_vectors AS MATERIALIZED {{ select_center_vectors(axes, centers) }}
{{ select_min_cost(
    select_point_vectors(axes, points) ~ ' AS points', 'point_id',
    'center_vectors AS centers', 'restart_id', 'cluster',
    compute_squared_distance(axes, 'points', 'centers') ~ ' * ' ~ break_ties('cluster')
) }}
{%- endmacro %}
