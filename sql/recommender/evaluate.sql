-- Recommender: evaluation.
--
-- A user's relevant items are the test items that the user does not have in the model and did not
-- rate 0 or less. A hit is a relevant item among the user's top `cutoff` recommendations.
--     recall    = hits / relevant items
--     precision = hits / cutoff
--     NDCG      = sum over the hits of 1 / ln(place + 1), divided by its highest possible value
-- Each metric is a mean over users. The baseline, popular_*, recommends the most popular items.
--
-- In training, the test items are a holdout:
--     1. select_holdout, and the rest only if has_holdout          holdout
--     2. select_relevant_holdout                                   relevant
--     3. renumber_items, remove_holdout                            items, pairs
--     4. Steps 6 to 9 of train.sql                                 neighbors
--     5. list_histories of train.sql, on select_evaluated_pairs    histories
-- For the command evaluate, select_relevant_interactions replaces those steps. Then, in both cases:
--     6. look_up_users of predict.sql, on select_evaluated_users   requests
--     7. list_suggestions, for the model and for the baseline      suggested, popular
--     8. compute_metrics

{% set MAX_HOLDOUT_USERS = 2000 %}
{% set MIN_HOLDOUT_ROWS = 10 %}
{# A prime modulus makes the holdout independent of the other samples that use random_key. #}
{% set HOLDOUT_PRIME = 10007 %}
{% set MARGIN_STANDARD_ERRORS = 2 %}
{% set DISCOUNT = '1 / ln(CAST(place + 1 AS DOUBLE PRECISION))' %}

{# Count each user's relevant items that are in `suggestions`. `prefix` is prepended to the metric
   names. #}
{% macro count_hits(relevant, suggestions, prefix) -%}
SELECT
    '{{ prefix }}' AS prefix,
    count(*) AS relevant_count,
    {{ double('count(place)') }} AS hit_count,
    coalesce(sum({{ DISCOUNT }}), 0) AS dcg
FROM {{ relevant }} AS relevant
{{ row_join }} {{ suggestions }} AS suggestions USING (user_key, item)
GROUP BY user_key, coalesce(is_in_history, true)
HAVING NOT coalesce(is_in_history, true)
{%- endmacro %}

-- name: select_holdout(pairs, users, holdout_fraction) -> (user_id, user_key, item_id, weight)
-- Hold out a fraction of the items of up to {{ MAX_HOLDOUT_USERS }} users.
-- The holdout is empty if it would have fewer than {{ MIN_HOLDOUT_ROWS }} positive weights.
SELECT user_id, user_key, item_id, weight
FROM (
    SELECT
        user_id, user_key, item_id, weight,
        count(*) FILTER (WHERE weight > 0) OVER () AS row_count
    FROM (
        SELECT user_id, user_key
        FROM {{ users }}
        WHERE item_count > 1
        ORDER BY user_id
        LIMIT {{ MAX_HOLDOUT_USERS }}
    ) AS evaluated_users
    JOIN {{ pairs }} AS pairs USING (user_id)
    WHERE random_key % {{ HOLDOUT_PRIME }} < {{ literal(holdout_fraction * HOLDOUT_PRIME) }}
) AS sampled_pairs
WHERE row_count >= {{ MIN_HOLDOUT_ROWS }}

-- name: has_holdout(holdout) -> (row)
-- Evaluate on the holdout.
SELECT 1 FROM {{ holdout }} LIMIT 1

-- name: select_relevant_holdout(holdout, items) -> (user_key, item, is_in_history)
-- List the holdout items that have a positive weight.
SELECT user_key, item, false AS is_in_history
FROM {{ holdout }} AS holdout
JOIN {{ items }} AS items USING (item_id)
WHERE weight > 0

-- name: renumber_items(items, holdout) -> (item_id, original_id, item)
-- Reassign item_id in order of popularity, excluding the holdout to prevent data leakage.
SELECT
    CAST(
        row_number() OVER (ORDER BY popularity - coalesce(holdout_popularity, 0) DESC, item)
        AS INTEGER
    ) AS item_id,
    item_id AS original_id,
    item
FROM {{ items }} AS items
LEFT JOIN (
    SELECT
        item_id,
        count(*) AS holdout_user_count,
        count(*) FILTER (WHERE weight > 0) AS holdout_popularity
    FROM {{ holdout }}
    GROUP BY item_id
) AS holdout_counts USING (item_id)
WHERE user_count > coalesce(holdout_user_count, 0)

-- name: remove_holdout(pairs, items, holdout) -> (user_id, item_id, rating, weight, random_key)
-- Remove the holdout rows from the user-item pairs.
SELECT user_id, items.item_id, rating, weight, random_key
FROM {{ pairs }} AS pairs
JOIN {{ items }} AS items ON items.original_id = pairs.item_id
WHERE NOT EXISTS (
    SELECT 1
    FROM {{ holdout }} AS holdout
    WHERE holdout.user_id = pairs.user_id AND holdout.item_id = pairs.item_id
)

-- name: select_evaluated_pairs(pairs, holdout) -> (user_id, item_id, rating, weight, random_key)
-- Select the training user-item pairs of the users in the holdout.
SELECT * FROM {{ pairs }} WHERE user_id IN (SELECT user_id FROM {{ holdout }})

-- name: select_relevant_interactions(interactions, items, histories)
--     -> (user_key, item, is_in_history)
-- List the source's user-item pairs, excluding pairs with rating <= 0.
-- is_in_history flags the items in the user's training history, which are never recommended.
SELECT user_key, item, history_items.item_id IS NOT NULL AS is_in_history
FROM {{ interactions }} AS interactions
LEFT JOIN {{ items }} AS items USING (item)
LEFT JOIN (
    SELECT user_key, unnest(item_ids) AS item_id FROM {{ histories }} AS histories
) AS history_items USING (user_key, item_id)
WHERE (rating <= 0) IS NOT TRUE

-- name: select_evaluated_users(relevant) -> (row_id)
-- List the users who have a relevant item.
SELECT DISTINCT user_key AS row_id FROM {{ relevant }} WHERE NOT is_in_history

-- name: list_suggestions(requests, suggestions) -> (user_key, item, place)
-- List the recommendations for each evaluated user.
SELECT row_id AS user_key, item, place
FROM {{ requests }} AS requests
JOIN {{ suggestions }} AS suggestions USING (target_user_id)

-- name: compute_metrics(relevant, suggested, popular, cutoff, measured_on)
--     -> (measured_on, metric, label, predicted, threshold, value, lower, upper)
-- Compute recall, NDCG, precision and hit rate of each user's top {{ cutoff }} recommendations.
SELECT
    CAST({{ literal(measured_on) }} AS TEXT) AS measured_on,
    metric,
    CAST(NULL AS TEXT) AS label,
    CAST(NULL AS TEXT) AS predicted,
    {{ double('NULL') }} AS threshold,
    value,
    value - margin AS lower,
    value + margin AS upper
FROM (
    WITH hits AS (
        {{ count_hits(relevant, suggested, prefix='') | indent(8) }}
        UNION ALL
        {{ count_hits(relevant, popular, prefix='popular_') | indent(8) }}
    ),

    by_user AS (
        SELECT prefix, hit_count, hit_count / relevant_count AS recall, dcg / ideal_dcg AS ndcg
        FROM hits
        JOIN (
            SELECT place, sum({{ DISCOUNT }}) OVER (ORDER BY place) AS ideal_dcg
            FROM generate_series(1, {{ cutoff }}) AS places (place)
        ) AS ideal ON place = least(relevant_count, {{ cutoff }})
    )

    {% for metric in ('recall', 'ndcg') %}
    SELECT
        prefix || '{{ metric }}_at_{{ cutoff }}' AS metric,
        avg({{ metric }}) AS value,
        CASE WHEN prefix = ''
            THEN {{ MARGIN_STANDARD_ERRORS }} * stddev_pop({{ metric }}) / sqrt(count(*))
        END AS margin
    FROM by_user
    GROUP BY prefix
    UNION ALL
    {% endfor %}
    SELECT 'precision_at_{{ cutoff }}', avg(hit_count) / {{ cutoff }}, NULL
    FROM by_user WHERE prefix = '' HAVING count(*) > 0
    UNION ALL
    SELECT 'hit_rate_at_{{ cutoff }}', avg(sign(hit_count)), NULL
    FROM by_user WHERE prefix = '' HAVING count(*) > 0
    UNION ALL
    SELECT 'users', count(*), NULL
    FROM by_user WHERE prefix = '' HAVING count(*) > 0
    UNION ALL
    SELECT 'rows', count(*) FILTER (WHERE NOT is_in_history), NULL
    FROM {{ relevant }} HAVING count(*) > 0
    UNION ALL
    SELECT 'rows_already_had', count(*), NULL
    FROM {{ relevant }} WHERE is_in_history HAVING count(*) > 0
) AS metrics
