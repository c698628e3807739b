-- Features: learning the terms, which are the numeric columns that the features become.
--
--     kind        name, for example    value
--     intercept   (intercept)          1
--     number      sqft, sqft^2         (x - centre) ^ power, after x is clipped to
--                                      [lowest, highest], or replaced by `fill` if it is missing
--     missing     sqft (missing)       1 if x is missing. Omitted if x is never missing.
--     level       city=Oslo            1 if the category has this level
--     other       city=(other)         1 if its level is not among the max_levels most frequent
-- The intercept is term 1. A numeric target is term 0, of the kind `target`, with feature_id 0.
-- Each feature's terms are consecutive, and a category's last term is its `other`.
--
-- Steps, with the table that each one creates:
--     1. compute_bounds, with the option clip               bounds
--     2. profile_numbers, again if is_profile_imprecise     profile
--     3. count_levels                                       levels
--     4. list_terms                                         terms, stored in sqlml._terms
--     5. remove_small_centers, if is_large_table            terms
--     6. check_level_bytes, check_term_count, warn_merged_levels
-- scores.sql computes the terms' values.
{% from 'common/features/encoding.sql' import clip_number, flush_underflow, get_by_feature,
    rank_levels, unnest_feature_ids %}
{% from 'common/features/reading.sql' import is_number, normalize_level %}
{% from 'common/macros.sql' import format_name_list %}

