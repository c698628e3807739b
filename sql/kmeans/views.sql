-- k-means: the public views.
{# A value below this fraction of the column's mean is rounding error. #}
{% set ZERO_TOLERANCE = '1e-12' %}

-- name: centroids_history() -> (...)
-- The center of each k-means cluster, in the units of the source.
{% set level_share %}{{ double('terms.row_count') }} / versions.rows_used{% endset %}
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    centroids.cluster,  -- The cluster's number.
    terms.feature,  -- The source's column.
    terms.term,  -- The column's name, or one level of a category, such as city=Oslo.
    CASE
        WHEN abs(centroids.centre + terms.centre) < {{ ZERO_TOLERANCE }} * abs(terms.fill) THEN 0
        ELSE centroids.centre + coalesce(terms.centre, 0)
    END AS value,  -- The cluster's mean, or its fraction of rows with the level.
    centroids.size,  -- The number of training rows in the cluster.
    coalesce(
        terms.fill, {{ level_share }}
    ) AS overall,  -- The same statistic over all the rows. With missing=median, the median.
    CASE
        WHEN centroids.stretch = 0 THEN 0
        WHEN terms.kind = 'number'
        THEN (centroids.centre - (terms.fill - terms.centre)) / terms.deviation
        ELSE coalesce(
            (centroids.centre - {{ level_share }})
                / nullif(sqrt({{ level_share }} * (1 - {{ level_share }})), 0),
            0
        )
    END AS difference,  -- value - overall, in standard deviations.
    centroids.inertia  -- The sum of the squared distances from the cluster's rows to its center.
FROM sqlml.versions AS versions
JOIN sqlml._centroids AS centroids ON centroids.version_id = versions.version_id
JOIN sqlml._terms AS terms
    ON terms.version_id = centroids.version_id AND terms.term_id = centroids.term_id
WHERE terms.feature_id > 0 AND (terms.kind <> 'other' OR terms.row_count > 0)

-- name: clusterings_history() -> (...)
-- The inertia and convergence of each k-means model.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    clusterings.k,  -- The number of clusters.
    clusterings.inertia,  -- The sum of the squared distances from the rows to their centers.
    clusterings.iterations,  -- The best restart's iterations, on samples and on all the rows.
    clusterings.converged  -- Whether another iteration would lower the inertia by under 0.01%.
FROM sqlml.versions AS versions
JOIN sqlml._clusterings AS clusterings ON clusterings.version_id = versions.version_id

-- name: elbow_history() -> (...)
-- The scores of each number of clusters, for a k-means model with k=auto.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    elbow.k,  -- The number of clusters.
    elbow.inertia,  -- The sum of the squared distances from the rows to their centers.
    elbow.silhouette,  -- The mean silhouette, from -1 to 1. k=auto picks the greatest.
    elbow.dunn_index  -- The least distance between clusters, divided by the greatest diameter.
FROM sqlml.versions AS versions
JOIN sqlml._elbow AS elbow ON elbow.version_id = versions.version_id
