-- Recommender (item-based collaborative filtering): training.
--
-- An item is a vector with a weight for each of its users: the user's rating, or 1 without ratings.
--     cosine(i, j)     = sum over users u of weight(u, i) * weight(u, j) / (norm(i) * norm(j))
--     similarity(i, j) = cosine(i, j) * n / (n + shrinkage), where n users have both items
--     score(u, j)      = sum of weight(u, i) * similarity(i, j),
--                        over the items i of user u that have j as a neighbor
-- An item's neighbors are the neighbor_count items with the highest positive similarity to it.
-- The model is the items in order of popularity, their neighbors, and each user's items.
--
-- Steps, with the table that each one creates:
--     1. read_interactions, check_interactions    interactions
--     2. assign_item_ids                          items, stored in sqlml._recommender_items
--     3. assign_user_ids                          users
--     4. compute_pair_weights                     pairs
--     5. The holdout evaluation in evaluate.sql
--     6. normalize_vectors                        vectors
--     7. list_user_vectors                        user_vectors
--     8. compute_similarities                     similarities
--     9. select_neighbors, warn_no_neighbors      neighbors, stored in sqlml._recommender_neighbors
--    10. list_histories                           histories, stored in sqlml._recommender_histories
--    11. count_rows
-- predict.sql computes the scores.
{% from 'common/features/reading.sql' import cast_to_number %}
{% from 'common/items.sql' import is_present, read_key %}
{% from 'common/macros.sql' import fold_collated %}

{% set MAX_RATING = 1e15 %}
{% set HASH_PRIME = 2 ** 31 - 1 %}
{% set RANDOM_KEY_BITS = 31 %}
{% set USER_SAMPLE_BITS = 16 %}
{% set WEIGHT_BITS = 16 %}
{% set UNIT_WEIGHT_BITS = 26 %}
{% set SIMILARITY_BITS = 24 %}
{% set DOUBLE_FRACTION_BITS = 52 %}
{% set SORT_KEY_EPSILON = 1e-30 %}

