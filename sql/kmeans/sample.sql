-- k-means: the coordinates of a row, and the weighted sample on which the search runs.
-- train.sql has the overview.
--
-- A row's terms t_2, t_3, ... are x - centre for each numeric feature x, and a 0 or 1 for each
-- categorical level. For a numeric feature, `terms` (common/features/terms.sql) has:
--     fill       its mean, or its median with missing=median; it replaces a missing x
--     centre     `fill` or 0, an offset that keeps sums precise; not a cluster's center
--     deviation  its population standard deviation
-- Term 1 is the intercept. Every other term is an axis:
--
--     z_j = (t_j - origin_j) * scale_factor_j
--
-- The sample is a priority sample (Duffield, Lund and Thorup, 2007) of the distinct points:
--
--     importance = (1 + |z|^2 / mean of |z|^2) / 2
--     priority   = uniform random number / (importance * duplicates)
--     weight     = max(duplicates, 1 / (importance * threshold))
--
-- For any n, the n points with the lowest priorities are a sample, and its threshold is the next
-- priority. A point's weight estimates how many rows it represents. Importance favors points far
-- from the mean, so that a small, distant cluster is not missed.
{% from 'common/expansion.sql' import expand_columns, expand_sum %}
{% from 'common/features/hashing.sql' import draw_uniform, hash_small_numbers %}
{% from 'kmeans/macros.sql' import expand_axes %}

