{# Forecasts: macros that several stages share. #}
{% from 'common/macros.sql' import format_column_value %}

{# Flush magnitudes below about 1e-16 to 0. A product that underflows is an error in PostgreSQL. #}
{% macro flush_to_zero(number) -%}
(({{ number }}) + 1 - 1)
{%- endmacro %}

{# Compute floor(`dividend` / `divisor`). Integer division with / differs between engines. #}
{% macro floor_divide(dividend, divisor) -%}
CAST(floor({{ double(dividend) }} / {{ divisor }}) AS INTEGER)
{%- endmacro %}

{# Convert `value` to a series key as trimmed text, or return '' if `column` is not set. #}
{% macro read_series_key(value, column) -%}
{% if not column %}
{{ as_text("''") }}
{%- elif column.is_number %}
{{ as_text(format_column_value(value, column)) }}
{%- else %}
{{ as_text(canonicalize_text(format_column_value(value, column))) }}
{%- endif %}
{%- endmacro %}

{# Aggregate the rows of one step to their sum or their mean, as the option `repeats` specifies. #}
{% macro aggregate_step_value(repeats) -%}
sum(total){% if repeats == 'mean' %} / {{ double('sum(row_count)') }}{% endif %}
{%- endmacro %}

{# Compute the phase of step t in its seasonal cycle: (t - first_t) modulo `period`. #}
{% macro compute_phase(period) -%}
((t - first_t) % {{ period }} + {{ period }}) % {{ period }}
{%- endmacro %}
