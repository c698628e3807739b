-- k-means: the queries of `sqlml show` and `sqlml diff`.
{% set TERMS_PER_CLUSTER = 3 %}

-- name: show_outcome(model, version) -> (k, inertia, iterations, converged)
-- Show a version's k, inertia, iteration count and convergence status.
SELECT k, inertia, iterations, converged
FROM sqlml.clusterings_history
WHERE model = '{{ model }}' AND version = {{ version }}

-- name: show_clusters(model, version) -> (cluster, size, term, value, overall, difference)
-- Show each cluster with the TERMS_PER_CLUSTER terms that differ most from the overall mean.
SELECT cluster, size, term, value, overall, difference
FROM (
    SELECT
        *,
        row_number() OVER (PARTITION BY cluster ORDER BY abs(difference) DESC, term) AS term_rank
    FROM sqlml.centroids_history
    WHERE model = '{{ model }}' AND version = {{ version }}
) AS ranked
WHERE term_rank <= {{ TERMS_PER_CLUSTER }}
ORDER BY cluster, term_rank

-- name: show_elbow(model, version) -> (k, inertia, silhouette, dunn_index)
-- Show a version's elbow curve.
SELECT k, inertia, silhouette, dunn_index
FROM sqlml.elbow_history
WHERE model = '{{ model }}' AND version = {{ version }}
ORDER BY k

-- name: select_parameters(version_id) -> (name, value)
-- Select each cluster's center and size.
WITH version_centroids AS (
    SELECT centroids.*
    FROM sqlml.centroids_history AS centroids
    JOIN sqlml._versions USING (model, version)
    WHERE version_id = {{ version_id }}
)

SELECT 'cluster ' || cluster || ': ' || term AS name, value FROM version_centroids
UNION
SELECT 'size of cluster ' || cluster, size FROM version_centroids
