-- k-means: prediction. A row belongs to the cluster with the nearest center c:
--
--     distance(t, c)^2 = sum over the terms j of ((t_j - c_j) * scale_factor_j)^2
--
-- sample.sql defines t and scale_factor. Like t_j, c_j has its term's offset subtracted.
-- The sum of (t_j * scale_factor_j)^2 is the same for every cluster, so the nearest center is the
-- one with the greatest linear score:
--
--     score(t, c) = intercept + sum over j of weight_j * t_j
--     weight_j    = c_j * scale_factor_j^2
--     intercept   = -(sum over j of (c_j * scale_factor_j)^2) / 2
--
-- The lowest cluster number wins a tie. sqlml._centroids stores c_j as `centre`, scale_factor_j
-- as `stretch`, and weight_j as `weight`. The intercept is the weight of term 1, whose value is 1.
{% from 'common/features/encoding.sql' import attach_inputs, render_term %}
{% from 'common/features/scores.sql' import read_input %}

-- name: compute_weights(centroids, center_column) -> (output_id, term_id, weight)
-- Compute the weights of each cluster's linear score.
SELECT cluster AS output_id, term_id, {{ center_column }} * scale_factor * scale_factor AS weight
FROM {{ centroids }}
UNION ALL
SELECT cluster, 1, -sum(power({{ center_column }} * scale_factor, 2) ORDER BY term_id) / 2
FROM {{ centroids }}
GROUP BY cluster

-- name: predict_cluster(terms, weights, features, inputs) -> expression
{# Return the cluster with the maximum score, for a model whose features are all numeric. #}
{% set values = [] %}
{% for feature in features %}
{% set _ = values.append(read_input(feature, inputs)) %}
{% endfor %}
{% set products -%}
(
    SELECT output_id, term_id, weight, {{ render_term() | indent }} AS term
    FROM {{ weights }} AS weights
    JOIN ({{ attach_inputs(terms, features, values) | indent }}) AS terms USING (term_id)
)
{%- endset %}
{% call dynamic_sql() %}
{{ render_linear_argmax(products) }}
{% endcall %}

-- name: predict_cluster_from_scores(scores) -> expression
{# Return the cluster with the maximum score. `scores` has each cluster's score as SQL text, in
   which a categorical feature is one array lookup instead of one product per level. #}
{% call dynamic_sql() %}
SELECT {{ render_argmax('score', 'output_id') }} FROM {{ scores }} AS scores
{% endcall %}

-- name: rank_clusters(term_values, centroids, version_id) -> (cluster, distance, version, place)
-- Compute the distance from one input row to each center.
-- Clusters are ranked by linear score, so that ties are broken as in NAME_predict.
SELECT
    cluster,
    sqrt(sum(power((value - centroids.centre) * stretch, 2))) AS distance,
    (SELECT version FROM sqlml._versions WHERE version_id = {{ version_id }}) AS version,
    row_number() OVER (ORDER BY sum(weight * value ORDER BY term_id) DESC, cluster) AS place
FROM {{ term_values }} AS term_values
JOIN {{ centroids }} AS centroids USING (term_id)
GROUP BY cluster
