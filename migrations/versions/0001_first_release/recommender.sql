-- The recommender.
CREATE TABLE sqlml._recommender_items (
    version_id BIGINT NOT NULL,
    item_id INTEGER NOT NULL,  -- most popular first
    item {{ key_text }} NOT NULL,
    user_count BIGINT NOT NULL,
    mean_rating DOUBLE PRECISION
);

CREATE TABLE sqlml._recommender_neighbors (
    version_id BIGINT NOT NULL,
    item_id INTEGER NOT NULL,
    neighbor_ids INTEGER[] NOT NULL,  -- in no order, but the same one in each array
    similarities DOUBLE PRECISION[] NOT NULL,
    shared_users INTEGER[] NOT NULL
);

CREATE TABLE sqlml._recommender_histories (
    version_id BIGINT NOT NULL,
    user_id INTEGER NOT NULL,
    user_key {{ key_text }} NOT NULL,
    item_ids INTEGER[] NOT NULL,
    weights DOUBLE PRECISION[] NOT NULL,
    ratings DOUBLE PRECISION[] NOT NULL
);

{% if on_postgres %}
CREATE INDEX ON sqlml._recommender_items (version_id, item_id);
CREATE INDEX ON sqlml._recommender_items (version_id, item);
CREATE INDEX ON sqlml._recommender_neighbors (version_id, item_id);
CREATE INDEX ON sqlml._recommender_histories (version_id, user_key);
CREATE INDEX ON sqlml._recommender_histories (version_id, user_id);
{% endif %}
