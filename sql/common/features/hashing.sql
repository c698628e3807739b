-- Features: deterministic hashes, and the row_fingerprint that duplicate rows share.
--
-- The holdout and the samples are chosen by hashing a row's values, so they do not depend on the
-- engine or on the order of the rows. Numbers are hashed by arithmetic, because their text differs
-- between engines and is slow to hash:
--     hash = floor(1e12 * ln(abs(sum of factor(feature) * x)))
{% from 'common/features/reading.sql' import is_number, normalize_level %}

{# Each feature has a distinct irrational factor. FACTOR_DIVISOR prevents overflow of the sum. #}
{% set GOLDEN_RATIO_FRACTION, FACTOR_DIVISOR = 0.6180339887498949, 2048 %}
{# PRODUCT_OFFSET prevents underflow, and LOGARITHM_OFFSET prevents ln(0). #}
{% set PRODUCT_OFFSET, LOGARITHM_OFFSET = 1e-300, 1e-200 %}
{% set HASH_SCALE, HASH_OFFSET = 1e12, 1e15 %}
{% set MAX_UNCHECKED_SUM = 1e90 %}
{% set MISSING_SUBSTITUTE, SQUASHED_MISSING_SUBSTITUTE = 0.3183098861837907, 2 %}
{# Engines limit the depth of an expression, so summands are grouped by SUM_GROUP_SIZE. #}
{% set SUM_GROUP_SIZE = 50 %}

{% set FIRST_PRIME, SECOND_PRIME = 2147483647, 2147483629 %}
{% set LCG_MULTIPLIER, KNUTH_MULTIPLIER = 1103515245, 2654435761 %}

{% set DUPLICATION_SAMPLE_SIZE, MIN_DUPLICATION_ROWS = 10000, 200 %}

{# Hash a nonnegative integer to 32 bits. #}
{% macro hash_integer(integer, seed=0) -%}
{% set multiplier = LCG_MULTIPLIER + 2 * (seed * KNUTH_MULTIPLIER % 2 ** 29) %}
(({{ integer }}) % {{ FIRST_PRIME }} * {{ multiplier }} % {{ SECOND_PRIME }}
    * {{ KNUTH_MULTIPLIER }} % {{ 2 ** 32 }})
{%- endmacro %}

{# Compute a pseudorandom number between 0 and 1 from an integer and a seed. #}
{% macro draw_uniform(integer, seed) -%}
({{ hash_integer(integer, seed) }} + {{ literal(0.5) }}) / {{ literal(2.0 ** 32) }}
{%- endmacro %}

{# Compute an integer that changes with the twelfth significant digit of a nonnegative x. #}
{% macro get_leading_digits(x) -%}
CAST(floor(
    ln({{ x }} + {{ literal(LOGARITHM_OFFSET) }})
        * {{ literal(HASH_SCALE) }} + {{ literal(HASH_OFFSET) }}
) AS BIGINT)
{%- endmacro %}

{# Sum factor(feature) * value. The call block computes the value from the feature's column. #}
{% macro sum_weighted_features(features) -%}
{% for group in features | batch(SUM_GROUP_SIZE) %}{{ ' + ' if not loop.first }}(
    {% for feature in group %}
    {% set factor = (1 + feature.number * GOLDEN_RATIO_FRACTION % 1) ** 0.5 / FACTOR_DIVISOR %}
    {{ '+ ' if not loop.first }}{{ literal(factor) }}
        * ({{ caller(feature.column) | trim }} + {{ literal(PRODUCT_OFFSET) }})
    {% endfor %}
){% endfor %}
{%- endmacro %}

{#
    Hash the numeric `features`. Each value is validated only if the weighted sum is NULL, NaN or
    at least MAX_UNCHECKED_SUM in magnitude.
#}
{% macro hash_numbers(features) -%}
{% set limit = literal(MAX_UNCHECKED_SUM) %}
{% set magnitude -%}
coalesce(
    nullif(least(abs(
        {% call(x) sum_weighted_features(features) %}{{ x }}{% endcall %}
    ), {{ limit }}), {{ limit }}),
    abs(
        {% call(x) sum_weighted_features(features) %}
        CASE WHEN {{ is_number(x) }} THEN {{ x }} ELSE {{ literal(MISSING_SUBSTITUTE) }} END
        {% endcall %}
    )
)
{%- endset %}
{{ get_leading_digits(magnitude) }}
{%- endmacro %}

{#
    Hash the numeric `features` after mapping each value into (-1, 1), so that a large value does
    not absorb the others in the floating-point sum.
#}
{% macro hash_small_numbers(features) -%}
{% set magnitude -%}
abs(
    {% call(x) sum_weighted_features(features) %}
    CASE WHEN {{ is_number(x) }}
        THEN {{ x }} / (1 + abs({{ x }})) ELSE {{ SQUASHED_MISSING_SUBSTITUTE }}
    END
    {% endcall %}
)
{%- endset %}
{{ get_leading_digits(magnitude) }}
{%- endmacro %}

{% macro hash_categories(features) -%}
{% set levels %}
{% for feature in features %}
{{ "|| '|' || " if not loop.first }}{{ normalize_level(feature.column) }}
{% endfor %}
{% endset %}
{{ hash32(levels | trim) }}
{%- endmacro %}

-- name: measure_duplication(examples, numeric_features) -> (numbers_repeat)
-- Test whether the numeric features have so few distinct hashes that categories must be hashed too.
SELECT /* summary */
    2 * count(DISTINCT row_fingerprint) < greatest(count(*), {{ MIN_DUPLICATION_ROWS }})
        AS numbers_repeat
FROM (
    SELECT {{ hash_numbers(numeric_features) | indent }} AS row_fingerprint
    FROM {{ examples | indent }} AS examples
    LIMIT {{ DUPLICATION_SAMPLE_SIZE }}
) AS first_rows

-- name: add_fingerprints(examples, numeric_features, categorical_features, duplication)
--     -> (..., row_fingerprint)
-- Add row_fingerprint, a hash of the features that is equal for duplicate rows.
SELECT
    examples.*,
    {% if numeric_features and categorical_features %}
    {{ hash_numbers(numeric_features) | indent }} + CASE
        WHEN (SELECT numbers_repeat FROM {{ duplication }})
        THEN {{ hash_categories(categorical_features) | indent(8) }} ELSE 0
    END AS row_fingerprint
    {% elif numeric_features %}
    {{ hash_numbers(numeric_features) | indent }} AS row_fingerprint
    {% else %}
    {{ hash_categories(categorical_features) | indent }} AS row_fingerprint
    {% endif %}
FROM {{ examples }} AS examples
