-- Recommender: prediction.
--
--     score(u, j) = sum of weight(u, i) * similarity(i, j),
--                   over the items i of user u that have j as a neighbor
-- The recommendations are the `top` highest-scoring items that are not in the user's history.
-- An item that is not a neighbor of any of the user's items scores 0. Ties are broken by
-- popularity, so a new user is recommended the most popular items.
--
-- Steps:
--     1. look_up_users          requests
--     2. score_items            scores
--     3. look_up_item_names     suggestions, the result of NAME_rank and NAME_predict
--     4. explain_suggestions for NAME_explain, or predict_rows for batch prediction
-- select_similar_items is NAME_similar. `items`, `neighbors` and `histories` are as in train.sql.
{% from 'common/items.sql' import format_key, read_key %}
{% from 'common/macros.sql' import fold_collated, normalize_stored_key %}
{% from 'recommender/train.sql' import build_sort_key %}

{% set NEW_USER_ID = 0 %}
{% set EXCLUDED_SCORE = double("'-Infinity'") %}
{% set MAX_REASONS = 3 %}

{# Select a row for each item of each user in `histories`. #}
{% macro unnest_histories(histories) -%}
SELECT user_id, unnest(item_ids) AS item_id, unnest(weights) AS weight
FROM {{ histories }} AS histories
{%- endmacro %}

{# Select a row for each neighbor of each item in the query `user_items`. #}
{% macro unnest_neighbors(user_items, neighbors) -%}
SELECT
    item_id AS history_item_id,
    weight,
    unnest(neighbor_ids) AS item_id,
    unnest(similarities) AS similarity
FROM (
    {{ user_items | indent }}
) AS user_items
JOIN {{ neighbors }} AS neighbors USING (item_id)
{%- endmacro %}

-- name: look_up_users(rows, user_column, user_argument, histories, normalize_numbers)
--     -> (row_id, target_user_id, item_count)
-- Look up each row's user. A new user's target_user_id is {{ NEW_USER_ID }}.
{% set user = 'inputs.' ~ user_column.name %}
{% set input_key = read_key(user, user_column, user_argument, normalize_numbers) %}
{# user_key is already folded by fold_collated in training. Normalize it only for time types, so
   that the join can use the index on user_key for other types. #}
{% set stored_key = normalize_stored_key('user_key', user_argument)
    if user_argument.is_time else 'user_key' %}
SELECT
    row_id,
    coalesce(user_id, {{ NEW_USER_ID }}) AS target_user_id,
    coalesce(array_length(item_ids, 1), 0) AS item_count
FROM {{ rows }} AS inputs
LEFT JOIN {{ histories }} AS histories
    ON {{ stored_key }} = {{ fold_collated(input_key, user_argument) }}

-- name: score_items(requests, items, neighbors, histories, top)
--     -> (target_user_id, item_id, score, place)
-- Score the items for each user, and keep the {{ top }} highest-scoring items.
{# If `neighbors` is none, this statement returns the baseline: the most popular items. #}
{% set user_items -%}
{{ unnest_histories(histories) }}
WHERE user_id = target_user_id
{%- endset %}
SELECT
    target_user_id,
    item_id,
    score,
    row_number() OVER (PARTITION BY target_user_id ORDER BY score DESC, item_id) AS place
FROM (
    SELECT DISTINCT target_user_id, item_count FROM {{ requests | indent }} AS requests
) AS target_users
CROSS JOIN LATERAL (
    SELECT *
    FROM (
        SELECT item_id, {{ double('CAST(sum(contribution) AS REAL)') }} AS score
        FROM (
            -- Assign EXCLUDED_SCORE to the items in the user's history, to exclude them.
            SELECT item_id, {{ EXCLUDED_SCORE }} AS contribution
            FROM (
                {{ user_items | indent(16) }}
            ) AS user_items
            UNION ALL
            {% if neighbors %}
            SELECT item_id, weight * similarity
            FROM (
                {{ unnest_neighbors(user_items, neighbors) | indent(16) }}
            ) AS user_neighbors
            UNION ALL
            {% endif %}
            -- Add the top + item_count most popular items (the lowest item_ids) with score 0.
            SELECT CAST(item_id AS INTEGER), 0
            FROM generate_series(
                1, least({{ top }} + item_count, (SELECT max(item_id) FROM {{ items }} AS items))
            ) AS popular (item_id)
        ) AS contributions
        GROUP BY item_id
    ) AS scores
    WHERE score > {{ EXCLUDED_SCORE }}
    ORDER BY {{ build_sort_key('score', 'item_id') | indent }}
    LIMIT {{ top }}
) AS top_items

-- name: look_up_item_names(scores, items) -> (target_user_id, item_id, item, score, place)
-- Look up the names of the recommended items.
SELECT target_user_id, item_id, item, score, place
FROM {{ scores }} AS scores
JOIN {{ items }} AS items USING (item_id)

-- name: explain_suggestions(suggestions, requests, items, neighbors, histories)
--     -> (item, score, because, contribution, reason, place)
-- For each recommendation, list the {{ MAX_REASONS }} history items with the highest contribution.
{% set user_history -%}
(
    SELECT histories.*
    FROM {{ requests | indent }} AS requests
    JOIN {{ histories }} AS histories ON user_id = target_user_id
)
{%- endset %}
WITH reasons AS (
    SELECT
        item_id, history_item_id, weight, similarity,
        row_number() OVER (PARTITION BY item_id ORDER BY weight * similarity DESC, history_item_id)
            AS reason_rank
    FROM (
        {{ unnest_neighbors(unnest_histories(user_history), neighbors) | indent(8) }}
    ) AS user_neighbors
    WHERE weight > 0
)

SELECT
    suggestions.item,
    score,
    history_items.item AS because,
    weight * similarity AS contribution,
    coalesce('because you had ' || history_items.item, 'popular') AS reason,
    row_number() OVER (ORDER BY suggestions.place, reason_rank) AS place
FROM {{ suggestions }} AS suggestions
LEFT JOIN reasons ON reasons.item_id = suggestions.item_id AND reason_rank <= {{ MAX_REASONS }}
LEFT JOIN {{ items }} AS history_items ON history_items.item_id = history_item_id

-- name: predict_rows(requests, suggestions, item_result) -> (row_id, prediction, score)
-- Join each input row to its user's highest-scoring recommendation.
SELECT row_id, CAST(item AS {{ item_result.type }}) AS prediction, score
FROM {{ requests }} AS requests
{{ row_join }} {{ suggestions }} AS suggestions USING (target_user_id)

-- name: select_similar_items(item_column, items, neighbors, normalize_numbers)
--     -> (item, similarity, shared_users, place)
-- List one item's neighbors, most similar first.
{% set input_key = format_key(item_column.name, item_column, normalize_numbers) %}
SELECT
    items.item,
    similarity,
    shared_users,
    row_number() OVER (ORDER BY similarity DESC, items.item_id) AS place
FROM (
    SELECT
        unnest(neighbor_ids) AS item_id,
        unnest(similarities) AS similarity,
        unnest(shared_users) AS shared_users
    FROM _sqlml_inputs
    JOIN {{ items }} AS requested
        ON {{ normalize_stored_key('requested.item', item_column) }}
            = {{ fold_collated(input_key, item_column) }}
    JOIN {{ neighbors }} AS neighbors ON neighbors.item_id = requested.item_id
) AS unnested
JOIN {{ items }} AS items ON items.item_id = unnested.item_id