{# A standard deviation below MIN_RELATIVE_DEVIATION times the mean is rounding error. #}
{% set MIN_RELATIVE_DEVIATION = '1e-14' %}
{# If one column's magnitude exceeds MAX_MAGNITUDE_RATIO times another's standard deviation, the
   smaller column is lost to floating-point rounding in the row hash row_fingerprint. #}
{% set MAX_MAGNITUDE_RATIO = '1e7' %}
{# The sample is redrawn if the relative difference between its total weight and the row count
   exceeds MAX_WEIGHT_ERROR. #}
{% set MAX_WEIGHT_ERROR = 0.04 %}
{% set TINY, HUGE = '1e-30', '1e30' %}

{# The search (train.sql) has STAGE_COUNT stages, and the point count increases by the factor
   STAGE_GROWTH per stage. #}
{% set STAGE_COUNT, STAGE_GROWTH = 3, 4 %}
{# With LARGE_POINTS_PER_CLUSTER points for each cluster, the sampling error is below the tolerance,
   so one iteration on all the rows usually converges. #}
{% set LARGE_POINTS_PER_CLUSTER, MAX_LARGE_POINTS = 15000, 250000 %}

{# Compute the maximum number of points in `stage`: 1,000, 4,000 and 16,000 if max_k <= 20. #}
{% macro compute_point_count(stage, max_k) -%}
{{ ([1000, 50 * max_k] | max) * STAGE_GROWTH ** (stage - 1) }}
{%- endmacro %}

{# The expansion pattern that computes a coordinate z from its term t. #}
{% set Z_PATTERN = '(t_<term_id> - <origin:double>) * <scale_factor:double>' %}

{% macro compute_weight(threshold) -%}
greatest(duplicate_count, 1 / (importance * {{ threshold }}))
{%- endmacro %}

-- name: define_axes(terms, row_counts, options) -> (term_id, scale_factor, origin, mean_square)
-- Compute each term's origin and scale_factor, which map it to the coordinate z.
-- A numeric feature's origin is its mean, or its median if missing=median. Its scale_factor is
-- 1 / deviation if options.scale is set, 1 otherwise, and 0 if the feature is constant.
-- A categorical level has origin 0 and scale_factor 1. mean_square estimates the mean of z^2.
WITH scaled_terms AS (
    SELECT
        *,
        CASE
            WHEN kind <> 'number' THEN 1
            WHEN deviation > {{ MIN_RELATIVE_DEVIATION }} * abs(fill)
            THEN {{ '1 / deviation' if options.scale else double(1) }}
            ELSE 0
        END AS scale_factor
    FROM {{ terms }}
    WHERE term_id > 1
)

SELECT
    term_id,
    scale_factor,
    -- The encoder has already subtracted terms.centre from t.
    coalesce(fill - centre, 0) AS origin,
    CASE
        WHEN kind = 'number' THEN power(coalesce(deviation, 0) * scale_factor, 2)
        ELSE {{ double('row_count') }} / rows_used
    END AS mean_square
FROM scaled_terms, {{ row_counts }}

-- name: compute_sampling_rate(row_counts, max_k) -> (rows_used, rate, is_large)
-- Compute the sampling rate, which includes all rows if rows_used <= search_size.
-- is_large is true if search_size < large_size < rows_used / 2.
{% set search_size = compute_point_count(STAGE_COUNT, max_k) %}
{% set large_size = [LARGE_POINTS_PER_CLUSTER * max_k, MAX_LARGE_POINTS] | min %}
{% set is_large -%}
rows_used > 2 * {{ large_size }} AND {{ large_size }} > {{ search_size }}
{%- endset %}
SELECT
    rows_used,
    CASE
        WHEN {{ is_large }} THEN {{ double(large_size) }} / rows_used
        WHEN rows_used > {{ search_size }} THEN {{ double(search_size) }} / rows_used
        ELSE {{ HUGE }}
    END AS rate,
    {{ is_large }} AS is_large
FROM {{ row_counts }}

-- name: add_random_seeds(examples, terms, numeric_features) -> (..., random_seed)
-- Add the column random_seed, a hash of each example's values.
{% set mixed_scale_hash -%}
row_fingerprint + {{ hash_small_numbers(numeric_features) }}
{%- endset %}
SELECT
    examples.*,
    {% call dynamic_sql() %}
    SELECT CASE
        WHEN max(abs(fill) + deviation) > {{ MAX_MAGNITUDE_RATIO }} * min(nullif(deviation, 0))
        THEN {{ literal(mixed_scale_hash) if numeric_features else 'NULL' }}
        ELSE 'row_fingerprint'
    END
    FROM {{ terms }}
    {% endcall %} AS random_seed
FROM {{ examples }} AS examples

-- name: draw_sample(design, axes, sampling, options, filters_early=true)
--     -> (point_id, t_*, duplicate_count, importance, priority)
-- Draw a priority sample of the distinct points.
{# `design` has each row's random_seed and its terms. If `filters_early` is set, rows are filtered
   before grouping. This is faster, but can omit a point whose priority is below the sampling rate
   only because of its duplicate_count. #}
{% set sampling_rate = expand_columns(sampling, '<rate:double>', 'rate') %}
{% set normalized_axes -%}
(
    SELECT
        term_id,
        origin,
        scale_factor * scale_factor / (sum(mean_square) OVER () + {{ TINY }}) AS factor
    FROM {{ axes }}
)
{%- endset %}
{% set term_columns = expand_axes(axes, 't_<term_id>') %}
WITH keyed_rows AS (
    SELECT
        {% call expand_columns(axes, order_by='term_id') %}
        CASE WHEN <scale_factor:double> > 0 THEN t_<term_id> ELSE <origin:double> END AS t_<term_id>
        {% endcall %},
        {{ draw_uniform('random_seed', options.seed) | indent(8) }} AS random_key,
        (1 + {% call expand_sum(normalized_axes, order_by='term_id') %}
        <factor:double> * (t_<term_id> - <origin:double>) * (t_<term_id> - <origin:double>)
        {% endcall %}) / 2 AS importance
    FROM {{ design | indent }} AS design
),

{# Without the barrier, PostgreSQL would select each term both before and after its CASE, and exceed
   its limit of 1,664 columns. #}
candidate_rows AS (
    SELECT *{{ projection_barrier }}
    FROM keyed_rows
    {% if filters_early %}
    WHERE random_key < importance * {{ sampling_rate }}
    {% endif %}
),

distinct_points AS (
    SELECT
        {{ term_columns }},
        count(*) AS duplicate_count,
        min(importance) AS importance,
        min(random_key / importance) / count(*) AS priority
    FROM candidate_rows
    GROUP BY {{ term_columns }}
)

SELECT row_number() OVER (ORDER BY priority, {{ term_columns }}) AS point_id, *
FROM distinct_points
WHERE priority < {{ sampling_rate }}

-- name: add_weights(sample, sampling) -> (..., weight)
-- Compute each sampled point's weight: the estimated number of rows that it represents.
SELECT *, {{ compute_weight('(SELECT rate FROM ' ~ sampling ~ ')') }} AS weight FROM {{ sample }}

-- name: has_sampling_bias(weighted_sample, sampling) -> (row)
-- Resample if the total weight differs from rows_used by over MAX_WEIGHT_ERROR * rows_used.
-- The totals differ when the `filters_early` filter of draw_sample drops many duplicate rows.
SELECT 1
FROM {{ sampling }}
WHERE abs(rows_used - (SELECT coalesce(sum(weight), 0) FROM {{ weighted_sample }} AS points))
    > {{ MAX_WEIGHT_ERROR }} * rows_used

-- name: select_points(sample, axes, sampling, point_count) -> (point_id, weight, z_*, squared_norm)
-- Select the point_count lowest-priority points of the sample, and scale their coordinates.
WITH cutoff AS (
    SELECT coalesce(
        (SELECT /* summary */ priority FROM {{ sample }} WHERE point_id = {{ point_count }} + 1),
        rate
    ) AS threshold
    FROM {{ sampling }}
),

scaled_points AS (
    SELECT
        point_id,
        {{ compute_weight('threshold') }} AS weight,
        {{ expand_axes(axes, Z_PATTERN ~ ' AS z_<term_id>') }}
    FROM {{ sample }}, cutoff
    WHERE point_id <= {{ point_count }}
)

SELECT *, {{ expand_sum(axes, 'z_<term_id> * z_<term_id>', 'term_id') }} AS squared_norm
FROM scaled_points
