{# Nearest neighbors: the macros that several stages share. train.sql has the overview. #}
{% from 'common/features/reading.sql' import format_as_level %}

{# Test whether `id` is an integer in the range of DECIMAL(38, 0). #}
{% macro is_decimal_integer(id) -%}
{{ regexp_matches(as_text(id), '^-?[0-9]{1,38}([.]0*)?$') }}
{%- endmacro %}

{# Convert `id` to its stored form, the canonical text of its value in `type`, so that 1.0 equals
   1. #}
{% macro normalize_id(id, type) -%}
{% set typed_id -%}
{% if type == 'TEXT' %}{{ id }}
{%- elif type.startswith('DECIMAL') %}
CAST(CASE WHEN {{ is_decimal_integer(id) }} THEN {{ id }} END AS {{ type }})
{%- else %}CAST({{ id }} AS {{ type }})
{%- endif %}
{%- endset %}
{{ as_text(format_as_level(typed_id) if type == 'DOUBLE PRECISION' else typed_id) }}
{%- endmacro %}

{# Return the public id of a row of `points`. It is the point_id if the option id is not set. #}
{% macro get_public_id(points) -%}
coalesce({{ points }}.id, CAST({{ points }}.point_id AS TEXT))
{%- endmacro %}

{# Return a sort key that orders by `cost`, and breaks ties within rounding error by point_id. If
   `is_cosine`, add point_id * ABSOLUTE_STEP. Otherwise multiply by 1 + point_id * RELATIVE_STEP. #}
{% macro compute_sort_key(cost, is_cosine) -%}
{% set ABSOLUTE_STEP, RELATIVE_STEP, MIN_COST = 4e-15, 1e-13, 1e-200 %}
{% if is_cosine %}
{{ cost }} + point_id * {{ literal(ABSOLUTE_STEP) }}
{%- else %}
({{ cost }} + {{ literal(MIN_COST) }}) * (1 + point_id * {{ literal(RELATIVE_STEP) }})
{%- endif %}
{%- endmacro %}
