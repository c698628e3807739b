{# DuckDB's implementations of the macros and constants that engines/dialect.sql documents. #}

{# ---- Planner hints ---- #}

{# DuckDB estimates that an unnested list has one row, and that a filter's selectivity is 20%. #}
{% macro add_cardinality_hint(relation, factor) -%}
{% set count = 5 * factor %}
{{ relation }}, (SELECT 1 FROM range({{ count }}) WHERE range % {{ count }} = 0) AS estimate
{%- endmacro %}

{# In a recursive CTE, DuckDB's cardinality estimates are unreliable. An unnested aggregate is
   always estimated at one row, so it becomes the build side of the hash join. #}
{% macro mark_build_side(relation, unique_key=none) -%}
(SELECT unnest(list(build_row), max_depth := 2) FROM {{ relation }} AS build_row)
{%- endmacro %}

{# Materialize a CTE of fewer than MAX_ROWS rows, to parallelize its scan. A larger table already
   has a row group (122,880 rows) for each of several threads. #}
{% macro render_materialization_hint(row_count) -%}
{% set MAX_ROWS = 1000000 %}
{% call dynamic_sql() %}
SELECT CASE WHEN {{ row_count }} < {{ MAX_ROWS }} THEN 'MATERIALIZED' ELSE 'NOT MATERIALIZED' END
{% endcall %}
{%- endmacro %}

{# ---- Numbers ---- #}

{% macro hash32(text) %}CAST('0x' || substr(md5({{ text }}), 1, 8) AS BIGINT){% endmacro %}

{% macro hash_row(columns) %}hash(hash({{ columns | join(', ') }})){% endmacro %}

{# ---- Conversions ---- #}

{# Convert through epoch_us(), because timezone() depends on the session's Calendar setting. #}
{% macro format_timestamptz(timestamp) -%}
{% set in_utc %}make_timestamp(epoch_us({{ timestamp }})) || '+00'{% endset %}
CASE WHEN isfinite({{ timestamp }}) THEN {{ in_utc }} ELSE CAST({{ timestamp }} AS TEXT) END
{%- endmacro %}

{# ---- Text ---- #}

{% macro count_bytes(text) %}strlen({{ text }}){% endmacro %}

{% macro normalize_nfc(text) %}nfc_normalize({{ text }}){% endmacro %}

{% macro lower_nfc(text) %}lower(nfc_normalize({{ text }})){% endmacro %}

{% macro strip_accents(text) %}strip_accents({{ text }}){% endmacro %}

{% macro regexp_matches(text, pattern) -%}
regexp_matches({{ text }}, {{ literal(pattern) }})
{%- endmacro %}

{# List elements lose their collation, so COLLATE is applied to each word. #}
{% macro split_words(relation, text, keep=(), numbered=false) -%}
{% set words %}string_split({{ text }}, ' '){% endset %}
SELECT {% for column in keep %}{{ column }}, {% endfor -%}
    unnest({{ words }}){{ ' COLLATE "C"' if has_collations }} AS word
    {%- if numbered %}, generate_subscripts({{ words }}, 1) AS place{% endif +%}
FROM {{ relation }}
{%- endmacro %}

{# Unlike coalesce, concat keeps a column's dictionary encoding, so the enclosing functions run once
   for each distinct value. #}
{% macro replace_null_text(text) %}concat({{ text }}){% endmacro %}

{# DuckDB's trim() also removes Unicode space characters, so no character list is needed. #}
{% macro canonicalize_text(text) %}trim(nfc_normalize({{ text }})){% endmacro %}

{# ---- Arrays ---- #}

{% macro zip_arrays(first, second, element) -%}
{% set body = element | substitute_identifier('other', second ~ '[place]') %}
list_transform({{ first }}, lambda cell, place: {{ body }})
{%- endmacro %}

{% macro inner_product(first, second) %}list_inner_product({{ first }}, {{ second }}){% endmacro %}

{# Use a binary search, because nested CASE expressions take three times as long. #}
{% macro count_elements_at_most(doubles, number) -%}
list_reduce([128, 64, 32, 16, 8, 4, 2, 1], lambda found, step:
    found + step * CAST(({{ doubles }}[found + step] <= {{ number }}) IS TRUE AS INTEGER), 0)
{%- endmacro %}

{% macro array_distinct(array, element) -%}
list_distinct(list_transform({{ array }}, lambda _sqlml_listed: {{ element }}))
{%- endmacro %}

{% macro array_contains(array, element) %}list_contains({{ array }}, {{ element }}){% endmacro %}

{# Use list_filter: the operator <@ builds a hash set per row, and takes ten times as long. #}
{% macro array_contains_all(array, elements) -%}
{% set is_present = array_contains(array, as_text('_sqlml_element')) %}
len(list_filter({{ elements }}, lambda _sqlml_element: NOT {{ is_present }})) = 0
{%- endmacro %}

{# ---- Aggregates ---- #}

{% macro collect_bits(index) -%}
bitstring_agg({{ index }}, 0, {{ bit_string_width - 1 }})
{%- endmacro %}

{# One sum() per array element is ten times as fast as unnesting the arrays.
   -> [sum(weights[1] * repeats), sum(weights[2] * repeats)] #}
{% macro sum_arrays(cte, column, weight, length) -%}
[{% call dynamic_sql() %}
SELECT string_agg('sum({{ column }}[' || i || '] * {{ weight }})', ', ' ORDER BY i)
FROM generate_series(1, {{ length }}) AS indexes (i)
{% endcall %}]
{%- endmacro %}

{% macro arg_min(expression, key) %}arg_min({{ expression }}, {{ key }}){% endmacro %}

{# Deduplicate and sort after array_agg: DISTINCT or ORDER BY in an aggregate takes twice as
   long, and cannot spill to disk. #}
{% macro aggregate_distinct_values(number) -%}
list_sort(list_distinct(array_agg({{ number }})))
{%- endmacro %}

{% macro estimate_stddev(number) -%}
{% set mean %}sum({{ number }}) / count({{ number }}){% endset %}
sqrt(abs(sum({{ number }} * {{ number }}) / count({{ number }}) - ({{ mean }}) ^ 2))
{%- endmacro %}

{# ---- Queries whose fastest form depends on the engine ---- #}

{# Sample runs of 8 rows by a hash of rowid, because TABLESAMPLE either selects whole 2,048-row
   vectors or is single-threaded. 1.8e17 is 1% of the 64-bit hash range. #}
{% macro render_sample_clause(percent) -%}
WHERE hash(rowid >> 3) < CAST({{ percent }} * 1.8e17 AS UBIGINT)
{%- endmacro %}

{# A partitioned window has 7 ms of overhead, and is three times as slow per row as a streaming
   window. If `is_exact`, use a streaming window, and append each partition's negated totals to
   reset the sums to 0. Otherwise use PARTITION BY, so that rounding errors do not cross
   partitions. #}
{% macro select_running_sums(cte, partition, order, sums, is_exact='true') -%}
{% set keys, columns = partition | join(', '), (partition + order) | join(', ') %}
SELECT {{ columns }}, {{ sums }}
FROM (
    FROM {{ cte }}
    UNION ALL
    SELECT {{ keys }}{{ ', NULL' * order | length }}, -sum(COLUMNS(* EXCLUDE ({{ columns }})))
    FROM {{ cte }}
    GROUP BY {{ keys }}
    ORDER BY {{ columns }}
)
WINDOW running AS ({% call dynamic_sql() %}
    SELECT if({{ is_exact }}, '', 'PARTITION BY {{ keys }} ORDER BY {{ order | join(', ') }} ')
{% endcall %}ROWS UNBOUNDED PRECEDING)
QUALIFY {{ order[0] }} IS NOT NULL
{%- endmacro %}

{# ---- Dynamic SQL ---- #}

{% macro _quote_literal(text) %}'''' || replace({{ text }}, '''', '''''') || ''''{% endmacro %}

{# Render a constant array of doubles, such as CAST('[0.5,2.0]' AS DOUBLE[]). #}
{% macro render_array(number, order) -%}
'CAST(''[' || string_agg({{ number }}, ',' ORDER BY {{ order }}) || ']'' AS DOUBLE[])'
{%- endmacro %}

{# Render a constant array of strings, such as ['ham', 'spam']. #}
{% macro render_text_array(text, order) -%}
'[' || string_agg({{ _quote_literal(text) }}, ', ' ORDER BY {{ order }}) || ']'
{%- endmacro %}

{% macro get_text_element(texts, index) %}{{ texts }}[{{ index }}]{% endmacro %}

{# A cast to an ENUM is a hash lookup, whereas a MAP or a CASE is a linear search.
   -> (enum_code(TRY_CAST(color AS ENUM('blue', 'red'))) + CAST(1 AS INTEGER)) #}
{% macro render_lookup(text, key, number) -%}
'(enum_code(TRY_CAST(' || {{ text }} || ' AS ENUM('
    || string_agg({{ _quote_literal(key) }}, ', ' ORDER BY {{ number }})
    || '))) + CAST(' || min({{ number }}) || ' AS INTEGER))'
{%- endmacro %}

{# Render an argmax. For two scores use CASE, because each repeated expression adds planning time.
   -> [1, 2, 3][list_position([score_1, score_2, score_3], greatest(score_1, score_2, score_3))]
   -> CASE WHEN score_1 < score_2 THEN 2 ELSE 1 END #}
{% macro render_argmax(expression, number) -%}
{% set expressions %}string_agg({{ expression }}, ', ' ORDER BY {{ number }}){% endset %}
CASE count(*)
    WHEN 2 THEN concat(
        'CASE WHEN ', arg_min({{ expression }}, {{ number }}),
        ' < ', arg_max({{ expression }}, {{ number }}),
        ' THEN ', max({{ number }}), ' ELSE ', min({{ number }}), ' END'
    )
    ELSE list({{ number }} ORDER BY {{ number }})::TEXT
        || '[list_position([' || {{ expressions }} || '], greatest(' || {{ expressions }} || '))]'
END
{%- endmacro %}

{# ---- Stored functions ---- #}

{% macro render_parameter(number, name) %}{{ quote(name) }}{% endmacro %}

{# Extract all `names` in one json_extract_string call, because each call parses `json` again.
   -> json_extract_string(inputs, ['/age', '/city']) #}
{% macro parse_json(json, names) -%}
json_extract_string({{ json }}, [
    {%- for name in names -%}
    {{ literal('/' ~ name | replace('~', '~0') | replace('/', '~1')) }}{{ ', ' if not loop.last }}
    {%- endfor -%}
])
{%- endmacro %}

{% macro get_json_text(parsed, name, index) %}{{ parsed }}[{{ index }}]{% endmacro %}
