-- k-means: refining and storing the centers of the best restart. train.sql has the overview.
--
-- Steps:
-- 1. With k=auto, on the first 1,000 points: compute_elbow_curve, select_best_k.
-- 2. initialize_centroids: convert the centers from z back to the terms t.
-- 3. While needs_iteration: move_centroids, until gain <= tolerance (0.0001) * inertia. This runs
--    on the sample if is_large, and then on all the rows.
-- 4. number_clusters.
-- 5. Store summarize_clustering in sqlml._clusterings, and attach_weights in sqlml._centroids.
--
-- The table of centroids has a row for each cluster and term. After an iteration, `center` is the
-- position that the rows were assigned to, and `mean` is the mean of those rows. The stored value
-- is `center`, so the stored sizes and inertias are exactly those of the model's predictions.
{% from 'common/expansion.sql' import expand_sum %}
{% from 'kmeans/macros.sql' import ROUNDING_ERROR, assign_points, compute_squared_distance,
    expand_axes, select_point_vectors %}

{# Filtering on term_id = FIRST_AXIS selects exactly one row per cluster. #}
{% set FIRST_AXIS = 2 %}
{# SILHOUETTE_TIE_BREAK is a penalty per cluster, so that equal silhouettes select the smaller k. #}
{% set SILHOUETTE_TIE_BREAK = '1e-9' %}
{# Coordinates are rounded to multiples of 1 / SORT_PRECISION, so that all engines sort them in the
   same order. #}
{% set SORT_PRECISION = '1e9' %}

-- name: compute_elbow_curve(centers, points, axes)
--     -> (restart_id, k, inertia, silhouette, dunn_index)
-- Compute the silhouette and the Dunn index for each k from the pairwise point distances.
-- A point's silhouette is (b - a) / max(a, b), where a is its mean intra-cluster distance, and b is
-- its minimum mean distance to another cluster. The Dunn index is the minimum inter-cluster
-- distance divided by the maximum cluster diameter.
WITH assignments AS MATERIALIZED (
    {{ assign_points(axes, points, centers) | indent }}
),

point_vectors AS MATERIALIZED {{ select_point_vectors(axes, points) }},

pairs AS MATERIALIZED (
    SELECT
        a.point_id AS from_point_id,
        b.point_id,
        b.weight,
        CASE
            WHEN a.point_id = b.point_id THEN 0
            ELSE sqrt({{ compute_squared_distance(axes, 'a', 'b') }})
        END AS distance
    FROM point_vectors AS a, point_vectors AS b
),

cluster_distances AS (
    SELECT
        restart_id,
        from_point_id AS point_id,
        cluster AS to_cluster,
        sum(weight) AS size,
        sum(weight * distance) AS total_distance,
        min(distance) AS min_distance,
        max(distance) AS max_distance
    FROM pairs
    JOIN assignments USING (point_id)
    GROUP BY restart_id, from_point_id, cluster
),

point_statistics AS (
    SELECT
        restart_id,
        point_id,
        min(total_distance / nullif(size - 1, 0)) FILTER (WHERE to_cluster = cluster) AS a,
        min(total_distance / size) FILTER (WHERE to_cluster <> cluster) AS b,
        min(max_distance) FILTER (WHERE to_cluster = cluster) AS diameter,
        min(min_distance) FILTER (WHERE to_cluster <> cluster) AS separation
    FROM cluster_distances
    JOIN assignments USING (restart_id, point_id)
    GROUP BY restart_id, point_id
)

SELECT /* summary */
    restart_id,
    k,
    inertia,
    CASE
        WHEN count(b) > 0
        THEN sum(weight * coalesce((b - a) / nullif(greatest(a, b), 0), 0)) / sum(weight)
    END AS silhouette,
    min(separation) / nullif(max(diameter), 0) AS dunn_index
FROM point_statistics
JOIN {{ points }} AS points USING (point_id)
JOIN (
    SELECT restart_id, k, count(*) AS center_count, min(inertia) AS inertia
    FROM {{ centers }}
    GROUP BY restart_id, k
) AS results USING (restart_id)
WHERE center_count = k
GROUP BY restart_id, k, inertia

-- name: select_best_k(centers, elbow) -> (...)
-- Keep the centers of the k with the greatest silhouette.
SELECT * FROM {{ centers }}
WHERE restart_id = (
    SELECT restart_id
    FROM {{ elbow }}
    ORDER BY silhouette - k * {{ SILHOUETTE_TIE_BREAK }} DESC NULLS LAST, k
    LIMIT 1
)

-- name: report_best_k(centers) -> (message)
-- Report the number of clusters that k=auto selected.
SELECT 'Picked k = ' || min(k) || ', which has the best silhouette. sqlml.elbow has the others.'
FROM {{ centers }}

-- name: initialize_centroids(centers, axes)
--     -> (cluster, term_id, scale_factor, iterations, mean, converged, is_sampled)
-- Unpivot the centers to one row per cluster and term, and invert the scaling by scale_factor.
SELECT
    cluster,
    term_id,
    scale_factor,
    iterations,
    origin + coalesce(center[term_id - 1] / nullif(scale_factor, 0), 0) AS mean,
    false AS converged,
    true AS is_sampled
FROM {{ centers }} AS centers, {{ axes }} AS axes

-- name: needs_iteration(centroids, sampling, is_sampled, options) -> (row)
-- Iterate until the centers converge on {{ 'the large sample' if is_sampled else 'all the rows' }}.
SELECT 1
FROM {{ centroids }}, {{ sampling }}
WHERE (NOT converged AND iterations < {{ options.max_iterations }})
    {{ 'AND is_large' if is_sampled else 'OR is_sampled' }}
LIMIT 1

-- name: move_centroids(centroids, design, is_sampled, weights, axes, tolerance, options)
--     -> (cluster, term_id, scale_factor, sum_of_squares, iterations, center, mean, size, gain,
--     inertia, is_sampled, converged)
-- Run one iteration of Lloyd's algorithm on {{ 'the sample' if is_sampled else 'all the rows' }}.
-- With every product scaled by scale_factor^2, a cluster has:
--     inertia = sum of |t|^2 - size * (2 * mean - center) . center
--     gain    = size * |mean - center|^2
{% set squared_factors -%}
(SELECT term_id, scale_factor * scale_factor AS factor FROM {{ axes }})
{%- endset %}
{% set products -%}
(
    SELECT *, CASE WHEN term_id = 1 THEN '1' ELSE 't_' || term_id END AS term
    FROM {{ weights | indent }} AS weights
)
{%- endset %}
{% set size, weighted = ('sum(weight)', 'weight * ') if is_sampled else ('count(*)', '') %}
WITH totals AS (
    SELECT /* summary */
        cluster,
        {{ size }} AS size,
        sum({{ weighted }}{% call expand_sum(squared_factors, order_by='term_id') %}
        <factor:double> * t_<term_id> * t_<term_id>
        {% endcall %}) AS sum_of_squares,
        unnest(ARRAY[{{ expand_axes(axes, '<term_id>') }}]) AS term_id,
        unnest(ARRAY[{{ expand_axes(axes, 'sum(' ~ weighted ~ 't_<term_id>) / ' ~ size) }}])
            AS new_mean
    FROM (
        -- Inline the weights as SQL constants, which is faster than the join in move_centers.
        SELECT
            *,
            {% call dynamic_sql() %}{{ render_linear_argmax(products) }}{% endcall %} AS cluster
        FROM {{ design | indent(8) }} AS design
    ) AS assignments
    GROUP BY cluster
),

old_centroids AS (
    SELECT cluster, term_id, scale_factor, iterations, mean AS center FROM {{ centroids }}
),

new_centroids AS (
    SELECT
        cluster,
        term_id,
        scale_factor,
        sum_of_squares,
        least(iterations + 1, {{ options.max_iterations }}) AS iterations,
        center,
        coalesce(new_mean, center) AS mean,
        coalesce(size, 0) AS size,
        size * power((new_mean - center) * scale_factor, 2) AS gain,
        greatest(
            sum_of_squares
                - sum(size * (2 * new_mean - center) * center * scale_factor * scale_factor)
                    OVER (PARTITION BY cluster),
            0
        ) AS inertia,
        {{ literal(is_sampled) }} AS is_sampled
    FROM old_centroids
    LEFT JOIN totals USING (cluster, term_id)
)

SELECT
    *,
    sum(gain) OVER () <= sum({{ tolerance }} * inertia + {{ ROUNDING_ERROR }} * sum_of_squares)
        FILTER (WHERE term_id = {{ FIRST_AXIS }}) OVER () AS converged
FROM new_centroids

-- name: summarize_clustering(centroids) -> (k, inertia, iterations, converged)
-- Compute the count, total inertia and convergence status of the non-empty clusters.
SELECT
    count(*) AS k,
    sum(inertia) AS inertia,
    max(iterations) AS iterations,
    bool_and(converged) AS converged
FROM {{ centroids }}
WHERE term_id = {{ FIRST_AXIS }} AND size > 0

-- name: warn_incomplete_clustering(clustering, centers) -> (message)
-- Warn if there are fewer than k clusters, or if they did not converge.
SELECT concat_ws(
    ' ',
    CASE WHEN k < requested_k THEN
        'Made only ' || k || ' of the ' || requested_k
            || ' clusters: there are too few distinct points.'
    END,
    CASE WHEN NOT converged THEN
        'The clusters had not converged when the iterations ran out. Raise max_iterations.'
    END
)
FROM {{ clustering }} AS clustering, (SELECT min(k) AS requested_k FROM {{ centers }}) AS request
WHERE k < requested_k OR NOT converged

-- name: number_clusters(centroids, terms, run, max_k)
--     -> (cluster, term_id, center, scale_factor, size, inertia)
-- Assign each cluster the id of the nearest cluster in the model's current version.
-- The matching is greedy: each iteration matches mutual nearest neighbors. Unmatched clusters are
-- assigned the unused ids, in descending order of size.
WITH RECURSIVE new_centroids AS (
    SELECT * FROM {{ centroids }} WHERE size > 0
),

-- Add terms.centre to compare centroids in source units, because the offset differs by version.
old_centroids AS (
    SELECT old.cluster AS number, terms.term, old.centre + coalesce(terms.centre, 0) AS old_value
    FROM {{ run }} AS run
    JOIN sqlml._current_versions AS current ON current.model = run.model
    JOIN sqlml._centroids AS old ON old.version_id = current.version_id
    JOIN sqlml._terms AS terms ON terms.version_id = old.version_id AND terms.term_id = old.term_id
    WHERE current.definition = run.definition
        OR old.cluster <= (SELECT count(DISTINCT cluster) FROM new_centroids)
),

pairs AS (
    SELECT
        cluster,
        number,
        min(size) AS size,
        sum(power((center + coalesce(terms.centre, 0) - old_value) * scale_factor, 2)) AS distance,
        false AS is_match
    FROM new_centroids
    JOIN {{ terms }} AS terms USING (term_id)
    JOIN old_centroids USING (term)
    GROUP BY cluster, number
    UNION ALL
    SELECT cluster, number, size, distance, is_mutual
    FROM (
        SELECT
            *,
            bool_or(is_mutual) OVER (PARTITION BY cluster)
                OR bool_or(is_mutual) OVER (PARTITION BY number) AS is_taken
        FROM (
            SELECT
                *,
                row_number() OVER (PARTITION BY cluster ORDER BY distance, number) = 1
                    AND row_number() OVER (
                        PARTITION BY number ORDER BY distance, size DESC, cluster
                    ) = 1 AS is_mutual
            FROM pairs
            WHERE NOT is_match
        ) AS ranked
    ) AS flagged
    WHERE is_mutual OR NOT is_taken
),

matches AS (
    SELECT cluster, number FROM pairs WHERE is_match
),

unmatched_clusters AS (
    SELECT
        cluster,
        row_number() OVER (
            ORDER BY
                min(size) DESC,
                array_agg(round(center * scale_factor * {{ SORT_PRECISION }}) ORDER BY term_id)
        ) AS ordinal
    FROM new_centroids
    WHERE cluster NOT IN (SELECT cluster FROM matches)
    GROUP BY cluster
),

unused_numbers AS (
    SELECT number, row_number() OVER (ORDER BY number) AS ordinal
    FROM generate_series(1, {{ max_k }}) AS numbers (number)
    WHERE number NOT IN (SELECT number FROM matches)
)

SELECT number AS cluster, term_id, center, scale_factor, size, inertia
FROM new_centroids
JOIN (
    SELECT cluster, number FROM matches
    UNION ALL
    SELECT cluster, number FROM unmatched_clusters JOIN unused_numbers USING (ordinal)
) AS numbers USING (cluster)

-- name: attach_weights(centroids, weights)
--     -> (cluster, term_id, weight, centre, stretch, size, inertia)
-- Attach the prediction weights to the centroids. The intercept's row has only a weight.
SELECT
    output_id AS cluster,
    weights.term_id,
    weight,
    center AS centre,
    scale_factor AS stretch,
    size,
    inertia
FROM {{ weights }} AS weights
LEFT JOIN {{ centroids }} AS centroids
    ON centroids.cluster = output_id AND centroids.term_id = weights.term_id
