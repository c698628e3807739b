{# PostgreSQL's implementations of the macros and constants that engines/dialect.sql documents. #}

{# ---- Planner hints ---- #}

{% set optimization_barrier = 'OFFSET 0' %}

{% set projection_barrier = ', generate_series(1, 1)' %}

{# Use FULL JOIN, which is never planned as a nested loop, regardless of the row estimates. #}
{% set row_join = 'FULL JOIN' %}

{% set max_expression_nodes = 50000 %}

{# Without statistics, the planner assumes duplicate keys and allocates oversized hash tables. #}
{% macro mark_build_side(relation, unique_key=none) -%}
{% if unique_key %}(SELECT DISTINCT ON ({{ unique_key }}) * FROM {{ relation }} AS build_rows)
{%- else %}{{ relation }}{% endif %}
{%- endmacro %}

{# Wrap `value` in a subquery: the planner estimates one row for a constant id not yet analyzed. #}
{% macro render_version_id(value) %}(SELECT {{ value }}){% endmacro %}

{# ---- Numbers ---- #}

{% macro hash32(text) -%}
CAST(CAST('x' || substr(md5({{ text }}), 1, 8) AS BIT(32)) AS BIGINT)
{%- endmacro %}

{# Hash twice: hash_record_extended is linear in the column hashes, so a sum of row hashes would
   otherwise not change when two rows swap labels. #}
{% macro hash_row(columns) -%}
hashint8extended(hash_record_extended(ROW({{ columns | join(', ') }}), 1), 1)
{%- endmacro %}

{# ---- Conversions ---- #}

{% macro format_timestamptz(timestamp) -%}
{% set in_utc %}CAST(timezone('UTC', {{ timestamp }}) AS TEXT){% endset %}
regexp_replace({{ in_utc }}, '([0-9])( BC)?$', {{ literal('\\1+00\\2') }})
{%- endmacro %}

{# Map overflow (1e400) to Infinity and underflow (1e-400) to 0, because the cast to a double
   would fail. The exponent is first capped at 9999, so that `text` fits in a NUMERIC. #}
{% macro clamp_number_text(text) -%}
{% set capped = replace_all(text, '([eE][+-]?)0*[1-9][0-9]{4,}', '\\19999') %}
CASE width_bucket(abs(CAST({{ capped }} AS NUMERIC)), ARRAY[1e-307, 1e308])
    WHEN 0 THEN '0'
    WHEN 1 THEN {{ text }}
    ELSE substring({{ text }} FROM '^[^0-9.]*') || 'Infinity'
END
{%- endmacro %}

{# Look up the type of `column` at run time, because it can change after the procedure is stored. #}
{% macro get_type_name(column, relation, value) -%}
format_type(pg_typeof((SELECT {{ column }} FROM {{ relation }} AS source LIMIT 0)), -1)
{%- endmacro %}

{# ---- Text ---- #}

{% macro count_bytes(text) %}octet_length({{ text }}){% endmacro %}

{% macro normalize_nfc(text) -%}
CASE WHEN {{ is_ascii(text) }} THEN {{ text }} ELSE normalize({{ text }}, NFC) END
{%- endmacro %}

{% macro lower_nfc(text) %}sqlml._lower_nfc({{ text }}){% endmacro %}

{% macro strip_accents(text) -%}
{% set COMBINING_MARKS = '[\\u0300-\\u036f]' %}
{{ replace_all('normalize(' ~ text ~ ', NFD)', COMBINING_MARKS, '') }}
{%- endmacro %}

{% macro regexp_matches(text, pattern) %}{{ text }} ~ {{ literal(pattern) }}{% endmacro %}

{# Call string_to_table in FROM, because in the select list it prevents parallel aggregation. #}
{% macro split_words(relation, text, keep=(), numbered=false) -%}
SELECT {% for column in keep %}{{ column }}, {% endfor %}split.word{{ ', split.place' if numbered }}
FROM {{ relation }}
CROSS JOIN string_to_table({{ text }}, ' ')
    {%- if numbered %} WITH ORDINALITY AS split (word, place){% else %} AS split (word){% endif %}
{%- endmacro %}

{# Select (word, stem) for the query `words`, with PostgreSQL's Snowball stemmer for `language`. #}
{% macro select_stems(words, language) -%}
{% set stem %}(ts_lexize('sqlml._stem_{{ language }}', word))[1]{% endset %}
SELECT word, {{ as_text(stem) }} AS stem
FROM (
    {{ words | indent }}
) AS words (word)
{%- endmacro %}

{# ---- Arrays ---- #}

{% macro zip_arrays(first, second, element) -%}
ARRAY(
    SELECT {{ element }}
    FROM (SELECT unnest({{ first }}), unnest({{ second }}), generate_subscripts({{ first }}, 1))
        AS zipped (cell, other, place)
)
{%- endmacro %}

{% macro inner_product(first, second) -%}
(SELECT sum(product) FROM (SELECT unnest({{ first }}) * unnest({{ second }})) AS products (product))
{%- endmacro %}

{% macro count_elements_at_most(doubles, number) -%}
width_bucket({{ number }}, {{ doubles }})
{%- endmacro %}

{# ---- Aggregates ---- #}

{% set max_filtered_terms = 55 %}

{% macro collect_bits(index) -%}
bit_or(set_bit(CAST(B'0' AS BIT({{ bit_string_width }})), {{ index }}, 1))
{%- endmacro %}

{# Sum BLOCK_SIZE elements per row, which is faster than unnesting and works for any `length`. #}
{% macro sum_arrays(cte, column, weight, length) -%}
{% set BLOCK_SIZE = 8 %}
ARRAY(SELECT unnest(array_agg(sums ORDER BY start)) FROM (
    SELECT start, ARRAY[
        {% for offset in range(BLOCK_SIZE) %}
        sum(elements[start + {{ offset }}] * times){{ ',' if not loop.last }}
        {% endfor %}
    ] AS sums
    FROM (SELECT {{ column }}[1:], {{ double(weight) }} FROM {{ cte }} {{ optimization_barrier }})
        AS unpacked (elements, times),
        LATERAL (
            SELECT generate_series(1, cardinality(elements), {{ BLOCK_SIZE }}) AS start
        ) AS blocks
    GROUP BY start
) AS summed)
{%- endmacro %}

{# ---- Queries whose fastest form depends on the engine ---- #}

{# Adjacent rows are correlated, so oversample the pages and select a fraction of each page. #}
{% macro render_sample_clause(percent) -%}
{% set PAGE_OVERSAMPLING, HASH_RANGE = 20, 2 ** 20 %}
{% set page_percent %}least(100, {{ PAGE_OVERSAMPLING }} * {{ percent }}){% endset %}
{% set threshold %}{{ HASH_RANGE }} * {{ percent }} / {{ page_percent }}{% endset %}
TABLESAMPLE SYSTEM ({{ page_percent }}) REPEATABLE (1)
WHERE hashtid(ctid) & {{ HASH_RANGE - 1 }} < {{ double(threshold) }}
{%- endmacro %}

{# Aggregate each `key` separately: it is twice as fast as one hash table, and does not spill. #}
{% macro count_elements(relation, key, integers) -%}
SELECT {{ key }}, element, repeats
FROM (
    SELECT {{ key }}, array_agg(ROW({{ integers }})) AS arrays
    FROM {{ relation }} AS arrays
    GROUP BY {{ key }}
) AS by_key
CROSS JOIN LATERAL (
    SELECT unnest(integers) AS element, count(*) AS repeats
    FROM unnest(by_key.arrays) AS unpacked (integers INTEGER[])
    GROUP BY element
) AS counts
{%- endmacro %}

{% macro merge_duplicate_words(words) -%}
SELECT row_id, word, count(*) AS repeats FROM (
    {{ words | indent }}
) AS words
GROUP BY row_id, word
{%- endmacro %}

{# ---- Dynamic SQL ---- #}

{# Render the constant `jsonb` as a call to sqlml._read_lookup, which reads it from a setting. At
   schema revision 0001 that function does not exist, so render a JSONB literal instead. #}
{% macro _render_jsonb(jsonb) -%}
{% set text %}CAST({{ jsonb }} AS TEXT){% endset %}
CASE
    WHEN {{ jsonb }} IS NULL OR to_regprocedure('sqlml._read_lookup(text)') IS NULL
    THEN 'CAST(' || quote_literal({{ text }}) || ' AS JSONB)'
    ELSE 'sqlml._read_lookup('''
        || md5(set_config('sqlml.lookup_' || md5({{ text }}), {{ text }}, true)) || ''')'
END
{%- endmacro %}

{# Render a constant array of doubles, such as (CAST('{0.5,2}' AS DOUBLE PRECISION[])). #}
{% macro render_array(number, order) -%}
{% set elements %}array_agg({{ number }} ORDER BY {{ order }}){% endset %}
'(CAST(' || quote_literal({{ elements }}) || ' AS DOUBLE PRECISION[]))'
{%- endmacro %}

{# Render a constant array of strings as JSONB, such as CAST('["ham", "spam"]' AS JSONB). #}
{% macro render_text_array(text, order) -%}
{% set elements %}jsonb_agg({{ text }} ORDER BY {{ order }}){% endset %}
{{ _render_jsonb(elements) }}
{%- endmacro %}

{% macro get_text_element(texts, index) %}({{ texts }} ->> ({{ index }} - 1)){% endmacro %}

{# JSONB finds a key by binary search.
   -> CAST(CAST('{"red": "2", "blue": "1"}' AS JSONB) ->> (color) AS INTEGER) #}
{% macro render_lookup(text, key, number) -%}
{% set members %}jsonb_object_agg({{ key }}, {{ number }} || ''){% endset %}
'CAST(' || {{ _render_jsonb(members) }} || ' ->> (' || {{ text }} || ') AS INTEGER)'
{%- endmacro %}

{# Render an argmax as the greatest (score, -number) array, for example:
   CAST(-(greatest(ARRAY[score_1, -1], ARRAY[score_2, -2]))[2] AS INTEGER) #}
{% macro render_argmax(expression, number) -%}
'CAST(-(greatest('
    || string_agg('ARRAY[' || {{ expression }} || ', -' || {{ number }} || ']', ', ')
    || '))[2] AS INTEGER)'
{%- endmacro %}

{# ---- Stored functions ---- #}

{% macro render_parameter(number, name) %}${{ number }}{% endmacro %}

{% macro get_json_text(parsed, name, index) %}({{ parsed }} ->> {{ literal(name) }}){% endmacro %}
