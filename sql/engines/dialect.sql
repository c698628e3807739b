{#
    The SQL that differs between engines. Every template can use these names without an import.

    This file documents each name and gives its portable form, if it has one. The file dialect.sql
    in each engine's directory has the same sections, and overrides names or defines the missing
    ones. A macro that calls a macro of its own file always calls that file's version.

    Arguments are SQL, except those called `value`, `name`, `names`, `pattern` and `replacement`.
    A macro that wraps an SQL function has that function's name.

    Dialect.get_template_globals, in sqlml/engines/dialect.py, lists the names that come from
    Python, such as quote, literal, double and as_text.
#}

{# ---- Planner hints ---- #}

{# A suffix for a subquery that prevents inlining, so that each column is computed once. #}
{% set optimization_barrier = '' %}

{# A select list suffix that prevents subquery inlining, but allows parallel aggregation. #}
{% set projection_barrier = '' %}

{# `row_join` is the outer join operator for two relations with about one row per source row. #}
{% set row_join = 'LEFT JOIN' %}

{# Up to max_expression_nodes tree nodes, CASE expressions score a table faster than joins. #}
{% set max_expression_nodes = 6500 %}

{# Return `relation` with the planner's row count estimate multiplied by `factor`. #}
{% macro add_cardinality_hint(relation, factor) %}{{ relation }}{% endmacro %}

{# Return `relation`, marked as the build side of a hash join. `unique_key` is the join column,
   if its values are unique. #}
{% macro mark_build_side(relation, unique_key=none) %}{{ relation }}{% endmacro %}

{# Return MATERIALIZED or NOT MATERIALIZED, so that all threads scan a CTE of `row_count` rows. #}
{% macro render_materialization_hint(row_count) %}NOT MATERIALIZED{% endmacro %}

{# Render the version id `value` for a join on all rows of that model version. #}
{% macro render_version_id(value) %}{{ value }}{% endmacro %}

{# ---- Numbers ----

    Each engine defines:
    hash32(text)        The first 32 bits of the text's MD5 as a BIGINT, equal on every engine.
    hash_row(columns)   A fast 64-bit hash of a list of columns, which differs between engines.
#}

{# Return exp(`exponent`), or 0 at or below `floor`, because PostgreSQL raises on underflow.
   exp('x') -> CASE WHEN x > -700 THEN exp(x) ELSE 0 END #}
{% macro exp(exponent, floor=-700) -%}
CASE WHEN {{ exponent }} > {{ floor }} THEN exp({{ exponent }}) ELSE 0 END
{%- endmacro %}

{# ---- Conversions ----

    Each engine defines:
    format_timestamptz(timestamp)   The text in UTC, whatever the session's time zone.
#}

{# Return the shortest text representation of `number`, which may have a fractional part. #}
{% macro format_decimal(number) %}CAST({{ number }} AS TEXT){% endmacro %}

{# Clamp the numeric `text`, so that it casts to infinity on overflow and to 0 on underflow. #}
{% macro clamp_number_text(text) %}{{ text }}{% endmacro %}

{# Return the type name of `column` as text. `value` is the type name when the plan was built. #}
{% macro get_type_name(column, relation, value) %}{{ literal(value) }}{% endmacro %}

{# ---- Text ----

    Each engine defines:
    count_bytes(text)               The length in UTF-8 bytes.
    normalize_nfc(text)             Unicode's composed form, NFC.
    lower_nfc(text)                 The lower-case NFC form, in any script and under any locale.
    strip_accents(text)             The text without its combining accents.
    regexp_matches(text, pattern)   Whether the regular expression occurs in the text.
    split_words(relation, text, keep=(), numbered=false)
        A SELECT of the columns in `keep` and each `word` between spaces, including empty ones.
        With `numbered`, it also returns the word's 1-based position as `place`.
#}

{% macro is_ascii(text) %}{{ count_bytes(text) }} = length({{ text }}){% endmacro %}

{# Replace every match of the regular expression `pattern` in `text` with `replacement`.
   replace_all('body', ' +', ' ') -> regexp_replace(body, ' +', ' ', 'g') #}
{% macro replace_all(text, pattern, replacement) -%}
regexp_replace({{ text }}, {{ literal(pattern) }}, {{ literal(replacement) }}, 'g')
{%- endmacro %}

{# Return `text`, or the empty string if `text` is NULL. The result may lose its collation. #}
{% macro replace_null_text(text) %}coalesce({{ text }}, ''){% endmacro %}

{# Return the NFC form of `text`, without leading and trailing Unicode spaces. #}
{% macro canonicalize_text(text) -%}
{% set spaces = ' \u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a'
    '\u202f\u205f\u3000' %}
{% set trimmed %}trim({{ normalize_nfc(text) }}, {{ literal(spaces) }}){% endset %}
CASE WHEN {{ is_ascii(text) }} THEN trim({{ text }}) ELSE {{ trimmed }} END
{%- endmacro %}

{# ---- Arrays ----

    Each engine defines:
    zip_arrays(first, second, element)
        An array of `element`, an expression of `cell` (from `first`), `other` (from `second`) and
        their 1-based index `place`. zip_arrays('a', 'b', 'cell * other') is the pairwise product.
    inner_product(first, second)
        The sum of the pairwise products of two arrays of doubles, which have equal lengths.
    count_elements_at_most(doubles, number)
        The count of elements <= `number` in the sorted array `doubles`, of up to 255 elements.
#}

{# Return the distinct values of `element`, an expression of each array item `_sqlml_listed`. #}
{% macro array_distinct(array, element) -%}
ARRAY(SELECT DISTINCT {{ element }} FROM unnest({{ array }}) AS listed (_sqlml_listed))
{%- endmacro %}

{% macro array_contains(array, element) %}ARRAY[{{ element }}] <@ {{ array }}{% endmacro %}

{% macro array_contains_all(array, elements) %}{{ elements }} <@ {{ array }}{% endmacro %}

{# ---- Aggregates ----

    Each engine defines:
    collect_bits(index)
        A string of `bit_string_width` bits, with a 1 at each row's 0-based `index`.
    sum_arrays(cte, column, weight, length)
        In an aggregate query on `cte`, the element-wise sum of `column` * `weight`, for arrays of
        `length` elements. If there are no rows, every element reads as NULL.
#}

{% set bit_string_width = 1024 %}

{# Below max_filtered_terms terms, X'X can be faster with one FILTER aggregate per level pair. #}
{% set max_filtered_terms = 0 %}

{# An aggregate that returns `expression` for the row with the minimum `key`. #}
{% macro arg_min(expression, key) -%}
(array_agg({{ expression }} ORDER BY {{ key }}))[1]
{%- endmacro %}

{# An aggregate that returns the distinct values of `number` as a sorted array. #}
{% macro aggregate_distinct_values(number) -%}
array_agg(DISTINCT {{ number }} ORDER BY {{ number }})
{%- endmacro %}

{# Return the population standard deviation of `number`. Precision can fall if mean >> stddev. #}
{% macro estimate_stddev(number) %}stddev_pop({{ number }}){% endmacro %}

{# ---- Queries whose fastest form depends on the engine ----

    Each engine defines:
    render_sample_clause(percent)
        A clause after a table's alias that selects a repeatable sample of about `percent` percent.
#}

{# Select from `cte` the columns `partition` and `order`, and the cumulative `sums` OVER the
   window `running`. The remaining columns of `cte` are the summands, and must come last. `order`
   is never NULL. The SQL condition `is_exact` is true if the sums have no rounding error. #}
{% macro select_running_sums(cte, partition, order, sums, is_exact='true') -%}
SELECT {{ (partition + order) | join(', ') }}, {{ sums }}
FROM {{ cte }}
WINDOW running AS (
    PARTITION BY {{ partition | join(', ') }} ORDER BY {{ order | join(', ') }}
    ROWS UNBOUNDED PRECEDING
)
{%- endmacro %}

{# Count the occurrences of each element of the `integers` arrays per `key`, as `repeats`. #}
{% macro count_elements(relation, key, integers) -%}
SELECT {{ key }}, element, count(*) AS repeats
FROM (SELECT {{ key }}, unnest({{ integers }}) AS element FROM {{ relation }} AS arrays) AS elements
GROUP BY {{ key }}, element
{%- endmacro %}

{# Add the occurrence count `repeats` to the query `words`, whose columns are (row_id, word). An
   engine may merge duplicate rows. #}
{% macro merge_duplicate_words(words) -%}
SELECT *, 1 AS repeats FROM (
    {{ words | indent }}
) AS words
{%- endmacro %}

{# ---- Dynamic SQL ----

    Each engine defines these aggregates, which return the text of an expression:
    render_array(number, order)
        A constant array of doubles.
    render_text_array(text, order)
        A constant array of texts. get_text_element(texts, index) reads it, from index 1.
    render_lookup(text, key, number)
        The `number` of the row whose `key` equals the expression `text`, given as text, or NULL.
        The expression reads no table. The numbers must be consecutive.
    render_argmax(expression, number)
        The `number` of the row whose `expression`, given as text, is greatest. In a tie it is the
        least number.
#}

{# ---- Stored functions ----

    Each engine defines:
    render_parameter(number, name)
        The reference, in a function's body, to the parameter `name` at 1-based position `number`.
    get_json_text(parsed, name, index)
        A member of the result of parse_json as text. `index` is its 1-based position in `names`.
#}

{# Parse the JSON object `json`, so that get_json_text can extract the keys in `names`. #}
{% macro parse_json(json, names) %}{{ json }}{% endmacro %}