{# PostgreSQL limits a query to 1,664 columns, and each feature needs up to five aggregates. #}
{% set FEATURES_PER_SCAN = 300 %}
{# estimate_stddev is imprecise if abs(mean) exceeds MAX_MEAN_TO_DEVIATION standard deviations. #}
{% set MAX_MEAN_TO_DEVIATION = 300 %}
{# Above LARGE_TABLE_ROWS rows, a numeric feature is not centered if its mean is within
   MAX_UNCENTERED_SPREADS interquartile ranges of 0. #}
{% set LARGE_TABLE_ROWS, MAX_UNCENTERED_SPREADS = 250000, 10 %}
{% set SPREAD_SAMPLE_SIZE, TINY_MAGNITUDE = 200, 1e-30 %}
{# Up to MAX_UNPIVOTED_ROWS rows, unpivoting is faster than one scan per categorical feature. #}
{% set MAX_UNPIVOTED_ROWS = 15000 %}
{# MAX_LEVEL_BYTES limits the total size in bytes of one categorical feature's levels. #}
{% set MAX_LEVEL_BYTES = 250000 %}
{% set NULL_DOUBLE = double('NULL') %}

{# Return the clipping bound `name` of `feature`, or NULL if its two bounds are equal. #}
{% macro get_bound(name, feature, clipped_features) -%}
{% set index = clipped_features.index(feature) + 1 %}
CASE WHEN lowest[{{ index }}] < highest[{{ index }}] THEN {{ name }}[{{ index }}] END
{%- endmacro %}

{# Clip a feature if it is in `clipped_features`, and replace NaN and infinity by NULL. #}
{% macro clean_number(feature, clipped_features) -%}
{% set x = feature.column %}
{% if feature in clipped_features %}
{% set lower_bound = get_bound('lowest', feature, clipped_features) %}
{% set upper_bound = get_bound('highest', feature, clipped_features) %}
CASE WHEN {{ is_number(x) }} THEN {{ clip_number(x, lower_bound, upper_bound) }} END
{%- else %}
CASE WHEN {{ is_number(x) }} THEN {{ x }} END
{%- endif %}
{%- endmacro %}

{#
    Return one row for each feature, with the aggregate that the call block computes from its value:
        unnest(ARRAY[count(x_1), count(x_2)])
#}
{% macro unnest_aggregates(features, clipped_features, is_cleaned) -%}
unnest(ARRAY[
    {% for feature in features %}
    {% set x = clean_number(feature, clipped_features) if is_cleaned else feature.column %}
    {{ caller(x) | trim }}{{ ',' if not loop.last }}
    {% endfor %}
])
{%- endmacro %}

{% macro unnest_bounds(name, features, clipped_features) -%}
unnest(ARRAY[
    {% for feature in features %}
    {% if feature in clipped_features %}
    {% set bound %}min({{ get_bound(name, feature, clipped_features) }}){% endset %}
    {{ flush_underflow(bound) }}{{ ',' if not loop.last }}
    {% else %}
    {{ NULL_DOUBLE }}{{ ',' if not loop.last }}
    {% endif %}
    {% endfor %}
])
{%- endmacro %}

-- name: compute_bounds(examples, numeric_features, clip) -> (lowest, highest)
-- Compute the quantiles at which each numeric feature is clipped.
SELECT /* summary */
    {% for name, quantile in {'lowest': clip, 'highest': 1 - clip}.items() %}
    ARRAY[
        {% for feature in numeric_features %}
        percentile_cont({{ quantile }}) WITHIN GROUP (ORDER BY {{ feature.column }})
            FILTER (WHERE {{ is_number(feature.column) }}){{ ',' if not loop.last }}
        {% endfor %}
    ] AS {{ name }}{{ ',' if not loop.last }}
    {% endfor %}
FROM {{ examples }} AS examples

-- name: profile_numbers(examples, numeric_features, clipped_features, bounds, median,
--     with_deviation, is_exact) -> (feature_id, known_rows, fill, deviation, lowest, highest)
-- Compute each numeric feature's count, mean or median, and standard deviation.
-- For one feature: SELECT count(x), avg(x), stddev_pop(x) FROM examples.
{#
    If `is_exact` is false, the query uses faster aggregates that can be imprecise.
    is_profile_imprecise detects that case.
#}
{% set is_cleaned = is_exact or median or clipped_features %}
{% for features in numeric_features | batch(FEATURES_PER_SCAN) %}
{% if not loop.first %}
UNION ALL
{% endif %}
SELECT /* summary */
    {{ unnest_feature_ids(features) }} AS feature_id,
    {% call(x) unnest_aggregates(features, clipped_features, is_cleaned) %}
        count({{ x }})
    {% endcall %} AS known_rows,
    {% call(x) unnest_aggregates(features, clipped_features, is_cleaned) %}
        {% if median %}
        {{ flush_underflow('percentile_cont(0.5) WITHIN GROUP (ORDER BY ' ~ x ~ ')') }}
        {% else %}
        {{ flush_underflow('sum(' ~ x ~ ')') }} / nullif(count({{ x }}), 0)
        {% endif %}
    {% endcall %} AS fill,
    {% if with_deviation %}
    {% call(x) unnest_aggregates(features, clipped_features, is_cleaned=true) %}
        {{ flush_underflow('stddev_pop(' ~ x ~ ')' if is_exact else estimate_stddev(x)) }}
    {% endcall %} AS deviation,
    {% else %}
    {{ NULL_DOUBLE }} AS deviation,
    {% endif %}
    {{ unnest_bounds('lowest', features, clipped_features) | indent }} AS lowest,
    {{ unnest_bounds('highest', features, clipped_features) | indent }} AS highest
FROM {{ examples }} AS examples{{ ', ' ~ bounds if clipped_features }}
{% endfor %}

-- name: is_profile_imprecise(profile) -> (row)
-- Recompute the profile if a sum is NaN or infinite, or a standard deviation is imprecise.
SELECT 1
FROM {{ profile }}
WHERE NOT {{ is_number('fill * known_rows') }}
    OR deviation < abs(fill) / {{ MAX_MEAN_TO_DEVIATION }}

-- name: count_levels(examples, row_counts, categorical_features, max_levels, preferred_levels)
--     -> (feature_id, level_rank, row_count, level, as_number)
-- Count the levels of each categorical feature, and rank them by descending frequency.
{% set order = 'is_preferred DESC, row_count DESC' if preferred_levels else 'row_count DESC' %}
{% set numeric_ids = categorical_features | selectattr('argument.is_number')
    | map(attribute='number') | join(', ') %}
{% set numeric_level %}
CASE WHEN feature_id IN ({{ numeric_ids }}) THEN nullif(level, '') END
{%- endset %}
{% set columns = categorical_features | map(attribute='column') | join(', ') %}
{% set count_by_feature %}
{% for feature in categorical_features %}
{{ 'UNION ALL ' if not loop.first -}}
SELECT {{ feature.number }}, {{ feature.column }}, count(*) FROM examples GROUP BY 2
{% endfor %}
{% endset %}
{% set count_unpivoted %}
SELECT feature_id, x, count(*)
FROM (
    SELECT
        {{ unnest_feature_ids(categorical_features) }} AS feature_id,
        unnest(ARRAY[{{ columns }}]) AS x
    FROM examples
) AS unpivoted
GROUP BY feature_id, x
{% endset %}
{% call rank_levels(max_levels, order) %}
WITH examples AS NOT MATERIALIZED (SELECT {{ columns }} FROM {{ examples }} AS examples)

SELECT
    feature_id,
    level,
    {{ double(numeric_level if numeric_ids else 'NULL') }} AS as_number,
    {% if preferred_levels %}
    count(preferred_level) > 0 AS is_preferred,
    {% endif %}
    sum(row_count) AS row_count
FROM (
    {# Grouping by the raw value first normalizes each distinct value only once. #}
    SELECT feature_id, {{ as_text(normalize_level('x')) }} AS level, row_count
    FROM (
        {% call dynamic_sql() %}
        SELECT CASE WHEN rows_used <= {{ MAX_UNPIVOTED_ROWS }}
            THEN {{ literal(count_unpivoted) }}
            ELSE {{ literal(count_by_feature) }}
        END
        FROM {{ row_counts }}
        {% endcall %}
    ) AS raw_counts (feature_id, x, row_count)
) AS normalized
{% if preferred_levels %}
LEFT JOIN (
    SELECT feature_id AS preferred_id, level AS preferred_level FROM {{ preferred_levels }}
) AS preferred ON preferred_id = feature_id AND preferred_level = level
{% endif %}
GROUP BY feature_id, level
{% endcall %}

-- name: list_terms(features, profile, levels, row_counts, degree, max_levels, with_indicators)
--     -> (term_id, feature_id, feature, kind, power, level, term, row_count, fill, centre,
--     deviation, lowest, highest, is_complete)
-- List the terms, which are the numeric columns that encode the features.
{% set names = features | map(attribute='argument.name') | list %}
{% set linear_ids = features | selectattr('argument.is_boolean') | map(attribute='number') %}
WITH unnumbered (feature_id, kind, power, level, as_number, suffix, row_count) AS (
    SELECT 0, 'intercept', 0, {{ as_text('NULL') }}, {{ NULL_DOUBLE }}, '', rows_used
    FROM {{ row_counts }}
    {% if profile %}
    UNION ALL
    SELECT
        feature_id, CASE WHEN feature_id = 0 THEN 'target' ELSE 'number' END, 1, NULL, NULL,
        '', known_rows
    FROM {{ profile }} AS profile
    {% endif %}
    {% if profile and degree > 1 %}
    UNION ALL
    SELECT feature_id, 'number', power, NULL, NULL, '^' || power, known_rows
    FROM {{ profile }} AS profile,
        (VALUES ({{ range(2, degree + 1) | join('), (') }})) AS powers (power)
    -- The target and the booleans have no higher powers.
    WHERE feature_id NOT IN ({{ ([0] + linear_ids | list) | join(', ') }})
    {% endif %}
    {% if profile and with_indicators %}
    UNION ALL
    SELECT feature_id, 'missing', 0, NULL, NULL, ' (missing)', rows_used - known_rows
    FROM {{ profile }} AS profile, {{ row_counts }} AS row_counts
    WHERE known_rows < rows_used
    {% endif %}
    {% if levels %}
    UNION ALL
    SELECT
        feature_id, 'level', 0, level, as_number,
        '=' || coalesce(nullif(level, ''), '(missing)'), row_count
    FROM {{ levels }} AS levels
    WHERE level_rank <= {{ max_levels }}
    UNION ALL
    SELECT
        feature_id, 'other', 0, NULL, NULL,
        '=(other)', max(CASE WHEN level_rank > {{ max_levels }} THEN row_count ELSE 0 END)
    FROM {{ levels }} AS levels
    GROUP BY feature_id
    {% endif %}
),

named AS (
    SELECT
        *,
        CASE WHEN kind <> 'intercept' THEN {{ get_by_feature(features, names) | indent(8) }} END
            AS feature
    FROM unnumbered
)

SELECT
    CAST(
        row_number() OVER (
            ORDER BY
                named.feature_id, kind = 'other', power = 0, power, level = '', as_number, level
        ) AS INTEGER
    ){{ ' - 1' if 0 in features | map(attribute='number') }} AS term_id,
    named.feature_id, feature, kind, power, level,
    coalesce(feature || suffix, '(intercept)') AS term,
    row_count,
    {% if profile %}
    CASE WHEN power > 0 THEN coalesce(fill, 0) END AS fill,
    CASE WHEN power > 0 THEN coalesce(fill, 0) END AS centre,
    deviation, lowest, highest,
    {% else %}
    {% for name in ('fill', 'centre', 'deviation', 'lowest', 'highest') %}
    {{ NULL_DOUBLE }} AS {{ name }},
    {% endfor %}
    {% endif %}
    row_count = (SELECT rows_used FROM {{ row_counts }}) AS is_complete
FROM named
{% if profile %}
LEFT JOIN {{ profile }} AS profile ON profile.feature_id = named.feature_id AND power > 0
{% endif %}

-- name: is_large_table(row_counts) -> (row)
-- Above LARGE_TABLE_ROWS rows, skip centering for numeric features whose mean is near 0.
SELECT 1 FROM {{ row_counts }} WHERE rows_used > {{ LARGE_TABLE_ROWS }}

-- name: remove_small_centers(terms, examples, numeric_features) -> (term_id, feature_id, feature,
--     kind, power, level, term, row_count, fill, centre, deviation, lowest, highest, is_complete)
-- Set `centre` to 0 if it is within MAX_UNCENTERED_SPREADS sample interquartile ranges of 0.
-- A feature stays centered if it has polynomial terms, or if it may be a probability, whose square
-- could underflow.
SELECT
    term_id, feature_id, feature, kind, power, level, term, row_count, fill,
    CASE
        WHEN abs(centre) < {{ MAX_UNCENTERED_SPREADS }} * spread
            AND max(power) OVER (PARTITION BY feature_id) = 1
        THEN 0 ELSE centre
    END AS centre,
    deviation, lowest, highest, is_complete
FROM {{ terms }} AS terms
LEFT JOIN (
    SELECT /* summary */
        feature_id,
        percentile_cont(0.75) WITHIN GROUP (ORDER BY x)
            - percentile_cont(0.25) WITHIN GROUP (ORDER BY x) AS spread
    FROM (
        SELECT
            {{ unnest_feature_ids(numeric_features) }} AS feature_id,
            unnest(ARRAY[{{ numeric_features | map(attribute='column') | join(', ') }}]) AS x
        FROM (
            SELECT * FROM {{ examples | indent(12) }} AS examples LIMIT {{ SPREAD_SAMPLE_SIZE }}
        ) AS first_rows
    ) AS feature_values
    WHERE {{ is_number('x') }}
    GROUP BY feature_id
    HAVING (min(x) < 0 OR max(x) > 1) AND NOT bool_or(x <> 0 AND abs(x) < {{ TINY_MAGNITUDE }})
) AS spreads USING (feature_id)

-- name: check_level_bytes(terms, advice) -> (message)
-- Check that no categorical feature's levels exceed MAX_LEVEL_BYTES, which indicates free text.
SELECT 'The column "' || feature || '" is not a category: its ' || count(*) || ' levels have '
    || sum({{ count_bytes('level') }}) || ' bytes, and the limit is {{ MAX_LEVEL_BYTES }}. '
    || {{ literal(advice) }} AS message
FROM {{ terms }} AS terms
WHERE kind = 'level'
GROUP BY feature
HAVING sum({{ count_bytes('level') }}) > {{ MAX_LEVEL_BYTES }}

-- name: check_term_count(terms, max_terms) -> (message)
-- Check that the term count is at most `max_terms`. The error names the feature with most terms.
{% set is_counted = "feature_id > 0 AND kind <> 'other'" %}
SELECT 'The features make ' || sum(term_count) OVER ()
    || ' terms, and the limit is {{ max_terms }}. "' || feature || '" makes ' || term_count
    || '. Use fewer features, or a lower max_levels.' AS message
FROM (
    SELECT feature, count(*) AS term_count FROM {{ terms }} WHERE {{ is_counted }} GROUP BY feature
) AS by_feature
WHERE (SELECT count(*) FROM {{ terms }} WHERE {{ is_counted }}) > {{ max_terms }}
ORDER BY term_count DESC, feature
LIMIT 1

-- name: warn_merged_levels(terms, max_levels) -> (message)
-- Warn about the features whose rare levels were merged.
SELECT 'Only the {{ max_levels }} most frequent levels have their own term (max_levels). '
    || 'The rest count as (other) in: ' || {{ format_name_list('feature', 'term_id') }} || '.'
    AS message
FROM {{ terms }}
WHERE kind = 'other' AND row_count > 0
HAVING count(*) > 0
