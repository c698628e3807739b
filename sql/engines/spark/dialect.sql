{#
    Spark's versions of the names that engines/dialect.sql documents.

    A job on Spark is rendered in DuckDB's syntax, because parts of it run in a local DuckDB. So
    this file overrides engines/duckdb/dialect.sql, wherever that cannot be translated for Spark.
    The called functions are in functions.sql for Spark, and in local_database.sql for DuckDB.
#}
{% import 'engines/dialect.sql' as portable %}
{% import 'engines/duckdb/dialect.sql' as duckdb %}

{# ---- Planner hints ---- #}

{% set add_cardinality_hint = portable.add_cardinality_hint %}

{% set max_expression_nodes = 0 %}

{% set mark_build_side = portable.mark_build_side %}

{% set render_materialization_hint = portable.render_materialization_hint %}

{# ---- Numbers ---- #}

{% macro hash32(text) %}hash32({{ text }}){% endmacro %}

{% macro hash_row(columns) %}hash({{ columns | join(', ') }}){% endmacro %}

{# ---- Conversions ---- #}

{% macro format_timestamptz(timestamp) %}format_timestamptz({{ timestamp }}){% endmacro %}

{% macro format_decimal(number) %}format_decimal({{ number }}){% endmacro %}

{# ---- Text ---- #}

{# Project `text` in a subquery, or Spark evaluates it twice and disables code generation. #}
{% macro split_words(relation, text, keep=(), numbered=false) -%}
{% set texts -%}
(SELECT {% for column in keep %}{{ column }}, {% endfor %}{{ text }} AS to_split
FROM {{ relation }}) AS texts
{%- endset %}
{{ duckdb.split_words(texts, 'to_split', keep, numbered) }}
{%- endmacro %}

{% set replace_null_text = portable.replace_null_text %}

{% set canonicalize_text = portable.canonicalize_text %}

{# ---- Arrays ---- #}

{% set array_contains = portable.array_contains %}

{% set array_contains_all = portable.array_contains_all %}

{# ---- Aggregates ---- #}

{% set bit_string_width = 64 %}

{% macro collect_bits(index) %}bit_or(CAST(1 AS BIGINT) << {{ index }}){% endmacro %}

{% set aggregate_distinct_values = portable.aggregate_distinct_values %}

{# ---- Queries whose fastest form depends on the engine ---- #}

{% macro render_sample_clause(percent) %}WHERE seeded_random() * 100 < {{ percent }}{% endmacro %}

{% set select_running_sums = portable.select_running_sums %}

{# ---- Dynamic SQL ---- #}

{# Render a lookup by array position, such as (list_position(['blue', 'red'], color) + 0). #}
{% macro render_lookup(text, key, number) -%}
'(list_position(' || {{ render_text_array(key, number) }}
    || ', ' || {{ text }} || ') + ' || (min({{ number }}) - 1) || ')'
{%- endmacro %}