{# Round `number` to a multiple of 2^-bits, so that sums are exact and equal on every engine. #}
{% macro quantize(number, bits) -%}
floor({{ number }} * {{ 2 ** bits }} + {{ literal(0.5) }}) / {{ 2 ** bits }}
{%- endmacro %}

{# Test whether a row is in a sample of about `sample_size` of `row_count` rows. #}
{% macro is_sampled(random_key, sample_size, row_count) -%}
{{ random_key }} * {{ double(row_count) }} < {{ literal(sample_size * 2.0 ** RANDOM_KEY_BITS) }}
{%- endmacro %}

{#
    Build a single sort key equivalent to `number DESC, item_id`, so that DuckDB can select the top
    rows without a full sort. `number` has at most 24 significant bits, so `item_id` fits in the
    low-order bits of the double.
#}
{% macro build_sort_key(number, item_id) -%}
(abs({{ number }}) + {{ literal(SORT_KEY_EPSILON) }})
    * {{ item_id }} * {{ literal(2.0 ** -DOUBLE_FRACTION_BITS) }} - {{ number }}
{%- endmacro %}

-- name: read_interactions(source, user_column, item_column, rating_column, user_argument,
--     item_result, normalize_numbers) -> (user_key, item, rating, row_count)
-- Read each distinct pair of a user and an item, with its mean rating.
-- User and item values are cast to their training types, and then to text.
{% set user = quote(user_column.name) %}
{% set item = quote(item_column.name) %}
{% set user_key = read_key(user, user_column, user_argument, normalize_numbers) %}
SELECT
    user_key,
    item,
    {% if rating_column %}
    avg(CASE WHEN abs(rating) < {{ literal(MAX_RATING) }} THEN rating END) AS rating,
    {% else %}
    {{ double('NULL') }} AS rating,
    {% endif %}
    count(*) AS row_count
FROM (
    SELECT
        {% if rating_column and rating_column.is_boolean %}
        CAST(CAST({{ quote(rating_column.name) }} AS INTEGER) AS DOUBLE PRECISION) AS rating,
        {% elif rating_column %}
        {{ cast_to_number(quote(rating_column.name), rating_column) }} AS rating,
        {% endif %}
        {{ fold_collated(user_key, user_argument) }} AS user_key,
        {{ read_key(item, item_column, item_result, normalize_numbers) }} AS item
    FROM {{ source }} AS source
    WHERE {{ is_present(user, user_column) }} AND {{ is_present(item, item_column) }}
) AS renamed
WHERE user_key IS NOT NULL AND item IS NOT NULL
GROUP BY user_key, item

-- name: check_interactions(interactions, source_name) -> (message)
-- Check that the source has a row with a user and an item.
SELECT {{ literal('There are no rows with a user and an item in %s.' % source_name) }} AS message
WHERE NOT EXISTS (SELECT 1 FROM {{ interactions }})

-- name: assign_item_ids(interactions)
--     -> (item_id, item, user_count, popularity, mean_rating, item_hash)
-- Assign item_id in descending order of popularity.
-- `popularity` is the item's user count, excluding users with rating <= 0.
SELECT
    CAST(row_number() OVER (ORDER BY popularity DESC, item) AS INTEGER) AS item_id,
    *,
    {{ hash32("'item ' || item") }} % {{ HASH_PRIME - 1 }} + 1 AS item_hash
FROM (
    SELECT
        item,
        count(*) AS user_count,
        count(*) FILTER (WHERE (rating <= 0) IS NOT TRUE) AS popularity,
        avg(rating) AS mean_rating
    FROM {{ interactions }} AS interactions
    GROUP BY item
) AS counts

-- name: assign_user_ids(interactions) -> (user_id, user_key, item_count, user_hash)
-- Assign user_id in hash order, so that the lowest user_ids are a random sample.
SELECT CAST(row_number() OVER (ORDER BY user_hash, user_key) AS INTEGER) AS user_id, *
FROM (
    SELECT
        user_key,
        count(*) AS item_count,
        {{ hash32('user_key') }} % {{ HASH_PRIME - 1 }} + 1 AS user_hash
    FROM {{ interactions }} AS interactions
    GROUP BY user_key
) AS counts

-- name: compute_pair_weights(interactions, users, items)
--     -> (user_id, item_id, rating, weight, random_key)
-- Compute each user-item pair's weight, and a deterministic random key for sampling.
-- The weight is the rating. A NULL rating defaults to the mean rating, or to 1 without ratings.
{% set weight %}coalesce(rating, (SELECT avg(rating) FROM {{ interactions }}), 1){% endset %}
SELECT
    user_id,
    item_id,
    rating,
    {{ quantize(weight, WEIGHT_BITS) }} AS weight,
    CAST(user_hash * item_hash % {{ HASH_PRIME }} AS INTEGER) AS random_key
FROM {{ interactions }} AS interactions
JOIN {{ users }} AS users USING (user_key)
JOIN {{ items }} AS items USING (item)

-- name: normalize_vectors(pairs, users, neighbor_count, max_items, max_users)
--     -> (user_id, item_id, weight, has_short_history, preceding_count, is_sampled_user)
-- Scale each item's vector to a norm of 1.
-- A user with n items requires n^2 products, so about max_items items are sampled per user.
-- preceding_count is the number of the user's kept items with a lower item_id.
-- is_sampled_user marks a sample of about max_users of the item's users.
{# is_sampled_user uses the low bits of random_key, to be independent of the sample of items. #}
{% set low_bits_key -%}
(random_key & {{ 2 ** USER_SAMPLE_BITS - 1 }}) * {{ 2 ** (RANDOM_KEY_BITS - USER_SAMPLE_BITS) }}
{%- endset %}
WITH sampled_pairs AS NOT MATERIALIZED (
    SELECT
        user_id, item_id, weight, random_key,
        item_count <= {{ neighbor_count + 1 }} AS has_short_history
    FROM {{ pairs }} AS pairs
    JOIN {{ users }} AS users USING (user_id)
    WHERE weight <> 0 AND {{ is_sampled('random_key', max_items, 'item_count') }}
)

SELECT
    user_id,
    item_id,
    {{ quantize('weight / norm', UNIT_WEIGHT_BITS) }} AS weight,
    has_short_history,
    CAST(row_number() OVER (PARTITION BY user_id ORDER BY item_id) - 1 AS INTEGER)
        AS preceding_count,
    {{ is_sampled(low_bits_key, max_users, 'user_count') }} AS is_sampled_user
FROM sampled_pairs
JOIN (
    SELECT item_id, sqrt(sum(weight * weight)) AS norm, count(*) AS user_count
    FROM sampled_pairs
    GROUP BY item_id
) AS norms USING (item_id)
-- compute_similarities would exclude every pair of an item that fails this filter.
WHERE user_count > 1 OR has_short_history
-- Sorting by item_id improves the cache locality of compute_similarities.
ORDER BY item_id

-- name: list_user_vectors(vectors) -> (user_id, item_ids, weights)
-- List each user's sampled items and their weights, most popular first.
SELECT
    user_id,
    array_agg(item_id ORDER BY item_id) AS item_ids,
    array_agg(weight ORDER BY item_id) AS weights
FROM {{ vectors }}
GROUP BY user_id

-- name: compute_similarities(vectors, user_vectors, shrinkage)
--     -> (rarer_id, other_id, similarity, shared_users)
-- Compute the similarity of the items that share users.
-- Each pair's dot product is computed once, over the sampled users of its less popular item.
-- Dividing by sampled_squares estimates the cosine, and is exact if all users are sampled. A pair
-- requires two shared users, or one shared user with at most neighbor_count + 1 items.
{% set similarity -%}
least(dot_product / sampled_squares, 1) * shared_count / (shared_count + {{ literal(shrinkage) }})
{%- endset %}
SELECT
    rarer_id,
    other_id,
    {{ quantize(similarity, SIMILARITY_BITS) }} AS similarity,
    CAST(shared_count * sample_weight AS INTEGER) AS shared_users
FROM (
    SELECT
        item_id AS rarer_id,
        nullif(sum(weight * weight) FILTER (WHERE is_sampled_user), 0) AS sampled_squares,
        count(*) / {{ double('nullif(count(*) FILTER (WHERE is_sampled_user), 0)') }}
            AS sample_weight
    FROM {{ vectors }}
    GROUP BY item_id
) AS rarer_items
CROSS JOIN LATERAL (
    SELECT other_id, count(*) AS shared_count, sum(weight * other_weight) AS dot_product
    FROM (
        SELECT
            weight,
            has_short_history,
            unnest(item_ids[1:preceding_count]) AS other_id,
            unnest(weights[1:preceding_count]) AS other_weight
        FROM {{ vectors }} AS vectors
        JOIN {{ user_vectors }} AS user_vectors USING (user_id)
        WHERE item_id = rarer_id AND is_sampled_user
    ) AS cooccurrences
    GROUP BY other_id
    HAVING count(*) > 1 OR bool_or(has_short_history)
) AS dot_products
WHERE dot_product > 0

-- name: select_neighbors(similarities, neighbor_count)
--     -> (item_id, neighbor_ids, similarities, shared_users)
-- Keep each item's neighbor_count most similar items, with ties broken by popularity.
SELECT
    item_id,
    array_agg(neighbor_id) AS neighbor_ids,
    array_agg(similarity) AS similarities,
    array_agg(shared_users) AS shared_users
FROM (
    SELECT *, row_number() OVER (
        PARTITION BY item_id ORDER BY {{ build_sort_key('similarity', 'neighbor_id') | indent(8) }}
    ) AS neighbor_rank
    FROM (
        SELECT rarer_id AS item_id, other_id AS neighbor_id, similarity, shared_users
        FROM {{ similarities }}
        UNION ALL
        SELECT other_id, rarer_id, similarity, shared_users
        FROM {{ similarities }}
    ) AS symmetric_pairs
) AS ranked
WHERE neighbor_rank <= {{ neighbor_count }}
GROUP BY item_id

-- name: warn_no_neighbors(neighbors) -> (message)
-- Warn if no item has a neighbor.
SELECT 'No two items have a positive similarity, so every user gets the popular items.' AS message
WHERE NOT EXISTS (SELECT 1 FROM {{ neighbors }})

-- name: list_histories(pairs, users) -> (user_id, user_key, item_ids, weights, ratings)
-- List all of each user's items, with their weights and ratings.
SELECT user_id, user_key, item_ids, weights, ratings
FROM (
    SELECT
        user_id,
        array_agg(item_id) AS item_ids,
        array_agg(weight) AS weights,
        array_agg(rating) AS ratings
    FROM {{ pairs }} AS pairs
    GROUP BY user_id
) AS user_lists
JOIN {{ users }} AS users USING (user_id)

-- name: count_rows(source, interactions) -> (rows_used, rows_skipped)
-- Count the source rows that were used and skipped.
SELECT rows_used, (SELECT count(*) FROM {{ source }} AS source) - rows_used AS rows_skipped
FROM (
    SELECT CAST(sum(row_count) AS BIGINT) AS rows_used FROM {{ interactions }} AS interactions
) AS used
