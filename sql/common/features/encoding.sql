{#
    Features: macros that compute terms. terms.sql describes the terms and their table.

    The terms are known only at run time, so a query on that table writes each term's expression.
    A macro named render_* is part of such a query: it returns an expression's SQL text, with the
    row's values in place of <column> (see common/expansion.sql). Other macros return plain SQL.
#}
{% from 'common/features/reading.sql' import is_number, normalize_stored_level %}

{# PostgreSQL raises an error if a product underflows, which the following limits prevent. #}
{% set UNDERFLOW_OFFSET = 1e-130 %}
{% set TINY_MEAN = 1e-60 %}
{% set MIN_POWER_RESULT = 1e-150 %}

{# Flush `x` to 0 if it is below the floating-point precision of the offset `small`. #}
{% macro flush_underflow(x, small=UNDERFLOW_OFFSET) -%}
({{ x }} + {{ literal(small) }} - {{ literal(small) }})
{%- endmacro %}

{# Clip `x` to the bounds. A NULL bound has no effect, because least and greatest ignore NULL. #}
{% macro clip_number(x, lower_bound, upper_bound) -%}
least(greatest({{ x }}, {{ lower_bound }}), {{ upper_bound }})
{%- endmacro %}

{# Clip x to the pair `bounds`, replace a missing x by `fill`, and subtract `center`. #}
{% macro center_number(x, fill, center, bounds=none) -%}
{% set clipped = clip_number(x, *bounds) if bounds else x %}
(CASE WHEN {{ is_number(x) }} THEN {{ clipped }} ELSE {{ fill }} END - {{ center }})
{%- endmacro %}

{% macro compute_missing_indicator(x) -%}
CAST(CASE WHEN {{ is_number(x) }} THEN 0 ELSE 1 END AS DOUBLE PRECISION)
{%- endmacro %}

{#
    Return one row with the id of each of `features`. Other unnest calls in the same select list are
    aligned with these rows by position.
#}
{% macro unnest_feature_ids(features) -%}
unnest(ARRAY[{{ features | map(attribute='number') | join(', ') }}])
{%- endmacro %}

{#
    Rank each feature's levels by `order`. The levels after the first `max_levels` share one row.
    The call block is a query of (feature_id, level, as_number, row_count).
#}
{% macro rank_levels(max_levels, order='row_count DESC') -%}
SELECT /* summary */
    feature_id,
    level_rank,
    CAST(sum(row_count) AS BIGINT) AS row_count,
    min(level) AS level,
    min(as_number) AS as_number
FROM (
    SELECT *, least(
        row_number() OVER (PARTITION BY feature_id ORDER BY {{ order }}, level),
        {{ max_levels }} + 1
    ) AS level_rank
    FROM (
        {{ caller() | indent(8) }}
    ) AS level_counts
) AS ranked
GROUP BY feature_id, level_rank
{%- endmacro %}

{# Return the element of the constant list `elements` for the row's feature_id, or NULL. #}
{% macro get_by_feature(features, elements) -%}
(ARRAY[{% for element in elements %}{{ literal(element) }}{{ ', ' if not loop.last }}{% endfor %}])[
    array_position(ARRAY[{{ features | map(attribute='number') | join(', ') }}], feature_id)
]
{%- endmacro %}

{# Normalize `x` like normalize_level, for use as a lookup key, where collation has no effect. #}
{% macro normalize_lookup_key(x) -%}
{{ replace_null_text(canonicalize_text(x)) }}
{%- endmacro %}

{#
    Aggregate a category's level terms to the text of an expression that maps a value to its level's
    term_id. `level_text` is the text of its normalized value. Any other value maps to the next
    term_id, which is the term `other`. With the levels Oslo and Rome as terms 3 and 4, the
    expression is equivalent to:
        coalesce(CASE x WHEN 'Oslo' THEN 3 WHEN 'Rome' THEN 4 END, 5)
#}
{% macro render_term_lookup(features, level_text) -%}
'coalesce(' || {{ render_lookup(level_text, normalize_stored_level('level', features), 'term_id') }}
    || ', ' || (max(term_id) + 1) || ')'
{%- endmacro %}

{# Select render_term_lookup for one category, whose value is the expression `x`. #}
{% macro render_level_term(terms, feature, x) -%}
SELECT {{ render_term_lookup([feature], literal(normalize_lookup_key(x))) }}
FROM {{ terms }} AS terms
WHERE feature_id = {{ feature.number }} AND kind = 'level'
{%- endmacro %}

{#
    Select the terms, with the column x that render_term reads: the text of the feature's expression
    in `values`. For a category, x is the result of render_term_lookup.
#}
{% macro attach_inputs(terms, features, values) -%}
{% set numbers, number_values, categories, category_values = [], [], [], [] %}
{% for feature in features %}
{% set _ = (categories if feature.is_category else numbers).append(feature) %}
{% set value = values[loop.index0] %}
{% set _ = (category_values if feature.is_category else number_values).append(value) %}
{% endfor %}
{% set number_text = get_by_feature(numbers, number_values) if numbers else 'NULL' %}
{% set level_text = render_pattern(normalize_lookup_key('<x>')) %}
{% if categories %}
SELECT terms.*, coalesce(term_lookup, {{ number_text | indent }}) AS x
FROM {{ terms }} AS terms
LEFT JOIN (
    SELECT feature_id, {{ render_term_lookup(categories, level_text) | indent }} AS term_lookup
    FROM (
        SELECT *, {{ get_by_feature(categories, category_values) | indent(8) }} AS x
        FROM {{ terms }} AS terms
        WHERE kind = 'level'
    ) AS levels
    GROUP BY feature_id, x
) AS lookups USING (feature_id)
{%- else %}
SELECT *, CAST({{ number_text | indent }} AS TEXT) AS x FROM {{ terms }} AS terms
{%- endif %}
{%- endmacro %}

{#
    On a row of attach_inputs, render the term's expression. Without casts, the results look like:
        intercept       1
        number          (CASE WHEN abs(x_1) < 1e100 THEN x_1 ELSE 27.5 END - 27.5)
        number^2        power(<the same>, 2)
        missing         CASE WHEN abs(x_1) < 1e100 THEN 0 ELSE 1 END
        level, other    CASE WHEN <the term_id of x_2> = 3 THEN 1 ELSE 0 END
    `is_complete` is an SQL condition that is true if the feature has no missing values in the rows.
#}
{% macro render_term(is_complete='false') -%}
{% set min_base %}power({{ literal(MIN_POWER_RESULT) }}, 1.0 / <power>){% endset %}
{% set safe_power = 'CASE WHEN abs(#) > ' ~ min_base ~ ' THEN power(#, <power>) ELSE 0 END' %}
CASE
    WHEN kind = 'intercept' THEN {{ literal(double(1)) }}
    WHEN kind = 'missing' THEN {{ render_pattern(compute_missing_indicator('<x>')) }}
    WHEN kind IN ('level', 'other')
        THEN {{ render_pattern(double('CASE WHEN <x> = <term_id> THEN 1 ELSE 0 END')) }}
    ELSE replace(
        CASE WHEN power = 1 THEN '#' ELSE {{ render_pattern(safe_power) }} END,
        '#',
        {{ render_centered_number(is_complete) | indent(8) }}
    )
END
{%- endmacro %}

{# Render center_number for the row's term, omitting unneeded imputation, clipping or centering. #}
{% macro render_centered_number(is_complete) -%}
{% set clipped = render_pattern(clip_number('<x>', '<lowest:double>', '<highest:double>')) %}
{% set offset = literal(UNDERFLOW_OFFSET) %}
'(' || CASE
    WHEN {{ is_complete }} AND lowest IS NULL THEN x
    ELSE {{ render_pattern('CASE WHEN ' ~ is_number('<x>') ~ ' THEN ') }}
        || coalesce({{ clipped }}, x)
        || {{ render_pattern(' ELSE <fill:double> END') }}
END
|| CASE WHEN centre = 0 THEN '' ELSE {{ render_pattern(' - <centre:double>') }} END
{# Flush x to 0 only if abs(fill) < TINY_MEAN. Otherwise centering already prevents underflow. #}
|| CASE
    WHEN abs(fill) < {{ literal(TINY_MEAN) }} THEN {{ literal(' + %s - %s)' % (offset, offset)) }}
    ELSE ')'
END
{%- endmacro %}
