-- k-means: training. It searches for the k centers c_1, ..., c_k that minimize
--
--     inertia = sum over the rows of min over i of |z - c_i|^2
--
-- where z is a row's vector of scaled features. Lloyd's algorithm assigns each point to its
-- nearest center, moves each center to the mean of its points, and repeats. It finds only a local
-- minimum, so many restarts begin on a small weighted sample. Each later stage has more points and
-- fewer restarts (successive halving). With k=auto, there are restarts for each k.
--
-- Steps:
-- 1. define_axes, draw_sample (sample.sql): scale the features, and draw the weighted sample.
-- 2. list_stages, create_restarts: give each restart its first center.
-- 3. While has_stage:
--        select_stage, select_points (sample.sql), select_best_restarts;
--        while has_unfinished_restarts:
--            seed_centers (seeding.sql), in the restarts with fewer than k + surplus centers;
--            move_centers, while has_moving_centers;
--            merge_clusters (seeding.sql), in the restarts with more than k centers;
--        remove_stage.
--    The early stages seed more than k centers, because merging them avoids poor local minima.
-- 4. finalize.sql picks k, iterates on all the rows, and stores the clusters.
--
-- Tables:
--     points   (point_id, weight, z_*, squared_norm), with a column z_<term_id> for each axis
--     centers  (restart_id, k, cluster, center, size, surplus, iterations, inertia, is_converged)
-- `center` is an array with an element for each axis, and `size` is the cluster's total weight.
-- The last four columns describe the whole restart. `surplus` is the number of centers that it must
-- still seed in addition to k.
{% from 'kmeans/macros.sql' import ROUNDING_ERROR, assign_points, break_ties, expand_axes %}
{% from 'kmeans/sample.sql' import Z_PATTERN, compute_point_count %}

