-- Nearest neighbors: prediction from the search results of tabular.sql or text.sql.
--
-- Each neighbor has a vote. It is 1 with weights=uniform. With weights=distance it is proportional
-- to 1 / distance, and if some neighbors are at distance 0, only they vote.
--
--     a numeric target    = sum of vote * target / sum of the votes
--     a label's score     = ln(its votes), so the softmax of the scores is the vote fraction
--     without a target    = the id of the nearest neighbor
--
-- If a query text has no neighbors, every training row has one vote.
--
-- Steps: rank_neighbors, then one of score_rows, score_single_row, predict_nearest_id and
-- list_neighbors.
{% from 'common/expansion.sql' import expand_labels %}
{% from 'neighbors/macros.sql' import get_public_id, normalize_id %}

{# A cosine distance below MIN_COSINE_DISTANCE is rounding error. #}
{% set MIN_COSINE_DISTANCE = '1e-14' %}
{# Votes are rounded to multiples of 1 / VOTE_PRECISION, so that their sums are exact and ties do
   not depend on the summation order. #}
{% set VOTE_PRECISION = 2.0 ** 40 %}
{# LOG_ZERO represents ln(0), because exp(LOG_ZERO) underflows to 0. #}
{% set LOG_ZERO = -800 %}

{# Compute the vote-weighted mean target of a query's neighbors, or the mean target of `points` if
   the query has no neighbors. #}
{% macro aggregate_numeric_prediction(points) -%}
coalesce(
    sum(vote * target) / sum(vote),
    (SELECT sum(target) / count(*) FROM {{ points }} AS points)
)
{%- endmacro %}

{# Compute a label's score from its `votes`, the query's `neighbor_count`, and the label's training
   `row_count`. #}
{% macro compute_label_score(votes, neighbor_count, row_count) -%}
CASE
    WHEN {{ votes }} > 0 THEN ln({{ votes }})
    WHEN {{ neighbor_count }} > 0 THEN {{ LOG_ZERO }}
    ELSE ln({{ row_count }})
END
{%- endmacro %}

-- name: select_point_by_id(points, options) -> (...)
-- Select the stored point whose id is the argument of NAME_similar.
SELECT points.*
FROM {{ points }} AS points
WHERE points.id = (SELECT {{ normalize_id('input_1', options.id_column.type) }} FROM _sqlml_inputs)

-- name: rank_neighbors(search_result, points, options)
--     -> (row_id, distance, label_id, target, id, neighbor_rank, vote)
-- Rank each query's neighbors, and compute their distances and votes.
SELECT
    row_id,
    distance,
    label_id,
    target,
    {{ get_public_id('points') }} AS id,
    row_number() OVER (PARTITION BY row_id ORDER BY sort_key) AS neighbor_rank,
    {% if options.weights == 'distance' %}
    CASE
        WHEN distance = 0 THEN 1
        ELSE floor(
            min(distance) OVER (PARTITION BY row_id) / distance
                * {{ literal(VOTE_PRECISION) }} + 0.5
        ) / {{ literal(VOTE_PRECISION) }}
    END AS vote
    {% else %}
    {{ double(1) }} AS vote
    {% endif %}
FROM (
    SELECT
        *,
        {% if options.metric == 'euclidean' %}
        sqrt(cost) AS distance
        {% elif options.metric == 'manhattan' %}
        cost AS distance
        {% else %}
        CASE WHEN cost < {{ MIN_COSINE_DISTANCE }} THEN 0 ELSE cost END AS distance
        {% endif %}
    FROM {{ search_result | indent }} AS search_result
) AS distances
JOIN {{ points }} AS points ON points.point_id = distances.point_id

-- name: score_rows(rows, neighbors, points, labels, options) -> (row_id, prediction?, score_*)
-- Aggregate the votes of each row's neighbors into a prediction or label scores.
{% if options.predicts_numbers %}
SELECT all_rows.row_id, {{ aggregate_numeric_prediction(points) }} AS prediction
FROM (SELECT row_id FROM {{ rows }}) AS all_rows
{{ row_join }} {{ neighbors }} AS neighbors ON neighbors.row_id = all_rows.row_id
GROUP BY all_rows.row_id
{% else %}
SELECT
    all_rows.row_id,
    {% call expand_labels(labels) %}
    {{ compute_label_score('votes_<label_id>', 'neighbor_count', '<row_count:double>') }}
        AS score_<label_id>
    {% endcall %}
FROM {{ rows }} AS all_rows
{{ row_join }} (
    SELECT
        row_id,
        count(*) AS neighbor_count,
        {% call expand_labels(labels) %}
        sum(CASE WHEN label_id = <label_id> THEN vote END) AS votes_<label_id>
        {% endcall %}
    FROM {{ neighbors | indent }} AS neighbors
    GROUP BY row_id
) AS totals ON totals.row_id = all_rows.row_id
{{ optimization_barrier }}
{% endif %}

-- name: score_single_row(neighbors, points, labels, version_id, options)
--     -> (prediction?, version?, place?, label_id?, score?, neighbors?)
-- Aggregate the votes of one input row's neighbors into a prediction or label scores.
{% if options.predicts_numbers %}
SELECT
    {{ aggregate_numeric_prediction(points) | indent }} AS prediction,
    (SELECT version FROM sqlml._versions WHERE version_id = {{ version_id }}) AS version,
    1 AS place
FROM {{ neighbors }} AS neighbors
{% else %}
SELECT
    label_id,
    {{ compute_label_score('votes', 'sum(neighbor_count) OVER ()', 'row_count') | indent }}
        AS score,
    sum(neighbor_count) OVER () AS neighbors
FROM (
    SELECT
        label_id,
        sum(vote) AS votes,
        count(vote) AS neighbor_count,
        {{ double('max(row_count)') }} AS row_count
    FROM (
        SELECT label_id, vote, NULL AS row_count FROM {{ neighbors | indent(8) }} AS neighbors
        UNION ALL
        SELECT label_id, NULL, row_count FROM {{ labels }} AS labels
    ) AS votes_and_labels
    GROUP BY label_id
) AS totals
{% endif %}

-- name: predict_nearest_id(neighbors, options) -> (row_id, prediction, distance)
-- Select the id of each row's nearest neighbor.
SELECT row_id, CAST(id AS {{ options.id_column.type }}) AS prediction, distance
FROM {{ neighbors }} AS neighbors
WHERE neighbor_rank = 1

-- name: list_neighbors(neighbors, labels, version_id, options)
--     -> (id, distance, similarity, place, target, weight, version)
-- List one query's neighbors, with the columns of the stored functions.
SELECT
    id,
    distance,
    1 - distance AS similarity,
    neighbor_rank AS place,
    {{ 'label' if options.predicts_labels else 'target' }} AS target,
    vote / sum(vote) OVER () AS weight,
    (SELECT version FROM sqlml._versions WHERE version_id = {{ version_id }}) AS version
FROM {{ neighbors }} AS neighbors
{% if options.predicts_labels %}
JOIN {{ labels }} AS labels ON labels.label_id = neighbors.label_id
{% endif %}
