-- k-means: adding and removing centers. train.sql has the overview and the tables.
--
-- seed_centers is greedy k-means++ (Arthur and Vassilvitskii, 2007). Each step adds one center:
-- 1. Draw points with probabilities proportional to weight * squared_distance, where the distance
--    is to the nearest center so far.
-- 2. Divide the draws into 2 + ln(target_count) strata. The first draw of each is a candidate.
-- 3. Add the candidate that minimizes the inertia, as estimated on all the draws.
--
-- merge_clusters reduces the center count to k. Merging clusters a and b increases the inertia by
--
--     Ward's cost = size_a * size_b / (size_a + size_b) * |c_a - c_b|^2
{% from 'common/features/hashing.sql' import draw_uniform, get_leading_digits %}
{% from 'kmeans/macros.sql' import break_ties, compute_squared_distance, expand_axes,
    select_center_vectors, select_point_vectors %}

{# DRAW_COUNT is the expected number of points sampled in each iteration of seed_centers. #}
{% set DRAW_COUNT = 200 %}

-- name: select_restarts_to_seed(centers, stage, options)
--     -> (restart_id, center_count, target_count)
-- Select the restarts whose center count is below least(k + surplus, point_count).
SELECT restart_id, count(*) AS center_count, least(k + surplus, point_count) AS target_count
FROM {{ centers }} AS centers, {{ stage }} AS stages
WHERE iterations < {{ options.max_iterations }}
GROUP BY restart_id, k, surplus, point_count
HAVING count(*) < least(k + surplus, point_count)

-- name: seed_centers(restarts_to_seed, centers, points, axes, options)
--     -> (restart_id, k, cluster, center, size, surplus, iterations, inertia, is_converged)
-- Add centers by greedy k-means++.
{% set distance_to_center = compute_squared_distance(axes, 'points', 'centers') %}
{# The factors sqrt(2) and sqrt(3) make random_seed distinct for each combination of point_id,
   center_count and restart_id. #}
{% set random_seed -%}
point_id + {{ literal(2 ** 0.5) }} * center_count + {{ literal(3 ** 0.5) }} * restart_id
{%- endset %}
{% set random_key = draw_uniform(get_leading_digits(random_seed), options.seed) %}
{# The optimization barriers prevent a join from returning the z_* columns of both tables, which
   could exceed PostgreSQL's limit of 1,664 columns. #}
WITH RECURSIVE restarts AS MATERIALIZED {{ restarts_to_seed }},

point_vectors AS MATERIALIZED {{ select_point_vectors(axes, points) }},

center_vectors AS MATERIALIZED {{ select_center_vectors(axes, centers) }},

-- Each iteration of the recursive CTE produces one row per restart_id and point_id.
steps AS (
    SELECT
        restart_id, target_count, center_count, point_id, weight,
        min(squared_distance) AS squared_distance,
        false AS is_new_center
    FROM (
        SELECT restarts.*, point_id, weight, {{ distance_to_center }} AS squared_distance
        FROM restarts
        JOIN center_vectors AS centers USING (restart_id)
        CROSS JOIN point_vectors AS points
        {{ optimization_barrier }}
    ) AS pairs
    GROUP BY restart_id, target_count, center_count, point_id, weight
    UNION ALL
    SELECT * FROM (
        WITH unfinished AS MATERIALIZED (SELECT * FROM steps WHERE center_count < target_count),

        -- A point that contributes at least `threshold` to the inertia is always sampled.
        thresholds AS (
            SELECT restart_id, sum(weight * squared_distance) / {{ DRAW_COUNT }} AS threshold
            FROM unfinished
            GROUP BY restart_id
        ),

        draws AS MATERIALIZED (
            SELECT /* summary */
                restart_id,
                point_id % CAST(2 + floor(ln(target_count)) AS INTEGER) AS stratum,
                random_key * threshold / (keyed.weight * squared_distance) AS priority,
                greatest(keyed.weight, threshold / squared_distance) AS draw_weight,
                squared_distance,
                points.*
            FROM (SELECT *, {{ random_key }} AS random_key FROM unfinished) AS keyed
            JOIN thresholds USING (restart_id)
            JOIN point_vectors AS points USING (point_id)
            WHERE random_key * threshold < keyed.weight * squared_distance
        ),

        candidates AS (
            SELECT restart_id, {{ arg_min('point_id', 'priority') }} AS point_id
            FROM draws
            GROUP BY restart_id, stratum
        ),

        inertias AS (
            SELECT restart_id, point_id, stratum, sum(cost) AS inertia
            FROM (
                SELECT
                    restart_id, centers.point_id, centers.stratum,
                    points.draw_weight
                        * least(points.squared_distance, {{ distance_to_center }}) AS cost
                FROM candidates
                JOIN draws AS centers USING (restart_id, point_id)
                JOIN draws AS points USING (restart_id)
                {{ optimization_barrier }}
            ) AS pairs
            GROUP BY restart_id, point_id, stratum
        ),

        best_candidates AS (
            SELECT
                restart_id,
                {{ arg_min('point_id', 'inertia * ' ~ break_ties('stratum')) }} AS point_id
            FROM inertias
            GROUP BY restart_id
        ),

        new_centers AS MATERIALIZED (
            SELECT * FROM best_candidates JOIN draws USING (restart_id, point_id)
        )

        SELECT
            restart_id, target_count, center_count + 1, points.point_id, points.weight,
            least(unfinished.squared_distance, {{ distance_to_center }}),
            points.point_id = centers.point_id
        FROM unfinished
        JOIN point_vectors AS points USING (point_id)
        JOIN new_centers AS centers USING (restart_id)
    ) AS next_step
),

all_centers AS (
    SELECT restart_id, -cluster AS sort_key, center, size FROM {{ centers }}
    UNION ALL
    SELECT /* summary */ restart_id, center_count, ARRAY[{{ expand_axes(axes) }}], 0
    FROM steps
    JOIN {{ points }} AS points USING (point_id)
    WHERE is_new_center
)

SELECT
    restart_id, k,
    CAST(row_number() OVER (PARTITION BY restart_id ORDER BY sort_key) AS INTEGER) AS cluster,
    center, size, 0 AS surplus, iterations, inertia,
    is_converged AND target_count IS NULL AS is_converged
FROM all_centers
JOIN (SELECT DISTINCT restart_id, k, iterations, inertia, is_converged FROM {{ centers }}) AS states
    USING (restart_id)
LEFT JOIN restarts USING (restart_id)

-- name: merge_clusters(centers, axes)
--     -> (restart_id, k, cluster, center, size, surplus, iterations, inertia, is_converged)
-- Merge the cluster pairs with the lowest Ward's cost, in restarts with more than k clusters.
-- Only mutual nearest neighbors are merged, so reducing the count to k can take multiple calls.
WITH excesses AS (
    SELECT restart_id, count(*) - k AS excess
    FROM {{ centers }}
    GROUP BY restart_id, k
    HAVING count(*) > k
),

center_vectors AS MATERIALIZED (
    SELECT * FROM {{ select_center_vectors(axes, centers) | indent }} AS center_vectors
    WHERE restart_id IN (SELECT restart_id FROM excesses)
),

pairs AS MATERIALIZED (
    SELECT
        restart_id,
        a.cluster,
        b.cluster AS partner,
        a.size * b.size / (a.size + b.size) * {{ compute_squared_distance(axes, 'a', 'b') }}
            * {{ break_ties('(a.cluster + b.cluster)') }} AS cost
    FROM center_vectors AS a
    JOIN center_vectors AS b USING (restart_id)
    WHERE a.cluster <> b.cluster
),

cheapest_pairs AS MATERIALIZED (
    SELECT DISTINCT ON (restart_id, cluster) *
    FROM pairs
    ORDER BY restart_id, cluster, cost, partner
),

mutual_pairs AS (
    SELECT
        restart_id, a.cluster, a.partner,
        row_number() OVER (PARTITION BY restart_id ORDER BY a.cost, a.cluster) AS cost_rank
    FROM cheapest_pairs AS a
    JOIN cheapest_pairs AS b USING (restart_id)
    WHERE a.partner = b.cluster AND b.partner = a.cluster AND a.partner < a.cluster
)

SELECT
    restart_id,
    k,
    CASE WHEN cost_rank <= excess THEN partner ELSE cluster END AS cluster,
    ARRAY[{{ expand_axes(axes, 'sum(size * center[<term_id> - 1]) / sum(size)') }}] AS center,
    sum(size) AS size,
    0 AS surplus,
    iterations,
    inertia,
    excess IS NULL AS is_converged
FROM {{ centers }} AS centers
LEFT JOIN excesses USING (restart_id)
LEFT JOIN mutual_pairs USING (restart_id, cluster)
GROUP BY restart_id, k, 3, iterations, inertia, excess