{# For a sample with fewer than SMALL_SAMPLE_SIZE points, the restart count is multiplied by up to
   MAX_RESTART_FACTOR. #}
{% set SMALL_SAMPLE_SIZE = 2500.0 %}
{% set MAX_RESTART_FACTOR = 4 %}
{# A stage's convergence tolerance is 0 if sample_size * restart_count <= MAX_EXACT_WORK. #}
{% set MAX_EXACT_WORK = 5000 %}
{# While cluster assignments change, each center update is extended by the fraction OVERRELAXATION,
   which reduces the iteration count by 20%. #}
{% set OVERRELAXATION = 0.5 %}
{# Two restarts are treated as duplicates if the ratio of their inertias is at most
   DUPLICATE_INERTIA_RATIO. #}
{% set DUPLICATE_INERTIA_RATIO = 1.0001 %}

-- name: list_stages(sample, options, max_k, tolerance)
--     -> (stage, point_count, restart_count, tolerance, min_surplus, surplus_share)
-- List the stages of successive halving, each with its point count and tolerance.
-- restart_count is the number of restarts for each k that continue from the previous stage.
-- A restart seeds k + min_surplus + floor(m * surplus_share * k) centers, where m is 1, 2 or 3.
WITH schedule (stage, max_points, restart_count, tolerance, min_surplus, surplus_share) AS (
    {% for restart_count, stage_tolerance, min_surplus, surplus_share in [
        (options.restarts, 1e-2, 1, 0.1),
        ([4, options.restarts // 3] | max, 2e-3, 1, 0),
        (1, tolerance, 0, 0),
    ] %}
    {{ 'UNION ALL ' if not loop.first }}SELECT
        {{ loop.index }}, {{ compute_point_count(loop.index, max_k) }}, {{ restart_count }},
        {{ double(stage_tolerance) }}, {{ min_surplus }}, {{ surplus_share }}
    {% endfor %}
)

SELECT
    stage,
    least(max_points, sample_size) AS point_count,
    restart_count,
    CASE WHEN sample_size * restart_count > {{ MAX_EXACT_WORK }} THEN tolerance ELSE 0 END
        AS tolerance,
    -- Set min_surplus to 0 if the stage has the same points as the previous stage.
    CASE WHEN sample_size > previous_count THEN min_surplus ELSE 0 END AS min_surplus,
    surplus_share
FROM
    (SELECT *, lag(max_points, 1, 0) OVER (ORDER BY stage) AS previous_count FROM schedule) AS lags,
    (SELECT /* summary */ count(*) AS sample_size FROM {{ sample }}) AS counts

-- name: create_restarts(sample, axes, min_k, max_k, options)
--     -> (restart_id, k, cluster, center, size, surplus, iterations, inertia, is_converged)
-- Create the restarts for each number of clusters, each with a random point as its only center.
-- The restart count increases if sample_size < small_sample_size, because smaller samples have more
-- poor local minima and are faster to search.
{% set small_sample_size = SMALL_SAMPLE_SIZE / (max_k - min_k + 1) ** 0.5 %}
{% set max_restarts = MAX_RESTART_FACTOR * options.restarts %}
WITH first_points AS (
    SELECT /* summary */ point_id, ARRAY[{{ expand_axes(axes, Z_PATTERN) }}] AS center
    FROM {{ sample }}
    WHERE point_id <= {{ max_restarts }}
)

SELECT
    CAST(row_number() OVER (ORDER BY k, restart_number) AS INTEGER) AS restart_id,
    CAST(k AS INTEGER) AS k,
    1 AS cluster,
    center,
    {{ double(0) }} AS size,
    0 AS surplus,
    0 AS iterations,
    {{ double('NULL') }} AS inertia,
    false AS is_converged
FROM
    generate_series({{ min_k }}, {{ max_k }}) AS cluster_counts (k),
    generate_series(1, {{ max_restarts }}) AS numbers (restart_number),
    (SELECT /* summary */ count(*) AS sample_size FROM {{ sample }}) AS counts,
    first_points
WHERE point_id = 1 + restart_number % sample_size
    AND (k > 1 OR restart_number = 1)
    AND restart_number
        <= {{ options.restarts }} * greatest({{ small_sample_size }} / sample_size, 1)

-- name: has_stage(stages) -> (row)
-- Search for the best centers on the sample.
SELECT 1 FROM {{ stages }}

-- name: select_stage(stages) -> (...)
-- Select the first of the remaining stages.
SELECT * FROM {{ stages }} WHERE stage = (SELECT min(stage) FROM {{ stages }})

-- name: remove_stage(stages, stage) -> (...)
-- Remove the finished stage.
SELECT * FROM {{ stages }} WHERE stage > (SELECT stage FROM {{ stage }})

-- name: select_best_restarts(centers, stage)
--     -> (restart_id, k, cluster, center, size, surplus, iterations, inertia, is_converged)
-- Keep the restart_count restarts with the lowest inertia for each k, or all restarts in stage 1.
-- If several restarts converged to the same clusters, only the first is kept.
WITH costs AS (
    SELECT restart_id, k, min(inertia) * {{ break_ties('restart_id') }} AS cost
    FROM {{ centers }}
    GROUP BY restart_id, k
),

compared AS (
    SELECT *, lag(cost) OVER (PARTITION BY k ORDER BY cost, restart_id) AS previous_cost FROM costs
),

ranked AS (
    SELECT restart_id, row_number() OVER (PARTITION BY k ORDER BY cost, restart_id) AS cost_rank
    FROM compared
    WHERE previous_cost IS NULL OR cost > {{ DUPLICATE_INERTIA_RATIO }} * previous_cost
)

SELECT
    restart_id, k, cluster, center, size,
    CAST(min_surplus + floor(k * (1 + restart_id % 3) * surplus_share) AS INTEGER) AS surplus,
    iterations,
    {{ double(0) }} AS inertia,
    false AS is_converged
FROM {{ centers }} AS centers
JOIN ranked USING (restart_id)
CROSS JOIN {{ stage }} AS stages
WHERE cost_rank <= restart_count OR stage = 1

-- name: has_unfinished_restarts(centers, restarts_to_seed) -> (row)
-- Search until every restart has converged with k centers.
SELECT 1
FROM {{ centers }}
WHERE NOT is_converged OR restart_id IN (SELECT restart_id FROM {{ restarts_to_seed }} AS restarts)

-- name: has_moving_centers(centers) -> (row)
-- Run Lloyd's algorithm until every restart has converged.
SELECT 1 FROM {{ centers }} WHERE NOT is_converged

-- name: move_centers(centers, points, axes, stage, options)
--     -> (restart_id, k, cluster, center, size, surplus, iterations, inertia, is_converged)
-- Run one iteration of Lloyd's algorithm in each restart that has not converged.
-- Moving the centers to their means lowers the inertia by gain = sum of size * |mean - center|^2.
-- A restart stops when gain <= tolerance * inertia, or at max_iterations. An empty cluster is
-- removed.
WITH moving_centers AS (
    SELECT * FROM {{ centers }} WHERE NOT is_converged
),

means AS (
    SELECT /* summary */
        restart_id,
        cluster,
        sum(weight) AS size,
        sum(weight * squared_norm) AS sum_of_squares,
        ARRAY[{{ expand_axes(axes, 'sum(weight * z_<term_id>) / sum(weight)') }}] AS mean
    FROM (
        {{ assign_points(axes, points, 'moving_centers') | indent(8) }}
    ) AS assignments
    JOIN {{ points }} AS points USING (point_id)
    GROUP BY restart_id, cluster
),

moves AS MATERIALIZED (
    SELECT
        means.*,
        k,
        least(iterations + 1, {{ options.max_iterations }}) AS iterations,
        inertia AS old_inertia,
        {{ zip_arrays('mean', 'center', 'cell - other') | indent(8) }} AS displacement
    FROM means
    JOIN moving_centers USING (restart_id, cluster)
),

-- A cluster's inertia is the sum of weight * |z|^2, minus size * |mean|^2.
totals AS (
    SELECT
        restart_id,
        sum(sum_of_squares) AS total_squares,
        greatest(sum(sum_of_squares - size * {{ sum_array_squares('mean') }}), 0) AS inertia,
        sum(size * {{ sum_array_squares('displacement') }}) AS gain
    FROM moves
    GROUP BY restart_id
),

convergence AS (
    SELECT
        *,
        iterations = {{ options.max_iterations }}
            OR gain <= tolerance * inertia + {{ ROUNDING_ERROR }} * total_squares AS is_converged
    FROM moves
    JOIN totals USING (restart_id)
    CROSS JOIN {{ stage }} AS stages
)

SELECT
    restart_id, k, cluster,
    -- Overrelax if old_inertia - inertia > gain, which means that assignments are still changing.
    CASE
        WHEN is_converged OR old_inertia - inertia <= gain THEN mean
        ELSE {{ zip_arrays(
            'mean', 'displacement', 'cell + other * ' ~ literal(OVERRELAXATION)
        ) | indent(8) }}
    END AS center,
    size, 0 AS surplus, iterations, inertia, is_converged
FROM convergence
UNION ALL
SELECT * FROM {{ centers }} WHERE is_converged
