-- Recommender: the public views.

-- name: popular_items_history() -> (...)
-- A recommender's items, in the order in which a new user gets them.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    item_id AS place,  -- The item's rank: 1 for the most popular.
    item,  -- The item, as text.
    user_count,  -- The number of users who have the item.
    mean_rating  -- The mean of their ratings.
FROM sqlml.versions AS versions
JOIN sqlml._recommender_items AS items ON items.version_id = versions.version_id

-- name: similar_items_history() -> (...)
-- Each item's most similar items in a recommender, by the users that they share.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    items.item,  -- The item, as text.
    others.item AS similar_item,  -- One of the item's neighbors.
    place,  -- The neighbor's rank: 1 for the most similar.
    similarity,  -- The cosine of the two items, shrunk toward 0 if few users have both.
    shared_users  -- The number of users who have both items, estimated if users were sampled.
FROM sqlml.versions AS versions
JOIN (
    SELECT *, row_number() OVER (
        PARTITION BY version_id, item_id ORDER BY similarity DESC, neighbor_id
    ) AS place
    FROM (
        SELECT
            version_id,
            item_id,
            unnest(neighbor_ids) AS neighbor_id,
            unnest(similarities) AS similarity,
            unnest(shared_users) AS shared_users
        FROM sqlml._recommender_neighbors
    ) AS unnested
) AS neighbors ON neighbors.version_id = versions.version_id
JOIN sqlml._recommender_items AS items
    ON items.version_id = versions.version_id AND items.item_id = neighbors.item_id
JOIN sqlml._recommender_items AS others
    ON others.version_id = versions.version_id AND others.item_id = neighbor_id

-- name: user_items_history() -> (...)
-- Each user's items and ratings in a recommender's training data.
SELECT
    versions.model,  -- The model's name.
    versions.version,  -- The version's number.
    versions.is_live,  -- Whether predictions use this version.
    user_key,  -- The user, as text.
    item,  -- The item, as text.
    rating  -- The user's mean rating of the item, or NULL without one.
FROM sqlml.versions AS versions
JOIN (
    SELECT version_id, user_key, unnest(item_ids) AS item_id, unnest(ratings) AS rating
    FROM sqlml._recommender_histories
) AS user_items ON user_items.version_id = versions.version_id
JOIN sqlml._recommender_items AS items
    ON items.version_id = versions.version_id AND items.item_id = user_items.item_id
