-- Chooses the held-out rows. `split` is a Split of sqlml/algorithms/supervised/training_set.py.
--
-- A row is held out if the hash of its row_fingerprint is in the lowest `fraction` of all hashes,
-- so duplicates, or the rows of one key, stay together. There are two exceptions:
--   - There is no holdout if row count * `fraction` is below MIN_HOLDOUT_ROWS.
--   - Below MIN_DISTINCT_INPUTS distinct inputs, equal rows count as independent observations.
--     Then every nth row is held out.
{% from 'common/features/hashing.sql' import hash_integer %}
{% set MIN_HOLDOUT_ROWS = 10 %}
{% set MIN_DISTINCT_INPUTS = 50 %}
{#
    If all features are categorical, every nth row is also held out when the distinct inputs have at
    least MIN_MEAN_REPEATS rows on average.
#}
{% set MIN_MEAN_REPEATS = 10 %}
{% set PROBED_ROW_COUNT = 1000 %}
{% set HASH_COUNT = 2 ** 32 %}
{% set SAMPLING_BUCKETS = 2 ** 20 %}

{#
    Test whether `examples` has fewer than MIN_DISTINCT_INPUTS distinct fingerprints. `clause` is a
    LIMIT or WHERE clause on `examples`.
#}
{% macro has_few_distinct_inputs(examples, clause) -%}
(
    SELECT /* summary */ count(*)
    FROM (
        SELECT DISTINCT row_fingerprint
        FROM (
            SELECT row_fingerprint
            FROM {{ examples | indent(12) }} AS examples
            {{ clause | indent(12) }}
        ) AS examples
        LIMIT {{ MIN_DISTINCT_INPUTS }}
    ) AS distinct_inputs
) < {{ MIN_DISTINCT_INPUTS }}
{%- endmacro %}

{#
    Choose the condition `if_small`, `by_count` or `by_hash` at run time. `row_count` is a query for
    the number of examples.
#}
{% macro choose_sampling_condition(examples, row_count, split, if_small, by_count, by_hash) -%}
{% call dynamic_sql() %}
SELECT CASE
    WHEN ({{ row_count }}) * {{ literal(split.fraction) }} < {{ MIN_HOLDOUT_ROWS }}
    THEN {{ literal(if_small) }}
    {% if not split.is_keyed %}
    {# The first PROBED_ROW_COUNT rows usually have enough distinct inputs to avoid a full scan. #}
    {% set in_first_rows = has_few_distinct_inputs(examples, 'LIMIT ' ~ PROBED_ROW_COUNT) %}
    WHEN {{ in_first_rows | indent }}
    AND {{ has_few_distinct_inputs(examples, 'WHERE ' ~ in_first_rows) | indent }}
    THEN {{ literal(by_count) }}
    {% if split.has_only_categories %}
    WHEN {{ MIN_MEAN_REPEATS }} * (
        SELECT /* summary */ count(DISTINCT row_fingerprint)
        FROM {{ examples | indent(8) }} AS examples
    ) <= ({{ row_count }})
    THEN {{ literal(by_count) }}
    {% endif %}
    {% endif %}
    ELSE {{ literal(by_hash) }}
END
{% endcall %}
{%- endmacro %}

{% macro hash_fingerprint(split) -%}
{{ (hash_integer if split.has_numeric_fingerprint else hash32)('row_fingerprint') }}
{%- endmacro %}

{% macro get_row_index(split) -%}
{% if split.is_stratified %}
row_number() OVER (PARTITION BY label_id ORDER BY row_fingerprint)
{%- else %}
row_number() OVER (ORDER BY row_fingerprint, target)
{%- endif %}
{%- endmacro %}

{% macro is_nth_row(split) -%}
{% set index, fraction = get_row_index(split), literal(split.fraction) %}
floor({{ index }} * {{ fraction }}) > floor(({{ index }} - 1) * {{ fraction }})
{%- endmacro %}

{# Test whether an example is held out. `max_rows` limits the holdout to about that many rows. #}
{% macro is_holdout_row(examples, row_count, split, max_rows=none) -%}
{% set has_low_hash %}
{{ hash_fingerprint(split) }} < {{ (split.fraction * HASH_COUNT) | int }}
{%- endset %}
{% set by_hash %}
{% if max_rows %}
{# The engine's built-in hash is tested first, because it is faster than hash_fingerprint. #}
CASE
    WHEN abs({{ hash_row(['row_fingerprint']) }} % {{ SAMPLING_BUCKETS }})
        < (SELECT {{ literal(max_rows / split.fraction * SAMPLING_BUCKETS) }} / ({{ row_count }}))
    THEN {{ has_low_hash }}
    ELSE false
END
{%- else %}
{{ has_low_hash }}
{%- endif %}
{% endset %}
{{ choose_sampling_condition(examples, row_count, split, 'false', is_nth_row(split), by_hash) }}
{%- endmacro %}

{#
    Test whether an example is in a sample that is disjoint from the holdout, because it has the
    highest hashes. `fraction` is SQL for the sample's fraction of the rows.
#}
{% macro is_in_second_sample(examples, row_count, split, fraction) -%}
{% set hash = hash_fingerprint(split) %}
{% set min_hash %}(1 - {{ fraction }}) * {{ HASH_COUNT }}{% endset %}
{% set if_small %}{{ hash }} >= (SELECT {{ min_hash }}){% endset %}
{% set by_count %}
NOT ({{ is_nth_row(split) }}) AND {{ hash_integer(get_row_index(split)) }}
    >= (SELECT {{ min_hash }})
{%- endset %}
{% set by_hash %}
{{ hash }} >= (SELECT greatest({{ min_hash }}, {{ (split.fraction * HASH_COUNT) | int }}))
{%- endset %}
{{ choose_sampling_condition(examples, row_count, split, if_small, by_count, by_hash) }}
{%- endmacro %}

-- name: warn_empty_holdout(holdout, is_keyed) -> (message)
-- Warn if the holdout is empty.
SELECT 'Too few rows{{ ' or keys' if is_keyed }} to hold some out, so this version has no metrics.'
    || ' It learned from all the rows.'
WHERE NOT EXISTS (SELECT 1 FROM {{ holdout }})
