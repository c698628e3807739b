-- Recommender: the queries of the commands show, diff and drift.

{% set MAX_SHOWN_ITEMS = 10 %}
{% set MAX_SHOWN_PAIRS = 20 %}
{% set RATING_BIN_COUNT = 10 %}

-- name: show_counts(model, version) -> (users, items, items_with_neighbors)
-- Count a version's users and items.
{% set is_version %}model = '{{ model }}' AND version = {{ version }}{% endset %}
SELECT
    (SELECT count(DISTINCT user_key) FROM sqlml.user_items_history WHERE {{ is_version }}) AS users,
    (SELECT count(*) FROM sqlml.popular_items_history WHERE {{ is_version }}) AS items,
    (SELECT count(DISTINCT item) FROM sqlml.similar_items_history WHERE {{ is_version }})
        AS items_with_neighbors

-- name: show_popular_items(model, version) -> (item, user_count, mean_rating)
-- List the most popular items, which are the recommendations for a new user.
SELECT item, user_count, mean_rating
FROM sqlml.popular_items_history
WHERE model = '{{ model }}' AND version = {{ version }} AND place <= {{ MAX_SHOWN_ITEMS }}
ORDER BY place

-- name: show_similar_items(model, version) -> (item, similar_item, similarity, shared_users)
-- List the distinct nearest-neighbor item pairs with the highest similarity.
SELECT item, similar_item, similarity, shared_users
FROM (
    SELECT *, row_number() OVER (
        PARTITION BY least(item, similar_item), greatest(item, similar_item) ORDER BY item
    ) AS occurrence
    FROM sqlml.similar_items_history
    WHERE model = '{{ model }}' AND version = {{ version }} AND place = 1
) AS nearest
WHERE occurrence = 1
ORDER BY similarity DESC, item
LIMIT {{ MAX_SHOWN_PAIRS }}

-- name: select_parameters(items, neighbors) -> (name, value)
-- List the similarity of each item to each of its neighbors.
SELECT items.item || ' -> ' || others.item AS name, similarity AS value
FROM (
    SELECT item_id, unnest(neighbor_ids) AS neighbor_id, unnest(similarities) AS similarity
    FROM {{ neighbors }} AS neighbors
) AS unnested
JOIN {{ items }} AS items ON items.item_id = unnested.item_id
JOIN {{ items }} AS others ON others.item_id = neighbor_id

-- name: count_drift_bins(interactions, items, histories, user_column, item_column, rating_column)
--     -> (feature, bin, start, is_unknown, trained, seen)
-- Count items, known and new users, and ratings, in both the training data and the source.
WITH source_users AS (
    SELECT histories.user_key IS NULL AS is_new, count(*) AS seen
    FROM (SELECT DISTINCT user_key FROM {{ interactions }}) AS users
    LEFT JOIN {{ histories }} AS histories ON histories.user_key = users.user_key
    GROUP BY 1
){% if rating_column %},

ratings AS (
    SELECT rating, count(*) AS trained, 0 AS seen
    FROM (SELECT unnest(ratings) AS rating FROM {{ histories }} AS histories) AS unnested
    GROUP BY rating
    UNION ALL
    SELECT rating, 0, count(*) FROM {{ interactions }} GROUP BY rating
),

-- A bin starts at the lowest rating of each quantile of the training ratings.
bins AS (
    SELECT min(rating) AS start
    FROM (
        SELECT rating, floor(
            {{ RATING_BIN_COUNT }} * (sum(trained) OVER (ORDER BY rating) - trained)
            / sum(trained) OVER ()
        ) AS bin_index
        FROM ratings
        WHERE trained > 0 AND rating IS NOT NULL
    ) AS binned_ratings
    GROUP BY bin_index
)
{% endif %}

SELECT
    {{ literal(item_column.name) }} AS feature,
    item AS bin,
    {{ double('NULL') }} AS start,
    user_count IS NULL AS is_unknown,
    user_count AS trained,
    seen
FROM {{ items }} AS items
FULL JOIN (
    SELECT item, count(*) AS seen FROM {{ interactions }} GROUP BY item
) AS source_counts USING (item)
UNION ALL
SELECT
    {{ literal(user_column.name) }}, '(known)', NULL, false, count(*),
    (SELECT seen FROM source_users WHERE NOT is_new)
FROM {{ histories }} AS histories
UNION ALL
SELECT {{ literal(user_column.name) }}, NULL, NULL, true, NULL, seen FROM source_users WHERE is_new
{% if rating_column %}
UNION ALL
SELECT
    {{ literal(rating_column.name) }},
    CASE WHEN rating IS NULL THEN '(missing)' END,
    CASE WHEN rating IS NOT NULL THEN coalesce(
        (SELECT max(start) FROM bins WHERE start <= rating), (SELECT min(start) FROM bins)
    ) END,
    false, trained, seen
FROM ratings
{% endif %}
